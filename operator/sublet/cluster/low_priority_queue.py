"""Runs work that can wait, such as updating ten thousand queue positions, without delaying any admission."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import partial
from operator import itemgetter

from sublet.cluster.fair_limiter import FairLimiter
from sublet.cluster.workqueue import Work, WorkQueue

_AT_ONCE, _FOR_EACH_NAMESPACE = 12, 8
_MOST_STARTED = 200


class LowPriorityQueue:
    """Serves namespaces round robin, so a namespace whose requests hang delays no other."""

    def __init__(self, tasks: WorkQueue) -> None:
        self._tasks = tasks
        self._limiter = FairLimiter(at_once=_AT_ONCE, each=_FOR_EACH_NAMESPACE)
        self._offered: dict[str, list[tuple[int, str, Work]]] = defaultdict(list)
        self._started = Counter[str]()

    def slow(self, namespace: str) -> bool:
        return self._limiter.slow(namespace)

    @property
    def overdue(self) -> frozenset[Hashable]:
        """The namespaces that have a task which has been running for too long."""
        return self._limiter.overdue

    def offer(self, namespace: str, rank: int, key: str, work: Work) -> None:
        if not self._tasks.busy(key):
            self._offered[namespace].append((rank, key, work))

    def start_some(self) -> None:
        """Starts each namespace's lowest-ranked offers, and drops the rest. The next cycle offers them again."""
        self._started = +self._started
        room = _MOST_STARTED - sum(count for namespace, count in self._started.items() if not self.slow(namespace))
        candidates = []
        for namespace, offers in self._offered.items():
            started, slow = self._started[namespace], self.slow(namespace)
            best = heapq.nsmallest(_FOR_EACH_NAMESPACE - started if slow else room, offers, key=itemgetter(0))
            for place, (rank, key, work) in enumerate(best, started):
                if slow:
                    self._start(namespace, key, work)
                else:
                    candidates.append((place, rank, namespace, key, work))
        for _, _, namespace, key, work in heapq.nsmallest(room, candidates, key=itemgetter(0, 1)):
            self._start(namespace, key, work)
        self._offered.clear()

    def _start(self, namespace: str, key: str, work: Work) -> None:
        self._started[namespace] += self._tasks.start(key, partial(self._in_turn, namespace, work))

    async def _in_turn(self, namespace: str, work: Work) -> None:
        try:
            async with self._limiter.take(namespace):
                await work()
        finally:
            self._started[namespace] -= 1
