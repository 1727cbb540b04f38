"""One notebook: its pods, its quota and its loan."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property

from sublet import jupyter
from sublet.api import GpuLoan, NotebookGpuQuota, names
from sublet.api.base import parse_duration
from sublet.api.loan import LoanStatus
from sublet.api.quota import QuotaSpec
from sublet.cluster.client import ApiError
from sublet.cluster.parsing import read
from sublet.cluster.pod import Pod
from sublet.jupyter import JupyterError, Server
from sublet.notebooks.activity.endpoint import crashing, requested_by, running_since, server_in
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.owners import OWNERS, Identity, Owner
from sublet.planner.policy import Share
from sublet.snapshot.requirements import gpus_of

_NO_RECORD = LoanStatus()


def user_of(pod: Pod) -> str | None:
    return pod.metadata.annotations.get(names.HUB_USER_ANNOTATION)


def ceiling_for(share: Share, user: str | None) -> int | None:
    return min((cap for cap in (share.cap, share.cap_for(user) if user else None) if cap is not None), default=None)


def gated(pod: Pod) -> bool:
    return any(gate.name == names.SCHEDULING_GATE for gate in pod.spec.scheduling_gates)


@dataclass(frozen=True)
class Notebook:
    namespace: str
    resource: str
    identity: Identity | None
    """None if it could not be found again after a restart."""
    pods: tuple[Pod, ...]
    """Oldest first. It has several while one replaces another."""
    quota: NotebookGpuQuota | None
    loan: GpuLoan | None = None
    group: "Notebook | None" = None
    """If this is one of a Deployment's several replicas, the notebook that stands for their shared record."""
    twins: tuple[Pod, ...] = ()
    """This stands for such replicas' shared record, and each of them is a notebook of its own."""
    ceiling: int | None = None
    """The most that the admin's policy could ever let it hold."""

    @property
    def twin(self) -> bool:
        return self.group is not None

    @cached_property
    def key(self) -> str:
        if self.identity is None or OWNERS[self.identity.kind].UNTRUSTED_IDENTITY:
            return f"notebook {self.namespace}/pod/{self.name}"
        return f"notebook {self.namespace}/{self.identity.loan_name}"

    @cached_property
    def pod(self) -> Pod | None:
        """The one that the record is about, else the newest."""
        live = [pod for pod in self.pods if not pod.terminating and not pod.ended]
        return next((pod for pod in live if pod.uid == self.record.pod_uid), live[-1] if live else None)

    @property
    def name(self) -> str:
        return self.pod.name if self.pod else self.record.pod_name or (self.pods[-1].name if self.pods else "")

    @property
    def user(self) -> str | None:
        """Its JupyterHub user."""
        if self.pods:
            return user_of(self.pods[-1])
        return self.identity.name if self.identity and self.identity.server is not None else None

    @cached_property
    def record(self) -> LoanStatus:
        return self.loan.status if self.loan else _NO_RECORD

    @cached_property
    def policy(self) -> QuotaSpec:
        """A loan outlives its quota, and then ends by the default policy."""
        return self.quota.spec if self.quota else QuotaSpec()

    @cached_property
    def idle_after(self) -> timedelta:
        return parse_duration(self.policy.idle_after)

    @property
    def warn_before(self) -> timedelta:
        return min(self.idle_after, parse_duration(self.policy.warn_before))

    def gpus(self, pod: Pod) -> int:
        return gpus_of(pod.spec, self.resource)

    def requested(self, pod: Pod | None) -> int:
        return requested_by(pod, self.resource) if pod else self.record.gpus_requested

    def entitled(self, pod: Pod | None) -> int:
        """What it asks for, within its caps."""
        return self.allows(self.requested(pod))

    def allows(self, requested: int) -> int:
        return self.policy.allows(requested if self.ceiling is None else min(requested, self.ceiling))

    def short(self, pod: Pod) -> bool:
        return self.gpus(pod) < self.entitled(pod)

    def lacks_gpus(self, pod: Pod) -> bool:
        """Whether kube-scheduler has refused the pod for want of GPUs."""
        return pod.unschedulable is not None and f"Insufficient {self.resource}" in pod.unschedulable.message

    def can_run_with_fewer(self, pod: Pod) -> bool:
        """Whether the pod came after an interrupted move, and could have the save restored with fewer GPUs."""
        move = self.record.move
        return bool(move and move.interrupted) and self.gpus(pod) > self.policy.min_gpus_per_notebook

    def crashing(self, pod: Pod) -> bool:
        """A pod that must be vouched for cannot be while its server is down, so it does not count."""
        return crashing(pod) and not (self.identity and OWNERS[self.identity.kind].UNTRUSTED_IDENTITY)

    @property
    def lends_by_stopping(self) -> bool:
        return self.policy.action == "Stop" and not self.policy.min_gpus_per_notebook

    def grant_before_restart(self, pod: Pod) -> int | None:
        """The grant that suits the pod it still has. In the step Restarting, the record holds the next pod's."""
        record = self.record
        if record.step != "Restarting":
            return record.gpus_granted
        return self.gpus(pod) if self.short(pod) and record.cause not in (None, "Cap") else None

    def owner(self, deps: Dependencies) -> Owner:
        assert self.identity
        return OWNERS[self.identity.kind](deps, self.namespace, self.identity)

    async def server(self, deps: Dependencies, pod: Pod) -> Server:
        """Raises JupyterError."""
        return await (self.owner(deps).server(pod) if self.identity else server_in(deps, pod))

    async def still_serves(self, deps: Dependencies, pod: Pod, started: datetime | None) -> bool:
        """Whether the server that started at that time still answers. The cache could be too late to tell."""
        try:
            await jupyter.read_activity(await self.server(deps, pod))
            current = read(Pod, await deps.client.get(Pod, pod.namespace, pod.name))
        except (JupyterError, ApiError):
            return False
        return current.uid == pod.uid and not current.terminating and started in (None, running_since(current))
