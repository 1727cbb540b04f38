"""Interprets the status of one worker's pod."""

from dataclasses import dataclass

from sublet.api.job import Failure
from sublet.api.names import TRAINER_CONTAINER
from sublet.api.reasons import FROM_KUBELET, Reason
from sublet.cluster.pod import Pod, Terminated, Waiting
from sublet.jobs.reports.fetch import final_report
from sublet.text import last_lines, printable

# Sublet stops a pod by giving it this deadline. Unlike a deletion, that frees its GPUs and keeps its logs.
HALT_DEADLINE = 1


@dataclass(frozen=True)
class Disruption:
    """Something that ended the gang and is not the job's fault."""

    reason: Reason
    message: str
    node: str | None = None
    """A node to avoid next time."""


def halted(pod: Pod) -> bool:
    return pod.spec.active_deadline_seconds == HALT_DEADLINE


def exit_of(pod: Pod) -> Terminated | None:
    return pod.state_of(TRAINER_CONTAINER).terminated


def started(pod: Pod) -> bool:
    state = pod.state_of(TRAINER_CONTAINER)
    return bool(state.running or state.terminated)


def succeeded(pod: Pod) -> bool:
    """Whether the worker finished its work. One that was told to stop may exit 0 after a checkpoint, and has not."""
    ending = exit_of(pod)
    told_to_stop = pod.terminating or pod.status.reason or pod.condition("DisruptionTarget", "True")
    return ending is not None and not ending.exit_code and not told_to_stop


def start_blocker(pod: Pod) -> Waiting | None:
    """The kubelet's reason for a container that it cannot start."""
    for status in (*pod.status.init_container_statuses, *pod.status.container_statuses):
        if (waiting := status.state.waiting) and waiting.reason not in ("", "ContainerCreating", "PodInitializing"):
            return waiting
    return None


def missing(waiting: Waiting) -> str | None:
    """The job's reason, if the container waits for an image or configuration that is unavailable."""
    return FROM_KUBELET.get(waiting.reason)


def disruption_of(index: int, pod: Pod, *, had_started: bool) -> Disruption | None:
    """Describes an eviction, a refusal by the kubelet or a reboot that ended this worker."""
    status, node = pod.status, pod.spec.node_name
    if _overused_storage(pod):
        return None
    if target := pod.condition("DisruptionTarget", "True"):
        reason = Reason.PREEMPTED if target.reason == "PreemptionByScheduler" else Reason.EVICTED
        return Disruption(reason, f"worker {index} was {reason.lower()}: {target.message or target.reason}")
    if status.phase == "Failed" and status.reason in ("Evicted", "Terminated", "Shutdown", "NodeLost", "Preempting"):
        return Disruption(Reason.EVICTED, f"worker {index} was evicted: {status.message or status.reason}")
    if status.phase == "Failed" and status.reason not in ("", "DeadlineExceeded"):
        return Disruption(
            Reason.NODE_REFUSED, f"{node} refused worker {index}: {status.reason}: {status.message}", node
        )
    # After a reboot, the runtime has no exit status (Unknown) or the kubelet finds no container
    # (ContainerStatusUnknown). The kubelet also reports the latter when Sublet halts a pod whose container never
    # started.
    lost = ("Unknown", "ContainerStatusUnknown") if had_started or not halted(pod) else ("Unknown",)
    if (ending := _ending(pod)[1]) and ending.reason in lost:
        return Disruption(Reason.NODE_RESTARTED, f"{node} lost the container of worker {index}, as in a reboot", node)
    return None


def reported_failure_time(pod: Pod) -> float:
    """When the worker failed, as a timestamp from its node's clock."""
    if (report := final_report(pod)) and report.failure:
        return report.failure.time
    ending = _ending(pod)[1]
    return ending.finished_at.timestamp() if ending and ending.finished_at else 0


def describe_failure(index: int, pod: Pod) -> Failure:
    where, ending = _ending(pod)
    report = final_report(pod)
    output = (report.failure.output if report.failure else "") if report else ending.message if ending else ""
    reason = (not halted(pod) and pod.status.reason) or (ending and ending.reason) or pod.status.reason or "Error"
    return Failure(
        worker=index,
        pod=pod.name,
        reason=printable(where + reason, 200),
        exit_code=ending.exit_code if ending else None,
        output=last_lines(pod.status.message if _overused_storage(pod) else output),
    )


def _overused_storage(pod: Pod) -> bool:
    """Whether the pod was evicted for its own disk use, which would happen again on any node."""
    signs = ("exceeds the total limit", "exceeded its local ephemeral storage limit", "Usage of EmptyDir volume")
    return pod.status.reason == "Evicted" and any(sign in pod.status.message for sign in signs)


def _ending(pod: Pod) -> tuple[str, Terminated | None]:
    """How the pod's work ended: by an init container's failure, or else by the trainer's exit."""
    ending = exit_of(pod)
    if ending is None or ending.reason == "ContainerStatusUnknown":
        for status in pod.status.init_container_statuses:
            if status.state.terminated and status.state.terminated.exit_code:
                return f"init container {status.name}: ", status.state.terminated
    return "", ending
