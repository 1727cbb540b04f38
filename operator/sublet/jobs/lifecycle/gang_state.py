"""A job's pods, and what their state says has happened to the gang."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import cached_property

from sublet.api import GpuTrainingJob
from sublet.api.job import Failure
from sublet.api.reasons import Reason
from sublet.cluster.kinds import Node
from sublet.cluster.pod import Pod, Waiting
from sublet.jobs.builder.object_names import pod_name
from sublet.jobs.lifecycle import worker_state
from sublet.jobs.lifecycle.worker_state import Disruption

# A worker is given up when its node has been NotReady for this long.
NODE_TIMEOUT = timedelta(seconds=30)
# A gang is released when a worker has been unschedulable for this long. kube-scheduler retries as soon as room is free.
SCHEDULER_TIMEOUT = timedelta(seconds=8)
# A worker may lack its image or a Secret for this long. The kubelet retries a failed pull within this time.
MISSING_INPUT_TIMEOUT = timedelta(seconds=30)
# A pod that has outlived its grace period by this much counts as unkillable, and nothing waits for its room.
KILL_TIMEOUT = timedelta(seconds=60)
# The kubelets report their workers' exits within this many seconds of each other.
_REPORTING_LAG = 10
_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"

FirstSeen = Mapping[tuple[str, str], datetime]
"""When the operator first saw each pod, by uid, in each state that has a time limit."""


@dataclass(frozen=True)
class Gang:
    job: GpuTrainingJob
    workers: dict[int, Pod]
    """The pods of the latest attempt, by index."""
    pods: tuple[Pod, ...]
    """All the job's pods."""
    find_node: Callable[[str], Node | None]
    first_seen: FirstSeen = field(default_factory=dict)

    @classmethod
    def of(cls, job: GpuTrainingJob, pods: Iterable[Pod], find_node: Callable[[str], Node | None]) -> "Gang":
        by_name = {pod.name: pod for pod in pods}
        names = (pod_name(job, job.status.attempt, index) for index in range(job.spec.workers) if by_name)
        workers = {index: by_name[name] for index, name in enumerate(names) if name in by_name}
        return cls(job, workers, tuple(by_name.values()), find_node)

    def seen(self, earlier: FirstSeen, now: datetime) -> "Gang":
        """Records when each pod was first seen in a state with a timeout.

        The times in a pod's or a node's status come from that node's clock, so the operator cannot use them.
        """
        keys = ((pod.uid, state) for pod in self.pods if not pod.ended for state in self._timed_states(pod))
        return replace(self, first_seen={key: earlier.get(key, now) for key in keys})

    def _timed_states(self, pod: Pod) -> Iterator[str]:
        if self.node_down(pod.spec.node_name):
            yield "cut off"
        if pod.unschedulable:
            yield "unschedulable"
        if worker_state.halted(pod):
            yield "halted"
        if (waiting := worker_state.start_blocker(pod)) and worker_state.missing(waiting):
            yield "missing"

    def _lasted(self, pod: Pod, state: str, limit: timedelta, now: datetime) -> bool:
        since = self.first_seen.get((pod.uid, state))
        return since is not None and now >= since + limit

    @cached_property
    def finished(self) -> frozenset[int]:
        """The indexes of the workers that have succeeded. Their pods may have been deleted since."""
        status = self.job.status
        recorded = status.finished_workers.indexes if status.finished_workers else ()
        seen = (
            index for index, pod in self.workers.items() if not status.stopping_since and worker_state.succeeded(pod)
        )
        return frozenset((*recorded, *seen))

    @cached_property
    def unfinished(self) -> dict[int, Pod | None]:
        return {index: self.workers.get(index) for index in range(self.job.gang_size) if index not in self.finished}

    @property
    def running(self) -> bool:
        return all(pod and worker_state.started(pod) for pod in self.unfinished.values())

    @property
    def stopped(self) -> bool:
        return all(pod.ended or worker_state.exit_of(pod) or not pod.spec.node_name for pod in self.workers.values())

    def node_down(self, name: str | None) -> bool:
        return bool(name) and ((node := self.find_node(name or "")) is None or node.is_down)

    def fenced(self, pod: Pod) -> bool:
        """Whether an admin has declared that nothing runs on the pod's node, by deleting it or by a taint."""
        if not self.node_down(pod.spec.node_name):
            return False
        node = self.find_node(pod.spec.node_name or "")
        return node is None or any(taint.key == _OUT_OF_SERVICE for taint in node.spec.taints)

    def cut_off(self, pod: Pod, now: datetime) -> bool:
        """Whether the pod's node has stopped answering. The pod may well be running still."""
        return self.fenced(pod) or self._lasted(pod, "cut off", NODE_TIMEOUT, now)

    def may_write(self, pod: Pod) -> bool:
        """Whether the pod could write to the same storage as the next gang. A preemptible job is assumed to."""
        read_only = {v.name for v in pod.spec.volumes if (claim := v.persistent_volume_claim) and claim.read_only}
        mounts = (mount for each in (*pod.spec.init_containers, *pod.spec.containers) for mount in each.volume_mounts)
        return self.job.preemptible or any(not mount.read_only and mount.name not in read_only for mount in mounts)

    def stuck(self, pod: Pod, now: datetime) -> bool:
        """Whether a pod that was told to stop is unlikely to do so, because its node is lost or cannot kill it."""
        if self.cut_off(pod, now) and not self.fenced(pod) and self.may_write(pod):
            return True
        if (deadline := pod.metadata.deletion_timestamp) and now >= deadline + KILL_TIMEOUT:
            return True
        grace = timedelta(seconds=min(pod.spec.termination_grace_period_seconds, 2**31))
        return self._lasted(pod, "halted", grace + KILL_TIMEOUT, now)

    def disruption(self, now: datetime) -> Disruption | None:
        """Finds what the cluster has done to the gang, if anything.

        After a worker has failed, Sublet stops the others. From then on, only events that could have caused the failure
        count.
        """
        status = self.job.status
        stopping = status.stopping_since is not None
        for index, pod in self.unfinished.items():
            node = status.nodes[index] if index < len(status.nodes) else None
            if pod and (found := worker_state.disruption_of(index, pod, had_started=status.phase == "Running")):
                return found
            if not (pod and pod.ended) and (self.node_down(node) if stopping else pod and self.cut_off(pod, now)):
                return Disruption(Reason.NODE_LOST, f"{node}, the node of worker {index}, stopped answering", node)
            if stopping:
                continue
            if pod is None or pod.terminating:
                return Disruption(Reason.WORKER_DELETED, f"the pod of worker {index} was deleted")
            if (refusal := pod.unschedulable) and self._lasted(pod, "unschedulable", SCHEDULER_TIMEOUT, now):
                return Disruption(
                    Reason.UNSCHEDULABLE, f"kube-scheduler refused worker {index}: {refusal.message}", node
                )
        return None

    def first_failure(self) -> Failure | None:
        """Finds the worker that failed first. The others usually fail because of it, and their errors say little.

        The first is the one that the operator saw first, unless another failed so shortly before it that its kubelet's
        report was still on its way. A larger difference between their times is taken to be clock skew between their
        nodes.
        """
        recorded = self.job.status.failure if self.job.status.stopping_since else None
        failed = {index: pod for index, pod in self.unfinished.items() if pod and _failed(pod, recorded)}
        times = {index: worker_state.reported_failure_time(pod) for index, pod in failed.items()}
        if recorded:
            seen_first = times.get(recorded.worker, 0)
            times = {index: time for index, time in times.items() if 0 < seen_first - time <= _REPORTING_LAG}
        index = min(times, key=times.__getitem__, default=None)
        return recorded if index is None else worker_state.describe_failure(index, failed[index])

    def start_blocker(self) -> tuple[int, Waiting] | None:
        """The first worker whose containers cannot start, and what the kubelet says."""
        found = (
            (index, waiting) for index, pod in self.workers.items() if (waiting := worker_state.start_blocker(pod))
        )
        return min(found, key=lambda each: (not worker_state.missing(each[1]), each[0]), default=None)

    def missing_input_timed_out(self, now: datetime) -> bool:
        """Whether a worker has waited too long for its image, a Secret or a ConfigMap."""
        return any(self._lasted(pod, "missing", MISSING_INPUT_TIMEOUT, now) for pod in self.workers.values())


def _failed(pod: Pod, recorded: Failure | None) -> bool:
    ending = worker_state.exit_of(pod)
    if recorded and recorded.pod != pod.name:  # Sublet is stopping this worker, so ending is not in itself a failure.
        return bool(ending and ending.exit_code)
    return ending is not None or pod.status.phase == "Failed"
