"""NotebookGpuQuota: which of a namespace's notebooks lend their GPUs, when and how."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from pydantic import ConfigDict, Field

from sublet.api.base import (
    INT32_MAX,
    CustomResource,
    Duration,
    DurationOrZero,
    GpuResource,
    Model,
    checked_by,
    column,
    rule,
)
from sublet.api.loan import LoanStatus
from sublet.api.names import DEFAULT_GPU_RESOURCE, NOTEBOOK_LABEL, WORKSPACE_LABEL
from sublet.api.reasons import Reason
from sublet.api.selector import LabelSelector

MAX_LISTED_NOTEBOOKS = 200

NotebookPhase = Literal["Waiting", "Active", "Idle", "Saving", "Lent", "Stopped", "Restoring", "Unknown"]
StatePolicy = Literal["Preserve", "BestEffort", "Discard"]


class QuotaSpec(Model):
    model_config = ConfigDict(
        json_schema_extra=checked_by(
            *(
                rule(
                    f"!has(self.{cap}) || !has(self.minGpusPerNotebook) || self.minGpusPerNotebook <= self.{cap}",
                    f"cannot be more than spec.{cap}",
                    "minGpusPerNotebook",
                )
                for cap in ("maxGpus", "maxGpusPerNotebook")
            )
        )
    )

    selector: LabelSelector | None = None
    """The pods that are notebooks. Absent means Kubeflow's Notebooks and Workspaces, JupyterHub's servers, and pods
    labelled sublet.dev/notebook: "true"."""
    gpu_resource: GpuResource = DEFAULT_GPU_RESOURCE
    """The extended resource that this quota counts."""
    max_gpus: int | None = Field(None, ge=0, le=INT32_MAX)
    """The most GPUs that these notebooks hold together. One that starts beyond it gets what is left."""
    max_gpus_per_notebook: int | None = Field(None, ge=0, le=INT32_MAX)
    """The most GPUs that one replica holds."""
    min_gpus_per_notebook: int = Field(0, ge=0, le=INT32_MAX)
    """What each replica keeps even when it is idle. One that would start with less waits instead."""
    guaranteed_gpus: int = Field(0, ge=0, le=INT32_MAX)
    """Until these notebooks hold this many GPUs together, one that starts displaces preemptible training."""
    idle_after: Duration = "30m"
    """Quiet time before a notebook's GPUs can be lent."""
    warn_before: DurationOrZero = "5m"
    """How long before that its user is warned. At most idleAfter applies, and 0s turns warnings off."""
    reclaim: Literal["OnDemand", "WhenIdle", "Never"] = "OnDemand"
    """OnDemand lends an idle notebook's GPUs to a job, a batch pod or a notebook that then fits. WhenIdle takes them
    whether or not one waits, until its user claims them. Never only reports."""
    action: Literal["Shrink", "Stop"] = "Shrink"
    """How a notebook lends. Shrink restarts it with fewer GPUs, usable on the CPU. Stop stops it, unless it
    must keep minGpusPerNotebook."""
    state: StatePolicy = "Preserve"
    """Preserve lends only if the variables can be saved. BestEffort lends anyway and names what was lost. Discard
    saves nothing."""
    give_back: Literal["WhenFree", "OnRequest"] = "WhenFree"
    """WhenFree returns the GPUs once they are free and the notebook is quiet. OnRequest waits for its
    user to claim them."""
    claim_within: Duration | None = None
    """Lends only for work that will end, or can be preempted, within this time of a claim, including its grace period.
    Sublet places no other work on the lent GPUs. Absent means that any work may use them."""
    gpu_quiet_limit: Duration | None = None
    """Lends even a notebook that looks busy, if its GPUs were measured quiet for this long. It needs Prometheus. A
    busy kernel cannot be saved, so Preserve still spares one."""
    max_keep: DurationOrZero = "8h"
    """The most time in any 24 hours for which a user can pin a notebook's GPUs."""
    eviction_wait: DurationOrZero = "5m"
    """The longest that an eviction, as by a drain, waits for a notebook's cells and its save. 0s saves nothing."""

    def allows(self, requested: int) -> int:
        """Returns how many of the GPUs that one replica asks for it may hold."""
        return min(cap for cap in (requested, self.max_gpus, self.max_gpus_per_notebook) if cap is not None)

    def selects(self, labels: Mapping[str, str]) -> bool:
        if self.selector is not None:
            return self.selector.matches(labels)
        kubeflow = "notebook-name" in labels or WORKSPACE_LABEL in labels
        jupyterhub = labels.get("component") == "singleuser-server"
        return labels.get(NOTEBOOK_LABEL) == "true" or kubeflow or jupyterhub


class QuotaGpus(Model):
    requested: int = 0
    """What the notebooks' pod templates ask for."""
    held: int = 0
    """What the notebooks have now."""
    idle: int = 0
    """What idle notebooks hold."""
    lent: int = 0
    """What the notebooks have lent."""


class NotebookStatus(Model):
    name: str
    """The notebook's pod."""
    owner_kind: str | None = None
    """What recreates that pod: Deployment, StatefulSet, Notebook, Workspace or JupyterHub. Absent for a bare pod."""
    owner_name: str | None = None
    """That owner's name, or for JupyterHub the user's."""
    phase: NotebookPhase
    """What the notebook is doing, as one word."""
    gpus_requested: int
    """What its pod template asks for."""
    gpus_held: int
    """What it has now."""
    gpus_allowed: int | None = None
    """The most that it may hold of what it asks for, under the caps of its quota and of the admin's policy."""
    idle_since: datetime | None = None
    """When an idle notebook was last used."""
    reason: str = ""
    """What keeps it from lending or from being probed, as a CamelCase code. If nothing does, this is its phase."""
    message: str = ""
    """What it is doing, or what keeps it from lending."""

    @property
    def idle_but_blocked(self) -> bool:
        """Whether the notebook is idle, and something keeps it from lending."""
        return self.phase == "Idle" and self.reason not in ("", Reason.IDLE)

    def gpus_missing(self, spec: QuotaSpec) -> int:
        """Returns how many more GPUs the notebook may hold. An older operator does not write `gpusAllowed`."""
        allowed = spec.allows(self.gpus_requested) if self.gpus_allowed is None else self.gpus_allowed
        return max(0, allowed - self.gpus_held)

    def gpus_lent(self, spec: QuotaSpec, loan: LoanStatus) -> int:
        return self.gpus_missing(spec) if loan.lending else 0


class Blocked(Model):
    reason: str
    """What kept idle notebooks from lending."""
    gpu_hours: float
    """The idle GPU-hours that it has cost since the quota was created."""
    cure: str
    """What would end it."""


class Overlap(Model):
    quota: str
    """An older quota."""
    notebooks: int
    """How many notebooks that this quota selects belong to that one."""


class QuotaStatus(Model):
    gpus: QuotaGpus = QuotaGpus()
    """Totals over all the notebooks."""
    notebooks: list[NotebookStatus] = Field([], max_length=MAX_LISTED_NOTEBOOKS)
    """The notebooks that ask for GPUs, by name."""
    blocked: list[Blocked] = []
    """Idle GPU time that could not be lent, by cause."""
    overlaps: list[Overlap] = []
    """Where quotas select the same notebook, the oldest has it."""
    observed_generation: int | None = None
    """The generation of the spec that this status describes."""


class NotebookGpuQuota(CustomResource):
    """Lets a namespace's idle notebooks lend their GPUs to waiting work. An empty spec is a safe policy."""

    KIND = "NotebookGpuQuota"
    PLURAL = "notebookgpuquotas"
    SHORT_NAMES = ("nbq",)
    COLUMNS = (
        column("Max", "integer", ".spec.maxGpus"),
        column("Requested", "integer", ".status.gpus.requested"),
        column("Held", "integer", ".status.gpus.held"),
        column("Idle", "integer", ".status.gpus.idle"),
        column("Lent", "integer", ".status.gpus.lent"),
        column("Age", "date", ".metadata.creationTimestamp"),
    )

    spec: QuotaSpec = QuotaSpec()
    """Which notebooks lend, when and how."""
    status: QuotaStatus = QuotaStatus()
    """What the notebooks hold and do."""
