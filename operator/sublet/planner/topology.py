"""Narrows a gang's slots to those that its pod rules allow, as kube-scheduler would if its pods were not pinned."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence

from sublet.planner.capacity import ClusterCapacity
from sublet.planner.constraints import NODE_NAME
from sublet.planner.model import Horizon, Layout, Neighbor, PendingWorkload
from sublet.planner.pod_rules import CLUSTER, Affinity, AntiAffinity, PodRule, TopologySpread

Slots = Mapping[str, int]
"""How many of a job's workers each node could take."""
_Counts = Counter[str]
"""The number of selected pods in each domain."""


class Topology:
    """One job's pod rules, and the pods that they selected at the time when this object was made."""

    def __init__(
        self, capacity: ClusterCapacity, job: PendingWorkload, when: Horizon, rules: Sequence[PodRule] | None = None
    ) -> None:
        self._capacity, self._job, self._when = capacity, job, when
        self._rules = [rule for rule in (job.requirements.pod_rules if rules is None else rules) if self._binds(rule)]
        self._soon: list[_Counts] = []
        """For each rule, the pods that it selects after terminations."""
        self._now: list[_Counts] = []
        self._domains: dict[tuple[str, ...], dict[str, tuple[str | None, ...]]] = defaultdict(dict)
        """Each node's domains, by the list of topology keys."""
        for rule in self._rules:
            selected = [] if when is Horizon.EMPTY_CLUSTER else list(capacity.neighbors.selected_by(rule.selector))
            capacity.steps.spend(len(selected))
            self._soon.append(self._count(rule, ((pod.node, pod.soon) for pod in selected)))
            self._now.append(self._count(rule, ((pod.node, pod.now) for pod in selected if when is Horizon.NOW)))

    def count(self, pods: Sequence[Neighbor], sign: int) -> bool:
        """Adds pods, or removes them if `sign` is negative. Returns whether any rule selects one of them."""
        changed = False
        for rule, soon in zip(self._rules, self._soon, strict=True):
            if selected := [(pod.node, sign) for pod in pods if pod.identity.matches(rule.selector)]:
                soon.update(self._count(rule, selected))
                changed = True
        return changed

    def selects_any(self, pods: Iterable[Neighbor]) -> bool:
        return any(pod.identity.matches(rule.selector) for pod in pods for rule in self._rules)

    def depends_on(self, pods: Iterable[Neighbor]) -> bool:
        """Whether the job's affinity selects one of these pods, and cannot be met by the job's own workers."""
        rules = [rule for rule in self._rules if isinstance(rule, Affinity) and not self._selects_itself(rule)]
        return any(pod.identity.matches(rule.selector) for pod in pods for rule in rules)

    def narrow(self, slots: Slots, gone: Collection[Neighbor] = ()) -> Slots:
        """Narrows the slots so that any choice among them obeys the rules, once the pods in `gone` have left."""
        gang, shared_keys, limits = self._job.workers > 1, [], list[_Limit]()
        for rule, counted, now in zip(self._rules, self._soon, self._now, strict=True):
            self._capacity.steps.spend(1 + len(slots) + len(gone) + len(counted) // 8)
            soon = counted - self._count(rule, ((pod.node, 1) for pod in gone if pod.identity.matches(rule.selector)))
            # Right now, a terminating pod is still there and a promised pod is not there yet.
            views = [soon, +now] if self._when is Horizon.NOW else [soon]
            selects_itself = self._selects_itself(rule)
            # For a spread constraint, kube-scheduler does not count terminating pods.
            if isinstance(rule, TopologySpread):
                domains = self._capacity.spread_domains(rule)
                limit = _Limit(rule.key, soon, rule.max_skew, domains if len(domains) >= rule.min_domains else ())
                if selects_itself and gang:
                    limits.append(limit)
                else:
                    # A notebook that restarts on its own node changes no domain's count.
                    home = None if rule.binds_pinned else self._job.home
                    slots = {
                        name: number
                        for name, number in slots.items()
                        if name == home or limit.has_room(self._domain(rule.key, name), selects_itself)
                    }
            elif isinstance(rule, Affinity):
                for counts in views:
                    if counts or not (selects_itself or self._when is Horizon.EMPTY_CLUSTER):
                        slots = {n: k for n, k in slots.items() if self._domain(rule.key, n) in counts}
                shared_keys += [rule.key] if selects_itself and not soon else []
            else:
                slots = {n: k for n, k in slots.items() if not any(self._domain(rule.key, n) in v for v in views)}
                limits += [_Limit(rule.key, Counter(), 1, ())] if selects_itself and gang else []
        # `arrange` keeps a confined gang on one node, and so in one domain.
        if not (limits or (gang and shared_keys and not self._job.confined_by)):
            return slots
        return self._best_group(slots, shared_keys + [NODE_NAME] * bool(self._job.confined_by), limits)

    def _binds(self, rule: PodRule) -> bool:
        if not (isinstance(rule, Affinity) and rule.optional):
            return True
        capacity, job, by_domain = self._capacity, self._job, Counter[str | None]()
        most = 1 if job.layout is Layout.ONE_PER_NODE else job.workers
        for name, node in capacity.eligible_nodes(job.requirements).items():
            by_domain[self._domain(rule.key, name)] += min(
                most, capacity.slots(node, job.requirements, Horizon.EMPTY_CLUSTER)
            )
        return max(by_domain.values(), default=0) >= job.workers

    def _selects_itself(self, rule: PodRule) -> bool:
        identity = self._job.requirements.identity
        return bool(rule.claim or (identity and identity.matches(rule.selector)))

    def _domain(self, key: str, name: str) -> str | None:
        return domain_of(self._capacity, key, name)

    def _count(self, rule: PodRule, pods: Iterable[tuple[str, int]]) -> _Counts:
        by_node: dict[str, int] = {}
        for name, number in pods:
            by_node[name] = by_node.get(name, 0) + number
        counts, nodes = Counter[str](), self._capacity.nodes
        for name, number in by_node.items():
            included = not isinstance(rule, TopologySpread) or (name in nodes and rule.includes(nodes[name]))
            if included and (domain := self._domain(rule.key, name)) is not None:
                counts[domain] += number
        return counts

    def _best_group(self, slots: Slots, shared_keys: Sequence[str], limits: Sequence["_Limit"]) -> Slots:
        """Chooses slots within one domain of each shared key, and with one type of GPU if that is possible."""
        workers, free = self._job.workers, self._capacity.free(self._job.gpu_resource)
        best: Slots = {}
        tried = 0
        for keys in ([*shared_keys, self._capacity.policy.gpu_type_label], shared_keys):
            domains = sorted(self._by_domains(slots, keys).values(), key=min)
            if len(domains) == tried:  # the type of GPU did not split any group
                break
            tried = len(domains)
            groups = (
                self._one_by_one(slots, names, [limit.copy() for limit in limits])
                if limits
                else {name: slots[name] for name in names}
                for names in domains
            )
            best = min(groups, key=lambda g: (-min(workers, sum(g.values())), sum(free[n] for n in g)), default={})
            if sum(best.values()) >= workers:
                break
        return best

    def _by_domains(self, names: Iterable[str], keys: Sequence[str]) -> dict[tuple[str | None, ...], deque[str]]:
        groups: dict[tuple[str | None, ...], deque[str]] = defaultdict(deque)
        known = self._domains[tuple(keys)]
        for name in names:
            if (domains := known.get(name)) is None:
                domains = known[name] = tuple([self._domain(key, name) for key in keys])
            groups[domains].append(name)
        return groups

    def _one_by_one(self, slots: Slots, names: Iterable[str], limits: Sequence["_Limit"]) -> Slots:
        """Places workers one at a time, each in the emptiest domains and on the fullest node there, while any fits."""
        job, free = self._job, self._capacity.free(self._job.gpu_resource)
        fullest_first = sorted((name for name in names if slots[name] > 0), key=lambda name: (free[name], name))
        cells = list(self._by_domains(fullest_first, [limit.key for limit in limits]).items())

        def load(number: int) -> int:
            total = 0
            for limit, domain in zip(limits, cells[number][0], strict=True):
                total += limit.counts.get(domain, 0) if domain else 0
            return total

        heap, full = sorted((load(number), number) for number in range(len(cells))), list[int]()
        chosen, missing = Counter[str](), job.workers
        self._capacity.steps.spend(min(missing, sum(slots[name] for name in fullest_first)))
        while heap and missing:
            old_load, number = heapq.heappop(heap)
            domains, nodes = cells[number]
            if not all(map(_Limit.has_room, limits, domains)):
                full.append(number)
                continue
            if old_load == load(number):
                chosen[nodes[0]] += 1
                missing -= 1
                if chosen[nodes[0]] == slots[nodes[0]]:
                    nodes.popleft()
                elif job.layout is Layout.SPREAD:
                    nodes.rotate(-1)
                if sum(map(_Limit.add, limits, domains)):
                    while full:
                        heapq.heappush(heap, (load(full[-1]), full.pop()))
            if nodes:
                heapq.heappush(heap, (load(number), number))
        return chosen


def rule_in_the_way(capacity: ClusterCapacity, job: PendingWorkload, when: Horizon, slots: Slots) -> PodRule:
    """Finds the first pod rule that leaves too few of the slots. Without pod rules, the slots must be enough."""
    rules = job.requirements.pod_rules
    for number, rule in enumerate(rules, 1):
        left = Topology(capacity, job, when, rules[:number]).narrow(slots).values()
        if (max(left, default=0) if job.confined_by else sum(left)) < job.workers:
            return rule
    return rules[-1]


def domain_of(capacity: ClusterCapacity, key: str, name: str) -> str | None:
    """A node's domain under a topology key, or None if the node lacks that label."""
    if key in (NODE_NAME, CLUSTER):
        return key and name
    node = capacity.nodes.get(name)
    return node.labels.get(key) if node else None


def keeps_out(capacity: ClusterCapacity, rules: Iterable[PodRule], pod: Neighbor, name: str) -> bool:
    """Whether `pod` alone keeps a pod that has these rules off the named node."""
    return any(
        isinstance(rule, AntiAffinity)
        and pod.identity.matches(rule.selector)
        and domain_of(capacity, rule.key, name) == domain_of(capacity, rule.key, pod.node) is not None
        for rule in rules
    )


class _Limit:
    """Limits each domain to `skew` pods more than the emptiest of `domains`, or to `skew` pods if none are given."""

    def __init__(self, key: str, counts: _Counts, skew: int, domains: Collection[str]) -> None:
        self.key, self.counts, self._skew, self._domains = key, counts, skew, domains
        self._levels = Counter(counts[domain] for domain in domains)
        self._fewest = min(self._levels, default=0)

    def copy(self) -> "_Limit":
        return _Limit(self.key, self.counts.copy(), self._skew, self._domains)

    def has_room(self, domain: str | None, pods: int = 1) -> bool:
        return domain is None or self.counts[domain] + pods - self._fewest <= self._skew

    def add(self, domain: str | None) -> bool:
        """Counts one more pod, and says whether that gives the other domains more room."""
        if domain is None:
            return False
        self.counts[domain] += 1
        if domain not in self._domains:
            return False
        self._levels[self.counts[domain] - 1] -= 1
        self._levels[self.counts[domain]] += 1
        rose = not self._levels[self._fewest]
        self._fewest += rose
        return rose
