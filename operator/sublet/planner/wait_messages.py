"""The messages that tell a job or a notebook why it waits. Names from other namespaces never appear."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta

from sublet.api.reasons import Reason
from sublet.gpus import DEVICE_CLASS_RESOURCE, is_gpu
from sublet.planner.constraints import (
    CAP_PREFIX,
    NON_PREEMPTIBLE_GPUS,
    PORT_PREFIX,
    TOTAL_GPUS,
    VOLUME_PREFIX,
    Resources,
    available,
    is_cap,
)
from sublet.planner.model import ForeignPendingPod, Layout, LentGpus, PendingWorkload, Restart, RestartCause, Wait
from sublet.planner.pod_rules import PodRule
from sublet.planner.preemption.restarts import RestartObstacle
from sublet.planner.preemption.search import PreemptionTargets
from sublet.planner.quotas import Shortfall
from sublet.text import count, duration, some

SHOWN = 4
_STOPPING: dict[RestartCause | None, str] = {RestartCause.MOVE: "moving", RestartCause.SHRINK: "shrinking"}


def awaiting_exits() -> Wait:
    return Wait(Reason.WAITING_FOR_PODS_TO_STOP, "its room is reserved; the pods that are there now are stopping")


def awaiting_room(job: PendingWorkload, targets: PreemptionTargets, restarts: Mapping[str, Restart]) -> Wait:
    lenders = dict.fromkeys(title(job.namespace, each.namespace, f"notebook {each.name}") for each in targets.lenders)
    victims: dict[str, dict[str, None]] = defaultdict(dict)
    for each in targets.victims:
        restart = restarts.get(each.part_of or each.key)
        verb = _STOPPING.get(restart.cause if restart else None, "preempting")
        victims[verb][title(job.namespace, each.namespace, f"job {each.name}")] = None
    gpus = count(sum(lender.gpus for lender in targets.lenders), "GPU")
    parts = [f"borrowing {gpus} from {some(list(lenders), SHOWN, ', ')}; saving variables first"] if lenders else []
    parts += [f"{verb} {some(list(names), SHOWN, ', ')}" for verb, names in victims.items()]
    return Wait(Reason.WAITING_FOR_LOAN if lenders else Reason.WAITING_FOR_PREEMPTION, "; ".join(parts), borrowing=True)


def awaiting_recount(short: Shortfall) -> Wait:
    message = f"{over_quota(short)}, until Kubernetes has counted the namespace's pods again"
    return Wait(Reason.QUOTA_EXCEEDED, message, quota_key=short.key)


def ruled_out(job: PendingWorkload, rule: PodRule) -> Wait:
    reason = Reason.WAITING_FOR_VOLUME if rule.claim else Reason.WAITING_FOR_PLACEMENT
    return Wait(reason, f"{needs(job)}; there is room, but not where {rule.source} allows it")


def would_overstay(job: PendingWorkload, loans: Sequence[LentGpus]) -> Wait:
    lenders = dict.fromkeys(title(job.namespace, each.namespace, f"notebook {each.name}") for each in loans)
    bound = min(each.claim_within for each in loans if each.claim_within)
    free = f"the free GPUs are on loan from {some(list(lenders), SHOWN, ', ')}, {only_for_brief_work(bound)}"
    return Wait(Reason.WAITING_FOR_UNLENT_GPUS, f"{needs(job)}; {free}")


def only_for_brief_work(claim_within: timedelta) -> str:
    return f"only for work that can be gone within claimWithin ({duration(claim_within)})"


def would_lose_its_place(job: PendingWorkload, foreign_pod: ForeignPendingPod) -> Wait:
    return Wait(
        Reason.WAITING_FOR_PLACEMENT,
        f"{needs(job)}, but {cannot_restart(job.namespace, RestartObstacle(foreign_pod=foreign_pod))}",
    )


def cannot_restart(reader: str, why: RestartObstacle) -> str:
    if why.foreign_pod is None:
        return f"its next pod {why.problem}"
    pod = title(reader, why.foreign_pod.namespace, f"pod {why.foreign_pod.name}")
    return f"{pod} is Pending and would take its place during a restart"


def at_cap(short: Shortfall) -> Wait:
    return Wait(
        Reason.WAITING_FOR_QUOTA, f"it needs {count(short.needed, 'GPU')}, and {short.left} of {_cap(short)} are left"
    )


def behind_others(job: PendingWorkload) -> Wait:
    return Wait(Reason.WAITING_IN_QUEUE, f"{needs(job)}; other jobs are ahead of it in the queue")


def title(reader: str, namespace: str, name: str) -> str:
    """A title such as "job resnet" as the namespace `reader` may see it. Names from other namespaces are hidden."""
    return name if namespace == reader else f"a {name.split()[0]} in another namespace"


def needs(job: PendingWorkload) -> str:
    gpus = job.gpus_per_worker
    if not gpus:
        need = f"needs room for {count(job.workers, 'worker')}"
    elif job.workers == 1:
        need = f"needs {count(gpus, 'GPU')}"
    else:
        need = f"needs {count(gpus, 'GPU')} for each of {job.workers} workers"
    if job.confined_by and job.workers > 1:
        return f"{need}, all on one node because the claim {job.confined_by} is ReadWriteOnce"
    return f"{need}, one to a node" if job.layout is Layout.ONE_PER_NODE and job.workers > 1 else need


def lacking(job: PendingWorkload, room: Resources, workers: int) -> str:
    """The resource of which `room` has too little for this many workers. If GPUs are short, it names them."""
    short = [
        name
        for name, number in job.requirements.requests.items()
        if number and number * workers > available(room, name)
    ]
    return min(short, key=lambda name: (name != job.gpu_resource, name))


def gpu_name(resource: str) -> str:
    """The name by which a job asks for a kind of GPU."""
    return resource.replace(DEVICE_CLASS_RESOURCE, "the DeviceClass ")


def gpu_names(allocatable: Resources) -> str:
    """The names of the kinds of GPU that a node has."""
    return some(sorted(gpu_name(name) for name, number in allocatable.items() if number and is_gpu(name)), SHOWN, ", ")


def none_left(resource: str) -> str | None:
    """A clause that says that a node lacks a host port or a local volume. None for any other resource."""
    if resource.startswith(PORT_PREFIX):
        return f"has the host port {resource.removeprefix(PORT_PREFIX).replace(':', '/', 1)} in use"
    if resource.startswith(VOLUME_PREFIX):
        return f"has no free volume of the StorageClass {resource.removeprefix(VOLUME_PREFIX)}"
    return None


def _cap(short: Shortfall) -> str:
    names = {
        TOTAL_GPUS: "the admin's cap for its namespace",
        NON_PREEMPTIBLE_GPUS: "the admin's cap on GPUs that cannot be preempted",
    }
    other = "its quota's maxGpus" if short.key.startswith(CAP_PREFIX) else "the admin's cap for its user"
    return f"{names.get(short.key, other)} ({short.quota.hard[short.key]})"


def over_quota(short: Shortfall) -> str:
    if is_cap(short.key):
        cure = "; give it a checkpoint, or set spec.preemptible" if short.key == NON_PREEMPTIBLE_GPUS else ""
        return at_cap(short).message + cure
    needed, left, hard = (amount(short.key, n) for n in (short.needed, short.left, short.quota.hard[short.key]))
    return f"exceeded quota: {short.quota.name}: the gang needs {needed} of {short.key}, and {left} of {hard} is left"


def amount(resource: str, number: int) -> str:
    if is_cap(resource):
        return str(number)
    if resource.endswith("cpu"):
        return f"{number / 1000:g}"
    if resource.endswith(("memory", "storage")) or "hugepages-" in resource:
        return f"{number / 2**30:.4g}Gi" if number >= 2**30 else f"{number / 2**20:.4g}Mi"
    return str(number)
