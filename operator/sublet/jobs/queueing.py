"""Puts a queued job in the planner's terms, or says why it cannot be planned yet."""

from datetime import datetime, timedelta

from sublet.api import GpuTrainingJob
from sublet.api.base import INT32_MAX
from sublet.cluster.inventory import Inventory
from sublet.cluster.pod import Pod, PodTerm
from sublet.cluster.sharing import shared
from sublet.jobs.gang import Gang
from sublet.jobs.rights import Rights
from sublet.jobs.vetting import Vetted
from sublet.planner.constraints import FIRM, HELD, Shape
from sublet.planner.model import Job, Layout, Wait

# A job that restarts within this time keeps its room, so that a notebook is not given GPUs and robbed of them again.
_KEEPS_ITS_PLACE = timedelta(seconds=6)
# After its gangs have failed to start, a job disturbs nobody for this long. The time doubles with each further failure.
_HARMLESS_FOR, _HARMLESS_AT_MOST = timedelta(minutes=30), timedelta(hours=24)


def own_obstacle(job: GpuTrainingJob, gang: Gang, now: datetime) -> Wait | None:
    """What the job waits for whatever room there is."""
    if job.status.retry_time and now < job.status.retry_time:
        return Wait(job.status.reason, job.status.message)
    live = [pod for pod in gang.pods if not pod.ended]
    if stuck := next((pod for pod in live if gang.stuck(pod, now)), None):
        return _awaiting_stuck(stuck, cut_off=gang.cut_off(stuck, now))
    if live:  # two gangs must never write one checkpoint
        if job.status.reason == "Preempted" and job.status.preemption:
            return Wait(job.status.reason, job.status.message)
        return Wait("WaitingForPodsToStop", "the workers of its previous attempt are still stopping")
    return None


def _awaiting_stuck(pod: Pod, *, cut_off: bool) -> Wait:
    node = pod.spec.node_name
    if not cut_off:
        message = f"{node} cannot stop {pod.name}, a worker of its previous attempt; an admin must repair that node"
        return Wait("WaitingForPodsToStop", message)
    message = (
        f"{node} does not answer, and its worker {pod.name} may be writing still; it starts again once that node is"
        " back, is deleted, or has the taint node.kubernetes.io/out-of-service"
    )
    return Wait("WaitingForLostNode", message)


def may_disturb(job: GpuTrainingJob, now: datetime) -> bool:
    status = job.status
    if not (status.start_problem and status.retry_time):
        return True
    pause = _HARMLESS_FOR * 2 ** min(max(status.setbacks - 1, 0), 8)
    return now >= status.retry_time + min(pause, _HARMLESS_AT_MOST)


def request(
    job: GpuTrainingJob, vetted: Vetted, rights: Rights, inventory: Inventory, *, ready: bool, cleared: bool
) -> Job | Wait | None:
    """None while it backs off."""
    retry_time, now = job.status.retry_time, inventory.now
    if retry_time and now < retry_time - _KEEPS_ITS_PLACE:
        return None
    if rights.refusal:
        return rights.refusal
    if vetted.refusal:
        return Wait("CreationRefused", f"the API server refuses its pods: {vetted.refusal}")
    limits = inventory.volumes.limits(job.namespace, vetted.pod.spec, job.spec.workers)
    if limits.problem:
        return Wait("WaitingForVolume", limits.problem)
    preemptible = job.preemptible and not inventory.budgets.covering(job.namespace, vetted.pod)
    return Job(
        key=job.ticket,
        namespace=job.namespace,
        name=job.name,
        created=job.metadata.created,
        workers=job.spec.workers,
        shape=charged(limits.narrow(vetted.shape), preemptible),
        gpu_resource=job.spec.gpu_resource,
        layout=_layout(vetted.pod),
        confined_by=limits.single_node,
        avoid=frozenset(job.status.avoid_nodes),
        ready=ready,
        cleared=cleared,
        priority=rights.priority,
        preempts=rights.preempts,
        may_disturb=may_disturb(job, now),
        preemptible=preemptible,
        time_limit=_time_limit(job, vetted.pod),
        reserved=bool(job.status.reserved),
    )


def charged(shape: Shape, preemptible: bool) -> Shape:
    keys = (HELD,) if preemptible else (HELD, FIRM)
    return shared((shape.likeness, keys), lambda: shape.charged(*keys))


def _time_limit(job: GpuTrainingJob, pod: Pod) -> timedelta | None:
    if (deadline := job.spec.active_deadline_seconds) is None:
        return None
    seconds = deadline - job.status.active_seconds + pod.spec.termination_grace_period_seconds
    return timedelta(seconds=seconds) if 0 < seconds <= INT32_MAX else None


def _layout(pod: Pod) -> Layout:
    """Packing workers that refuse each other's company would only have kube-scheduler turn them away."""

    def selects_itself(terms: tuple[PodTerm, ...]) -> bool:
        return any(term.label_selector and term.label_selector.matches(pod.metadata.labels) for term in terms)

    spec = pod.spec
    host_ports = spec.host_network or any(port.host_port for c in spec.containers for port in c.ports)
    if host_ports or selects_itself(spec.affinity.pod_anti_affinity.required):
        return Layout.ONE_PER_NODE
    return Layout.SPREAD if selects_itself(spec.topology_spread_constraints) else Layout.PACKED
