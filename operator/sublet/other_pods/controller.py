"""Places holds, asks for nodes, evicts placeholders, and tells the pods that may borrow why they wait."""

from collections.abc import Callable, Set
from datetime import datetime

from sublet.cluster.cache import Cache
from sublet.cluster.workqueue import WorkQueue
from sublet.cluster.writer import Writer
from sublet.other_pods.borrowers import BorrowerTracker
from sublet.other_pods.evictions import PlaceholderEvictor
from sublet.other_pods.holds import HoldKeeper
from sublet.other_pods.node_requests import NodeRequester
from sublet.planner.model import Plan, Snapshot
from sublet.snapshot.builder import SnapshotBuilder
from sublet.snapshot.other_pods import Lessons


class OtherPodsController:
    def __init__(self, cache: Cache, writer: Writer, tasks: WorkQueue, image: str) -> None:
        self._holds = HoldKeeper(cache, writer, tasks, image)
        self._node_requests = NodeRequester(cache, writer, tasks, image)
        self._evictions = PlaceholderEvictor(cache, writer, tasks)
        self._borrowers = BorrowerTracker(cache, writer, tasks)

    def lessons(self, now: datetime) -> Lessons:
        """What the next snapshot must know about the outcome of earlier plans."""
        return Lessons(
            can_hold=self._holds.can_hold(now),
            stuck=self._borrowers.stuck,
            closed_namespaces=self._evictions.closed_namespaces(now),
            failed_requests=self._node_requests.failed_requests(now),
            expected=self._borrowers.expected(),
        )

    def act(
        self, plan: Plan, snapshot: Snapshot, builder: SnapshotBuilder, starting_jobs: Callable[[], Set[str]]
    ) -> None:
        self._holds.act(plan, builder, starting_jobs)
        self._node_requests.act(plan, snapshot)
        self._evictions.act(plan, snapshot.now)
        self._borrowers.act(plan, snapshot, builder.others.unbound)
