"""Finds the notebooks by joining the pods that a NotebookGpuQuota selects with their GpuLoans."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from sublet.api import GpuLoan, NotebookGpuQuota
from sublet.cluster.cache import Cache
from sublet.cluster.pod import Pod
from sublet.notebooks.activity.endpoint import requested_by
from sublet.notebooks.model import Notebook, ceiling_for
from sublet.notebooks.owners import OWNERS, Identity, identify

Quotas = Sequence[NotebookGpuQuota]


def quotas_by_namespace(cache: Cache) -> dict[str, list[NotebookGpuQuota]]:
    """Each list is oldest first, because a notebook that several quotas select belongs to the oldest."""
    quotas = defaultdict(list)
    for quota in sorted(cache.notebook_quotas, key=lambda quota: (quota.metadata.created, quota.name)):
        quotas[quota.namespace].append(quota)
    return quotas


def quota_for(pod: Pod, quotas: Quotas) -> NotebookGpuQuota | None:
    """Returns the first quota that selects the pod and whose GPU resource it asks for. A job's worker has none.

    A pod with ResourceClaims may have GPUs of any kind, so it falls back to the first quota that selects it.
    """
    if pod.job_uid:
        return None
    selecting = [quota for quota in quotas if quota.spec.selects(pod.metadata.labels)]
    fallback = selecting[0] if selecting and pod.spec.resource_claims else None
    return next((quota for quota in selecting if requested_by(pod, quota.spec.gpu_resource)), fallback)


def covers(loan: GpuLoan, pod: Pod) -> bool:
    """Whether the loan applies to a pod that has its identity. An untrusted identity needs the same pod name too."""
    return not OWNERS[loan.spec.owner_kind].UNTRUSTED_IDENTITY or loan.status.pod_name in ("", pod.name)


def notebook_of(cache: Cache, pod: Pod) -> Notebook | None:
    """Returns the notebook that the pod belongs to, if it is one with an owner."""
    identity = identify(pod)
    if identity is None:
        return None
    loan = cache.loans.get(pod.namespace, identity.loan_name)
    quotas = quotas_by_namespace(cache)[pod.namespace]
    if loan is None and quota_for(pod, quotas) is None:
        return None
    pods = [each for each in cache.pods_in(pod.namespace, workers=False) if identify(each) == identity]
    found = _of_one_owner(pod.namespace, identity, sorted(pods, key=lambda each: each.metadata.created), quotas, loan)
    return next((each for each in found if any(own.uid == pod.uid for own in each.pods)), None)


def find_notebooks(cache: Cache, own_devices: Mapping[str, int] = {}) -> list[Notebook]:
    """`own_devices` has the GPUs that pods hold through claims of their own, by uid."""
    quotas = quotas_by_namespace(cache)
    loans = {(loan.namespace, Identity.of(loan.spec)): loan for loan in cache.loans if loan.spec.owner_kind in OWNERS}
    watched = {*quotas, *(namespace for namespace, _ in loans)}

    found: list[Notebook] = []
    groups: dict[tuple[str, Identity], list[Pod]] = {key: [] for key in loans}
    candidates = (pod for namespace in sorted(watched) for pod in cache.pods_in(namespace, workers=False))
    for pod in sorted(candidates, key=lambda pod: pod.metadata.created):
        if identity := identify(pod):
            groups.setdefault((pod.namespace, identity), []).append(pod)
        elif not pod.ended and (quota := quota_for(pod, quotas[pod.namespace])):
            found.append(Notebook(pod.namespace, quota.spec.gpu_resource, None, (pod,), quota))
    for (namespace, identity), pods in groups.items():
        found += _of_one_owner(namespace, identity, pods, quotas[namespace], loans.get((namespace, identity)))
    policy, notebooks = cache.policy, []
    for each in found:
        devices = sum(own_devices.get(pod.uid, 0) for pod in each.pods)
        if devices or each.loan or not each.pods or each.requested(each.pods[-1]):
            ceiling = ceiling_for(policy.of(each.namespace), each.user)
            notebooks.append(replace(each, ceiling=ceiling, autoscaled=policy.autoscaling.enabled, own_devices=devices))
    return notebooks


def _of_one_owner(
    namespace: str, identity: Identity, pods: list[Pod], quotas: Quotas, loan: GpuLoan | None
) -> Iterator[Notebook]:
    """Yields the notebooks of the pods that share an identity.

    Any pod can claim an untrusted identity, so each such pod is a notebook of its own, and at most one has the loan.
    Only the real one will pass a probe.
    """
    if OWNERS[identity.kind].UNTRUSTED_IDENTITY:
        claimants, pods = pods, [pod for pod in pods if loan and covers(loan, pod)][:1]
        for pod in claimants:
            if pod not in pods:
                yield from _of_one_identity(namespace, identity, [pod], quotas, None)
    yield from _of_one_identity(namespace, identity, pods, quotas, loan)


def _of_one_identity(
    namespace: str, identity: Identity, pods: list[Pod], quotas: Quotas, loan: GpuLoan | None
) -> Iterator[Notebook]:
    """Yields one notebook. For a Deployment with several replicas, it yields one for each and one for the group."""
    if pods:
        quota = quota_for(pods[-1], quotas)
    else:  # The notebook is between two pods, or stopped.
        quota = next((quota for quota in quotas if loan and quota.name == loan.status.quota), None)
    resource = loan.spec.gpu_resource if loan else quota.spec.gpu_resource if quota else None
    if resource is None:
        return
    live = [pod for pod in pods if not pod.terminating and not pod.ended]
    if len(live) < 2 or (loan and loan.status.move):
        yield Notebook(namespace, resource, identity, tuple(pods), quota, loan)
        return
    group = Notebook(namespace, resource, identity, (), quota, loan, replicas=tuple(live))
    for pod in pods:
        if not pod.ended:
            yield Notebook(namespace, resource, None, (pod,), quota, group=group)
    yield group
