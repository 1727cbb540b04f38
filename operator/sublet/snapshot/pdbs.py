"""Reads PodDisruptionBudgets for the planner.

A gang must be preempted whole, so the planner checks the budgets itself. The eviction API checks one pod at a time.
"""

from collections import Counter, defaultdict
from collections.abc import Container

from sublet.cluster.cache import Cache
from sublet.cluster.kinds import DisruptionBudget
from sublet.cluster.pod import Pod


class Budgets:
    """The PodDisruptionBudgets as they are in one cycle."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._by_namespace: dict[str, list[DisruptionBudget]] = defaultdict(list)
        for budget in cache.budgets:
            self._by_namespace[budget.namespace].append(budget)

    def covering(self, namespace: str, pod: Pod) -> tuple[str, ...]:
        budgets = self._by_namespace.get(namespace, ())
        return tuple(
            each.uid for each in budgets if each.spec.selector and each.spec.selector.matches(pod.metadata.labels)
        )

    def spare(self, wanted: Container[str], leaving: Container[str]) -> dict[str, int]:
        """How many more pods each wanted budget can lose, by the budget's uid.

        A budget's status lags behind the pods that Sublet has just decided to end, so their uids are given in
        `leaving`.
        """
        budgets = [each for each in self._cache.budgets if each.uid in wanted]
        staying = Counter(
            uid
            for namespace in {each.namespace for each in budgets}
            for pod in self._cache.pods_in(namespace)
            if not (pod.ended or pod.terminating or pod.uid in leaving)
            for uid in self.covering(namespace, pod)
        )
        return {
            each.uid: min(each.status.disruptions_allowed, staying[each.uid] - each.status.desired_healthy)
            for each in budgets
            if each.status.observed_generation == each.metadata.generation
        }
