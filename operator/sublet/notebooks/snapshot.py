"""Describes notebooks to the planner: what their pods use, what they could lend and what they ask for. Pure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

from sublet.api import NotebookGpuQuota, names
from sublet.api.base import EPOCH, Json
from sublet.api.loan import Move
from sublet.cluster.pod import Pod
from sublet.notebooks.eligibility.assessment import Assessment
from sublet.notebooks.eligibility.give_back import settling_time
from sublet.notebooks.model import Notebook, gated
from sublet.notebooks.owners import OWNERS
from sublet.notebooks.view import NotebookView
from sublet.planner.constraints import CAP_PREFIX, TOTAL_GPUS, USER_PREFIX, PodRequirements, gpus_in
from sublet.planner.model import GiveBackRequest, Lender, LentGpus, PendingNotebook, PodUsage, Quota, Stay
from sublet.planner.policy import Policy
from sublet.snapshot.builder import SnapshotBuilder

_NO_REQUIREMENTS = PodRequirements({}, {})
_HUB_GATE_TIMEOUT = timedelta(seconds=15)


def cap_of(quota: NotebookGpuQuota) -> Quota | None:
    """Returns the quota's maxGpus in the form of a ResourceQuota, which is how the planner enforces it."""
    cap = quota.spec.max_gpus
    return None if cap is None else Quota(quota.namespace, quota.name, {CAP_PREFIX + quota.name: cap}, {})


def guaranteed(notebooks: Sequence[Notebook], quotas: Mapping[str, list[NotebookGpuQuota]], policy: Policy) -> set[str]:
    """Returns the keys of the notebooks that may displace training, because what they lack is within guaranteedGpus.

    The admin's maxGuaranteedGpus for a namespace goes to its oldest quota first, and a quota's guarantee goes to its
    oldest pod first.
    """
    left: Counter[str] = Counter()
    for namespace, own in quotas.items():
        ceiling = policy.of(namespace).max_guaranteed_gpus
        for quota in own:
            left[quota.uid] = quota.spec.guaranteed_gpus
            if ceiling is not None:
                left[quota.uid] = min(left[quota.uid], ceiling)
                ceiling -= left[quota.uid]
    members = [(each, each.quota.uid) for each in notebooks if each.quota and left[each.quota.uid]]
    for notebook, uid in members:
        left[uid] -= _held(notebook)
    keys = set()
    for notebook, uid in sorted(members, key=lambda m: (m[0].pod.metadata.created if m[0].pod else EPOCH, m[0].key)):
        pod = notebook.pod
        # A notebook that has lent its GPUs can claim them in any case, so it uses none of the guarantee.
        lacks = notebook.entitled(pod) - _held(notebook) if pod and notebook.record.gpus_granted is None else 0
        if 0 < lacks <= left[uid]:
            left[uid] -= lacks
            keys.add(notebook.key)
    return keys


def _held(notebook: Notebook) -> int:
    return sum(notebook.gpus(pod) for pod in notebook.pods if pod.spec.node_name and not (pod.ended or pod.terminating))


def scheduling_fields(pod: Pod) -> Json:
    """Returns what the planner needs to know about a pod once it is gone. It omits `env`, which can hold tokens."""
    kept: dict[str, object] = {"containers": {"__all__": {"name", "resources", "ports"}}}
    kept["init_containers"] = {"__all__": {"name", "resources", "restart_policy", "ports"}}
    kept |= dict.fromkeys(("resources", "overhead", "node_selector", "affinity", "tolerations", "volumes"), True)
    kept |= dict.fromkeys(("host_network", "topology_spread_constraints"), True)
    kept |= dict.fromkeys(("priority", "priority_class_name", "active_deadline_seconds"), True)
    spec = pod.spec.model_dump(mode="json", by_alias=True, exclude_defaults=True, include=kept)  # type: ignore[arg-type]
    pin = {key: value for key, value in pod.metadata.annotations.items() if key == names.PINNED_ANNOTATION}
    return {"metadata": {"namespace": pod.namespace, "labels": pod.metadata.labels, "annotations": pin}, "spec": spec}


class NotebookSnapshot:
    """Adds one notebook to the planner's snapshot."""

    def __init__(self, builder: SnapshotBuilder, view: NotebookView) -> None:
        notebook = view.notebook
        self._builder, self._notebook, self._view = builder, notebook, view
        self._user_cap = builder.policy.of(notebook.namespace).cap_for(notebook.user) if notebook.user else None

    def add(self, ungating: Mapping[str, str | None]) -> None:
        """`ungating` holds the uids of the pods whose gates are being lifted, and the nodes that they are pinned to.

        If this raises, the notebook asks the planner for nothing, so that nobody is disturbed on its behalf.
        """
        builder = self._builder
        requests: tuple[list[Any], ...] = (
            builder.lenders,
            builder.give_back_requests,
            builder.movable_notebooks,
            builder.pending_notebooks,
        )
        lengths = [len(each) for each in requests]
        try:
            self._add(ungating)
        except Exception:
            for each, length in zip(requests, lengths, strict=True):
                del each[length:]
            raise

    def _add(self, ungating: Mapping[str, str | None]) -> None:
        notebook, builder, assessment = self._notebook, self._builder, self._view.assessment
        record, pod = notebook.record, notebook.pod
        if record.borrower:
            builder.borrowers.add(record.borrower.attempt_key)
        if self._user_cap is not None:
            builder.caps.append(Quota(notebook.namespace, "", {f"{USER_PREFIX}{notebook.user}": self._user_cap}, {}))
        self._count_lent_gpus()
        builder.others.notebook_pods.update(each.uid for each in notebook.pods if not each.spec.node_name)
        if record.step == "Restarting":
            self._reserve_room()
            if pod and record.move and record.move.node is None and self._lacks_room(pod):
                self._request_room(pod)
            return
        for each in notebook.pods:
            if not gated(each) or each.uid in ungating:
                self._charge_cap(each, Stay.LEAVING if each.terminating else Stay.STAYING)
            # A pod that has no node yet is left to be counted like any other Pending pod.
            if each.spec.node_name:
                later = assessment.lends_later and not assessment.lends
                may_lend = max(0, notebook.gpus(each) - notebook.policy.min_gpus_per_notebook) if later else 0
                builder.count(
                    each,
                    f"notebook {each.name}",
                    doing=assessment.doing,
                    detail=assessment.detail,
                    may_lend=may_lend,
                    claim_within=notebook.claim_within,
                )
            if nominated_node := gated(each) and ungating.get(each.uid):
                room = replace(builder.requirements.of(each), quota_usage={})
                builder.pod_usages.append(
                    PodUsage(each.namespace, f"notebook {each.name}", room, nominated_node, Stay.ARRIVING)
                )
        if pod and pod.uid not in ungating and record.step != "Stopped" and (gated(pod) or self._lacks_room(pod)):
            self._request_room(pod)
        if record.step in ("Stopped", "Lent") and pod is None:
            self._request_start(assessment)
        elif pod and pod.spec.node_name:
            self._request_resize(pod, pod.spec.node_name, assessment)

    def _count_lent_gpus(self) -> None:
        notebook, record = self._notebook, self._notebook.record
        gpus = notebook.allows(record.gpus_requested) - (record.gpus_granted or 0)
        if record.lending and record.lent_on and gpus > 0:
            where = notebook.key, notebook.namespace, notebook.name, record.lent_on, notebook.resource
            self._builder.lent_gpus.append(LentGpus(*where, gpus, notebook.claim_within, record.lent_at))

    def _lacks_room(self, pod: Pod) -> bool:
        """Whether the pod is unschedulable for lack of GPUs, and the planner should try to make room for it."""
        notebook = self._notebook
        if self._view.scheduler_refused or notebook.quota is None or notebook.record.gpus_granted is not None:
            return False
        return notebook.lacks_gpus(pod) and not notebook.can_run_with_fewer(pod)

    def _may_preempt(self, gpus: int) -> bool:
        """A claim may preempt only for the GPUs that were lent, so editing the pod template gains nothing."""
        record = self._notebook.record
        return self._view.guaranteed or (record.lending_or_returning and gpus <= record.gpus_requested)

    def _request_resize(self, pod: Pod, node: str, assessment: Assessment) -> None:
        """Lists a running notebook as one that wants its GPUs back, as one that can move or lend, or as several."""
        notebook, builder, view = self._notebook, self._builder, self._view
        if not assessment.may_restart:
            return
        gpus, entitled = notebook.gpus(pod), notebook.entitled(pod)
        where = notebook.key, notebook.namespace, pod.name, node, notebook.resource
        current, next_pod = self._capped(builder.requirements.of(pod), gpus), self._next_pod_requirements(pod)
        since = assessment.idle_since or notebook.record.since or pod.metadata.created

        def restart_with(size: int, *, claimed: bool, preempts: bool) -> GiveBackRequest:
            return GiveBackRequest(
                *where,
                requirements=current,
                with_all_gpus=self._sized(next_pod, size),
                lent_since=since,
                claimed=claimed,
                saved=view.saved,
                preempts=preempts,
                settling=settling_time(notebook),
                priority=pod.spec.priority,
            )

        if assessment.may_take_back:
            request = restart_with(entitled, claimed=view.user_requests.claim, preempts=self._may_preempt(entitled))
            builder.give_back_requests.append(request)
        if assessment.may_move:
            builder.movable_notebooks.append(restart_with(gpus, claimed=False, preempts=False))
        if assessment.lends:
            least = notebook.policy.min_gpus_per_notebook
            lender = Lender(
                *where,
                requirements=current,
                shrunk=_NO_REQUIREMENTS if notebook.lends_by_stopping else self._sized(next_pod, least),
                idle_since=since,
                must_give_up=max(0, gpus - entitled) if assessment.lends == "Job" else gpus,
                save_begun=notebook.record.move is not None,
                saved=view.saved,
                budgets=() if assessment.lends == "Asked" else builder.budgets.covering(pod.namespace, pod),
                claim_within=notebook.claim_within,
                priority=pod.spec.priority,
            )
            builder.lenders.append(lender)

    def _request_start(self, assessment: Assessment) -> None:
        """Asks for room for a lender that has no pod, using what the GpuLoan recorded about its last one."""
        notebook, record = self._notebook, self._notebook.record
        if last_pod := record.move.pod if record.move else record.last_pod:
            pod, entitled = Pod.model_validate(last_pod), notebook.entitled(None)
            where = notebook.key, notebook.namespace, notebook.name, None, notebook.resource
            request = GiveBackRequest(
                *where,
                requirements=_NO_REQUIREMENTS,
                with_all_gpus=self._sized(self._next_pod_requirements(pod), entitled),
                lent_since=record.since or self._builder.now,
                claimed=self._view.user_requests.claim,
                saved=True,
                passive=not assessment.may_take_back,
                preempts=self._may_preempt(entitled),
                settling=settling_time(notebook) if assessment.may_take_back else timedelta(0),
                priority=pod.spec.priority,
            )
            self._builder.give_back_requests.append(request)

    def _request_room(self, pod: Pod) -> None:
        """Asks for room for a pod that is gated or unschedulable."""
        notebook, builder = self._notebook, self._builder
        can_wait = notebook.identity is None or OWNERS[notebook.identity.kind].CAN_WAIT_AT_GATE
        can_wait = can_wait or builder.now < pod.metadata.created + _HUB_GATE_TIMEOUT
        limits = builder.volumes.limits(pod.namespace, pod.spec, 1)
        requirements = self._capped(limits.narrow(builder.requirements.of(pod)), notebook.gpus(pod))
        where = pod.uid, pod.namespace, pod.metadata.created, notebook.resource
        preempts = self._may_preempt(notebook.gpus(pod)) if notebook.record.move else self._view.guaranteed
        builder.pending_notebooks.append(
            PendingNotebook(*where, requirements, can_wait, pod.name, gated(pod), preempts, pod.spec.priority)
        )
        builder.others.unbound[pod.uid] = pod

    def _reserve_room(self) -> None:
        """Counts the old pod as leaving, and reserves room for its replacement until that is bound."""
        notebook, builder = self._notebook, self._builder
        record, title = notebook.record, f"notebook {notebook.name}"
        overdue = record.move and record.move.due and builder.now > record.move.due
        arrived = False
        for pod in notebook.pods:
            if not pod.spec.node_name:
                builder.mark_counted(pod.uid)
                continue
            leaving = pod.uid == record.pod_uid and not overdue
            builder.count(pod, title, leaving=leaving)
            self._charge_cap(pod, Stay.LEAVING if leaving or pod.terminating else Stay.STAYING)
            arrived |= not (leaving or pod.terminating or pod.ended)
        if record.move and not arrived and (notebook.pod or not overdue):
            recorded = (
                builder.requirements.of_next(Pod.model_validate(record.move.pod))
                if record.move.pod
                else _NO_REQUIREMENTS
            )
            room = replace(recorded, requests=record.move.requests, quota_usage=record.move.charge)
            builder.pod_usages.append(PodUsage(notebook.namespace, title, room, record.move.node, Stay.ARRIVING))
            if record.move.node:
                unbound = notebook.pod if notebook.pod and not notebook.pod.spec.node_name else None
                builder.arrivals[notebook.key] = record.move.node, unbound
        if record.move and not arrived and not overdue:
            self._reserve_lent_gpus(record.move)

    def _reserve_lent_gpus(self, move: Move) -> None:
        """Keeps the borrower waiting until the lender's next pod exists without the lent GPUs.

        If the webhook misses that pod, it asks for the GPUs again and needs them to start. Where holds are in
        force, the borrower waits until that pod is bound: for a moment, kube-scheduler counts both a borrower and its
        hold, and would find no room for the lender.
        """
        notebook, record, pod = self._notebook, self._notebook.record, self._notebook.pod
        old_pod_holds_them = any(each.uid == record.pod_uid and not each.ended for each in notebook.pods)
        held = any(each.status.nominated_node_name == record.lent_on for each in self._builder.cache.holds)
        shrunk = pod is not None and notebook.gpus(pod) <= move.to_gpus and not held
        if move.requests and move.to_gpus < move.from_gpus and not (old_pod_holds_them or shrunk):
            gpus = PodRequirements({notebook.resource: move.from_gpus - move.to_gpus}, {})
            title = f"the last pod of notebook {notebook.name}"
            self._builder.pod_usages.append(PodUsage(notebook.namespace, title, gpus, record.lent_on, Stay.LEAVING))

    def _charge_cap(self, pod: Pod, stay: Stay) -> None:
        if not pod.ended:
            cap = self._capped(
                _NO_REQUIREMENTS, self._notebook.gpus(pod) + self._builder.others.own_devices.get(pod.uid, 0)
            )
            # A bound pod already counts against its namespace's total, like any other pod.
            if pod.spec.node_name:
                cap = replace(cap, quota_usage={**cap.quota_usage, TOTAL_GPUS: 0})
            self._builder.pod_usages.append(PodUsage(pod.namespace, f"notebook {pod.name}", cap, None, stay))

    def _capped(self, requirements: PodRequirements, gpus: int) -> PodRequirements:
        """Adds the GPUs to what counts against the caps of the quota, the user and the namespace."""
        notebook = self._notebook
        keys = [CAP_PREFIX + notebook.quota.name] if notebook.quota else []
        keys += [] if self._user_cap is None else [f"{USER_PREFIX}{notebook.user}"]
        held = {TOTAL_GPUS: gpus_in({notebook.resource: gpus})}
        return replace(requirements, quota_usage={**requirements.quota_usage, **dict.fromkeys(keys, gpus), **held})

    def _sized(self, requirements: PodRequirements, gpus: int) -> PodRequirements:
        return self._capped(requirements.with_gpus(self._notebook.resource, gpus), gpus)

    def _next_pod_requirements(self, pod: Pod) -> PodRequirements:
        """The requirements of the pod that would replace this one, including where its volumes can be mounted."""
        next_pod = self._view.next_pod or pod
        limits = self._builder.volumes.limits(pod.namespace, next_pod.spec, 1, replacing=pod.uid)
        return limits.narrow(self._builder.requirements.of_next(next_pod))
