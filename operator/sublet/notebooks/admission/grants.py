"""Decides how many GPUs a new notebook pod gets. A pod's GPUs cannot change once it exists, even while it is gated."""

import asyncio
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sublet.api import GpuLoan, NotebookGpuQuota, names
from sublet.api.base import Json
from sublet.cluster.cache import Cache
from sublet.cluster.pod import Pod
from sublet.notebooks.discovery import covers, quota_for, quotas_by_namespace
from sublet.notebooks.model import ceiling_for, user_of
from sublet.notebooks.owners import OWNERS, Identity, identify
from sublet.planner.constraints import gpus_in
from sublet.snapshot.requirements import gpus_of, requirements_of

# Within this time an admitted pod is in the cache, or a later admission step has refused it.
_RESERVATION_SECONDS = 3
# The API server waits 5 seconds for the webhook.
_MAX_WAIT_SECONDS = 4
_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Grant:
    resource: str
    requested: int
    gpus: int
    gate: bool
    capped_by: str | None = None
    """The name of the pod's quota, if the pod shares a cap with other pods."""
    admission_uid: str | None = None
    """The admission request's uid. It is written on the pod, so that its reservation ends once the pod is in the cache.
    """
    save_path: str | None = None
    """The folder of a save that is to be restored in this pod."""
    expected: bool = False
    """Sublet is restarting the notebook, and this is the pod that it waits for."""
    has_quota: bool = False


@dataclass(frozen=True)
class _Usage:
    """GPUs that count against a namespace's cap, and against those of a quota and a user if they are set."""

    quota: str | None
    user: str | None
    gpus: int


@dataclass(frozen=True)
class _Reservation:
    """The GPUs of a pod that the webhook has sized, and that is not in the cache yet."""

    usage: _Usage
    namespace: str
    pod: str
    expires: float


class Grants:
    """Sizes each pod to fit its caps, so that it need not wait at its gate, where the planner enforces them."""

    def __init__(self, cache: Cache) -> None:
        self._cache = cache
        self._reservations: dict[str, _Reservation] = {}

    async def admit(self, pod: Pod, admission_uid: str) -> Grant | None:
        """Decides the grant of a pod that is really being created, and reserves its GPUs. A dry run uses `decide`.

        The pods that were sized just before this one may yet be refused by a later admission step. If they would leave
        it fewer GPUs, it waits to see which of them come to exist, so that a refused pod never shrinks another.
        """
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while (grant := self.decide(pod)) and grant.capped_by:
            cautious = self.decide(pod, with_reservations=True)
            if cautious == grant:
                break
            # The planner still enforces the cap at the gate, except on a pod that names its node and so has no gate.
            if time.monotonic() > deadline:
                grant = cautious if pod.spec.node_name else grant
                break
            await asyncio.sleep(_POLL_SECONDS)
        if grant is None or grant.capped_by is None:
            return grant
        usage, expires = _Usage(grant.capped_by, user_of(pod), grant.gpus), time.monotonic() + _RESERVATION_SECONDS
        self._reservations[admission_uid] = _Reservation(usage, pod.namespace, pod.name, expires)
        return replace(grant, admission_uid=admission_uid)

    def settings_for(self, pod: Pod) -> Json | None:
        """Returns the old pod's `Owner.settings`, if this is the pod that Sublet has asked its owner for."""
        loan = self._loan_for(pod)
        move = loan.status.move if loan and loan.status.step == "Restarting" else None
        return move.settings if move and move.owner_stopped else None

    def decide(self, pod: Pod, *, with_reservations: bool = False) -> Grant | None:
        """Returns None if the pod is no notebook. `with_reservations` also counts pods that are not cached yet."""
        loan = self._loan_for(pod)
        quotas = quotas_by_namespace(self._cache)[pod.namespace]
        quota = quota_for(pod, quotas)
        resource = loan.spec.gpu_resource if loan else quota.spec.gpu_resource if quota else None
        if resource is None or not (loan or gpus_of(pod.spec, resource)):
            return None
        gpus = requested = gpus_of(pod.spec, resource)
        if loan and loan.status.gpus_granted is not None:
            gpus = min(gpus, loan.status.gpus_granted)
        # The planner has reserved room for the pod that a restart is waiting for.
        expected = loan is not None and loan.status.step == "Restarting"
        ceiling = ceiling_for(self._cache.policy.of(pod.namespace), user_of(pod))
        if quota:
            gpus = quota.spec.allows(gpus if ceiling is None else min(gpus, ceiling))
        capped_by, move = None, loan.status.move if loan else None
        if quota and (quota.spec.max_gpus is not None or ceiling is not None):
            # Only this much room was reserved, whatever the pod's template asks for by now.
            if expected and move:
                gpus = min(gpus, move.to_gpus)
            elif not expected:
                capped_by, gpus = quota.name, self._within_caps(pod, quota, quotas, gpus, with_reservations)
        gate = (expected or (quota is not None and gpus > 0)) and not pod.spec.node_name
        save_path = loan.status.save.path if loan and loan.status.save else None
        return Grant(
            resource,
            requested,
            gpus,
            gate,
            capped_by,
            save_path=save_path,
            expected=expected,
            has_quota=quota is not None,
        )

    def _loan_for(self, pod: Pod) -> GpuLoan | None:
        identity = identify(pod)
        loan = self._cache.loans.get(pod.namespace, identity.loan_name) if identity else None
        return loan if loan and covers(loan, pod) else None

    def _within_caps(
        self, pod: Pod, quota: NotebookGpuQuota, quotas: list[NotebookGpuQuota], wanted: int, with_reservations: bool
    ) -> int:
        identity = identify(pod)
        others = [p for p in self._cache.pods_in(pod.namespace) if not p.ended and not p.terminating]
        usages = [*self._usages(pod.namespace, others, quotas), *(self._reserved(pod) if with_reservations else ())]
        share, user = self._cache.policy.of(pod.namespace), user_of(pod)
        caps = (
            (quota.spec.max_gpus, sum(each.gpus for each in usages if each.quota == quota.name)),
            (share.cap, sum(each.gpus for each in usages)),
            (share.cap_for(user) if user else None, sum(each.gpus for each in usages if each.user == user)),
        )
        left = max(0, min(cap - held for cap, held in caps if cap is not None))
        # A pod that names its node cannot be gated.
        if pod.spec.node_name:
            return min(wanted, left)
        # Nothing could restart a pod without an owner to give it the rest later, so it waits for all its GPUs.
        if identity is None:
            return wanted
        # A rolling update ends the old pod only once this one runs, so waiting for the old pod's GPUs would never end.
        replaces_another = any(identify(other) == identity for other in others)
        can_wait = OWNERS[identity.kind].CAN_WAIT_AT_GATE and not replaces_another
        return min(wanted, max(left, quota.spec.min_gpus_per_notebook if can_wait else 0))

    def _reserved(self, pod: Pod) -> list[_Usage]:
        """Returns the GPUs of the namespace's pods that are sized but not cached yet, except for this pod's own."""
        seen = {
            other.metadata.annotations.get(names.ADMISSION_UID_ANNOTATION)
            for other in self._cache.pods_in(pod.namespace)
        }
        now = time.monotonic()
        self._reservations = {
            uid: each for uid, each in self._reservations.items() if uid not in seen and each.expires > now
        }
        # A reservation with this pod's name is from an earlier attempt to create it. A generated name is still empty.
        return [
            each.usage
            for each in self._reservations.values()
            if each.namespace == pod.namespace and not (pod.name and each.pod == pod.name)
        ]

    def _usages(self, namespace: str, others: list[Pod], quotas: list[NotebookGpuQuota]) -> Iterator[_Usage]:
        """Yields the GPUs of the other pods, and of the replacements that restarts are waiting for."""
        for other in others:
            if quota := quota_for(other, quotas):
                yield _Usage(quota.name, user_of(other), gpus_of(other.spec, quota.spec.gpu_resource))
            elif other.spec.node_name:
                yield _Usage(None, None, gpus_in(requirements_of(other.spec).requests))
        for loan in self._cache.loans:
            if loan.namespace != namespace or loan.status.step != "Restarting":
                continue
            move, identity = loan.status.move, Identity.of(loan.spec)
            if move and not any(identify(other) == identity for other in others):
                user = identity.name if identity.server is not None else None
                yield _Usage(loan.status.quota, user, move.to_gpus)
