"""Keeps the placeholders in step with the plan's requests for nodes, and gives up the requests that take too long."""

from collections.abc import Hashable
from datetime import datetime, timedelta
from functools import partial

from sublet import clock
from sublet.cluster import placeholders, priority_classes
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError
from sublet.cluster.device_kinds import ResourceClaimTemplate
from sublet.cluster.pod import Pod
from sublet.cluster.workqueue import WorkQueue
from sublet.cluster.writer import Writer
from sublet.planner.model import FailedRequest, NodeRequest, PendingWorkload, Plan, RequestProgress, Snapshot
from sublet.text import count, duration

_FIRST_PAUSE, _LONGEST_PAUSE = timedelta(minutes=5), timedelta(hours=2)
_FORGOTTEN_AFTER = timedelta(hours=6)


class NodeRequester:
    """Creates and deletes Sublet's own placeholders.

    The time at which a request began is kept on its pods. Only the pauses after failures are forgotten when the
    operator restarts.
    """

    def __init__(self, cache: Cache, writer: Writer, tasks: WorkQueue, image: str) -> None:
        self._cache, self._writer, self._tasks, self._image = cache, writer, tasks, image
        self._failures: dict[Hashable, FailedRequest] = {}
        """The latest failure of each shape. It is kept beyond its pause, so that the next pause can be longer."""
        self._since: dict[str, datetime] = {}
        """When each open request began, by the key of its workload."""

    def failed_requests(self, now: datetime) -> dict[Hashable, FailedRequest]:
        """The failures whose pause has not ended, by shape."""
        self._failures = {key: each for key, each in self._failures.items() if now < each.retry + _FORGOTTEN_AFTER}
        return {key: each for key, each in self._failures.items() if now < each.retry}

    def act(self, plan: Plan, snapshot: Snapshot) -> None:
        existing, now = placeholders.by_asker(self._cache), snapshot.now
        self._since = {
            key: min([self._since.get(key, now), *map(placeholders.asked_since, existing.get(key, ()))])
            for key in plan.node_requests
        }
        for key, request in plan.node_requests.items():
            if now > self._since[key] + request.workload.awaits_nodes_for:
                self._time_out(request, snapshot.node_requests.get(key, RequestProgress()), now)
            else:
                self._resize(request, existing.pop(key, []), self._since[key])
        # The other placeholders have no request any more. Those on a node that is held for their workload are left to
        # `plan.evictions`, which names them once the hold is in force.
        held = {(hold.owner, hold.node) for hold in plan.holds}
        for key, pods in existing.items():
            if plan.is_deferred(key):
                continue
            for pod in pods:
                if (key, pod.spec.node_name) not in held:
                    self._delete(pod)

    def _resize(self, request: NodeRequest, pods: list[Pod], since: datetime) -> None:
        """Brings a workload's placeholders to the requested number and shape. Those that have a node are kept first."""
        job, prefix = request.workload, placeholders.name_prefix(request.workload)
        usable = (pod for pod in pods if pod.name.startswith(prefix) and not pod.ended)
        kept = {pod.name for pod in sorted(usable, key=lambda pod: (not pod.spec.node_name, pod.name))[: request.pods]}
        for pod in pods:
            if pod.name not in kept:
                self._delete(pod)
        if len(kept) < request.pods:
            namespace = self._cache.own_namespace or ""
            names = {index: placeholders.name_of(job, index) for index in range(job.workers)}
            unused = [index for index, name in names.items() if not self._cache.pods.get(namespace, name)]
            if missing := unused[: request.pods - len(kept)]:
                self._tasks.start(f"placeholders of {job.key}", partial(self._create, job, missing, since))

    async def _create(self, job: PendingWorkload, indexes: list[int], since: datetime) -> None:
        try:
            name = await priority_classes.ensure(self._writer, self._cache, placeholders.PRIORITY)
            for policy in self._cache.policy_source or ():
                if claim := placeholders.device_request(job):
                    metadata = {"name": claim.template, "ownerReferences": [policy.reference().dump()]}
                    template = {"metadata": metadata, "spec": claim.template_spec()}
                    await self._writer.ensure(ResourceClaimTemplate, policy.namespace, template)
                for index in indexes:
                    pod = placeholders.placeholder_pod(job, index, since, self._image, name, policy)
                    await self._writer.ensure(Pod, policy.namespace, pod)
        except ApiError as error:
            if not error.transient and error.status != 409:
                self._give_up(job, "the API server refused its placeholders; see the operator's log", clock.now())
            raise

    def _time_out(self, request: NodeRequest, progress: RequestProgress, now: datetime) -> None:
        if not progress.bound:
            outcome = "none had come"
        elif progress.bound < request.pods:
            outcome = f"only {progress.bound} of its {count(request.pods, 'placeholder')} had a node"
        else:
            outcome = "its placeholders had nodes, but it could not start on them"
        job = request.workload
        problem = f"it asked for new nodes, and after {duration(job.awaits_nodes_for)} {outcome}"
        self._give_up(job, problem, now, nothing_came=not progress.new_nodes)

    def _give_up(self, job: PendingWorkload, problem: str, now: datetime, *, nothing_came: bool = False) -> None:
        """Starts a pause for the job's shape, unless one is under way. Each pause is twice as long as the last."""
        before = self._failures.get(job.shape)
        if before is None or now >= before.retry:
            failures = before.failures + 1 if before else 1
            retry = now + min(_FIRST_PAUSE * 2 ** min(failures - 1, 8), _LONGEST_PAUSE)
            self._failures[job.shape] = FailedRequest(problem, retry, nothing_came, failures)

    def _delete(self, pod: Pod) -> None:
        self._tasks.start(f"pod {pod.namespace}/{pod.name}", partial(self._writer.delete, pod))
