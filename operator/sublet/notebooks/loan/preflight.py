"""Checks, before Sublet ends a notebook's pod, that the next one would be made, admitted and given its volumes.

The planner decides separately whether a node has room for it.
"""

import re
from collections import Counter
from dataclasses import dataclass

from sublet.api import names
from sublet.api.base import Json
from sublet.api.reasons import Reason
from sublet.cluster import references
from sublet.cluster.cache import Cache
from sublet.cluster.client import ApiError
from sublet.cluster.parsing import read
from sublet.cluster.pod import Pod
from sublet.notebooks.admission import webhook
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.model import Notebook, gated
from sublet.notebooks.owners import WouldNotReturn
from sublet.snapshot.nodes import node_of
from sublet.snapshot.requirements import amounts, requirements_of
from sublet.snapshot.requirements_cache import RequirementsCache
from sublet.snapshot.resource_quotas import counts
from sublet.snapshot.volumes import Volumes
from sublet.text import count

_OVER_QUOTA = re.compile(r'pods "[^"]*" is forbidden: exceeded quota: \S+, requested: (\S+), used: ')
_ABOUT_THE_POD = re.compile(r'^(pods|Pod) "[^"]*" is (forbidden|invalid): ')


@dataclass(frozen=True)
class _DryRun:
    """The outcome of a dry run that passed, or that only a ResourceQuota refused."""

    admitted: Json | None = None
    """The admitted pod. None if a quota refused it, which proves little: the quota still counts the pod being replaced.
    """
    requested: dict[str, int] | None = None
    """What the pod asks of that quota, for the resources that are short."""


class Preflight:
    """Each check raises WouldNotReturn if it fails, or ApiError if the API server gave no usable answer."""

    def __init__(self, deps: Dependencies, cache: Cache) -> None:
        self._deps, self._cache = deps, cache
        self.outages: Counter[str] = Counter()
        """How many moves a hung webhook has held up in each namespace. Each one voids the earlier checks there."""

    async def lending(self, notebook: Notebook, gpus: int, *, stop: bool) -> Pod | None:
        """Checks a restart with fewer GPUs. A loan must be able to end, so it also tries the pod that has them back.

        Returns the next pod as admission makes it, if a dry run could show that.
        """
        pod = notebook.pod
        assert pod
        template = await self._template(notebook, stop=stop)
        whole = await self._admit(notebook, template, notebook.entitled(pod), quotas=stop)
        if stop:
            return whole
        shrunk = await self._admit(notebook, template, gpus, quotas=True)
        self._check_node(shrunk or pod, pod.spec.node_name)
        return shrunk

    async def returning(self, notebook: Notebook, gpus: int, node: str | None = None) -> Pod | None:
        """Checks a restart with more GPUs, or on another node.

        Without `node`, the planner has yet to make room, so neither the node nor the ResourceQuotas are checked.
        """
        template = await self._template(notebook, stop=False)
        whole = await self._admit(notebook, template, gpus, quotas=node is not None)
        if node and (pod := whole or notebook.pod):
            self._check_node(pod, node)
        return whole

    async def _template(self, notebook: Notebook, *, stop: bool) -> Json | None:
        pod, owner = notebook.pod, (notebook.group or notebook).owner(self._deps)
        if pod:
            self._check_claims(pod, pod)
            if problem := await references.deleted_secret(self._deps.client, pod):
                raise WouldNotReturn(f"its next pod would not start, because {problem}")
        if pod and not notebook.is_replica:
            await owner.confirm(pod, stop=stop, restarting=self._restarting(notebook.namespace))
        return await owner.next_pod(pod, notebook.resource)

    def _restarting(self, namespace: str) -> set[str]:
        loans = (loan.status for loan in self._cache.loans if loan.namespace == namespace)
        return {record.pod_name for record in loans if record.step in ("Restarting", "Restoring")}

    async def _admit(self, notebook: Notebook, template: Json | None, gpus: int, *, quotas: bool) -> Pod | None:
        if template is None:
            return None
        client, namespace = self._deps.client, notebook.namespace
        outcome = await self._dry_run(notebook, template, gpus)
        admitted = _as_pod(outcome.admitted, template) if outcome.admitted else None
        if not (self._deps.releasing or (admitted and gated(admitted)) or await webhook.reaches(client, namespace)):
            message = "the API server does not call Sublet's webhook for this namespace; check its Service and firewall"
            raise WouldNotReturn(message, Reason.WEBHOOK_UNREACHABLE)
        if admitted:
            self._check_as_intended(notebook, admitted, gpus)
            self._check_claims(admitted, notebook.pod)
        elif quotas:
            self._check_quotas(notebook, outcome, gpus)
        needs = references.needed((outcome.admitted or template)["spec"])
        if problem := await references.missing(client, namespace, needs):
            raise WouldNotReturn(f"its next pod would not start, because {problem}")
        return admitted

    async def _dry_run(self, notebook: Notebook, template: Json, gpus: int) -> _DryRun:
        """The running pod may have the name that the next one will get, so the dry run uses a name of its own."""
        annotations = template["metadata"]["annotations"] | {names.TRIAL_ANNOTATION: f"{notebook.resource}={gpus}"}
        metadata = template["metadata"] | {"name": f"{notebook.name[:50].rstrip('.-')}-sublet-trial"}
        body = {"metadata": metadata | {"annotations": annotations}, "spec": template["spec"]}
        try:
            return _DryRun(await self._deps.client.create(Pod, notebook.namespace, body, dry_run=True))
        except ApiError as error:
            if error.transient or error.status == 409:
                raise
            # ResourceQuotas come last in admission, so everything else has accepted the pod.
            if over := _OVER_QUOTA.match(str(error)):
                requested = dict(each.split("=") for each in over[1].split(","))
                return _DryRun(requested=dict(amounts(requested)))
            refusal = _ABOUT_THE_POD.sub("", str(error))
            raise WouldNotReturn(
                f"its next pod, with {count(gpus, 'GPU')}, would be refused ({refusal}); change the notebook, or the"
                " rule that refuses it"
            ) from error

    def _check_as_intended(self, notebook: Notebook, admitted: Pod, gpus: int) -> None:
        _check_size(notebook.gpus(admitted), gpus)
        if not (self._deps.releasing or admitted.spec.node_name or gated(admitted)):
            raise WouldNotReturn("admission would remove Sublet's scheduling gate; exempt notebooks from that webhook")
        for gate in admitted.spec.scheduling_gates:
            if gate.name != names.SCHEDULING_GATE:
                raise WouldNotReturn(f"its next pod would wait at the scheduling gate {gate.name}; exempt it from that")
        if notebook.pod and (lost := set(notebook.pod.spec.claims) - set(admitted.spec.claims)):
            raise WouldNotReturn(f"its next pod would not mount the claim {min(lost)}; add that to its template")

    def _check_claims(self, pod: Pod, replaced: Pod | None) -> None:
        uid = replaced.uid if replaced else None
        for name in pod.spec.claims:
            claim = self._cache.claims.get(pod.namespace, name)
            if claim and claim.metadata.deletion_timestamp:
                raise WouldNotReturn(
                    f"the PersistentVolumeClaim {name} is being deleted, and goes as soon as this pod ends; copy its"
                    " data to a new claim"
                )
            if claim and {owner.uid for owner in claim.metadata.owner_references} == {uid}:
                raise WouldNotReturn(
                    f"the PersistentVolumeClaim {name} would be deleted with its pod; remove its owner"
                )
        if problem := Volumes(self._cache).limits(pod.namespace, pod.spec, 1, replacing=uid).problem:
            raise WouldNotReturn(f"its next pod would not start, because {problem}")

    def _check_quotas(self, notebook: Notebook, outcome: _DryRun, gpus: int) -> None:
        """Checks the ResourceQuotas as the API server will once the running pod has gone."""
        pod, requested = notebook.pod, outcome.requested or {}
        assert pod
        _check_size(requested.get(f"requests.{notebook.resource}", gpus), gpus)
        requirements = requirements_of(pod.spec)
        needs = {**requirements.with_gpus(notebook.resource, gpus).quota_usage, **requested}
        for quota in self._cache.resource_quotas_in[pod.namespace]:
            if counts(quota, pod.spec):
                used = amounts(quota.status.used)
                for key, hard in amounts(quota.spec.hard).items():
                    if needs.get(key) and used[key] - requirements.quota_usage.get(key, 0) + needs[key] > hard:
                        raise WouldNotReturn(
                            f"its next pod would exceed {key} in the ResourceQuota {quota.name}; raise that quota"
                        )

    def _check_node(self, pod: Pod, name: str | None) -> None:
        node = self._cache.nodes.get("", name or "")
        barred = RequirementsCache().of_next(pod).barred_from(node_of(node)) if node else "no longer exists"
        if barred:
            raise WouldNotReturn(f"its next pod could not run on {name}, which {barred}; open that node to it")


def _check_size(admitted: int, intended: int) -> None:
    if admitted != intended:
        raise WouldNotReturn(
            f"admission would give its next pod {count(admitted, 'GPU')} in place of {intended}; exempt notebooks from"
            " the LimitRange, policy or webhook that sets them"
        )


def _as_pod(admitted: Json, template: Json) -> Pod:
    """Parses the admitted pod. Its only annotation is the one that names the template's node pin, if there is one."""
    pin = {key: value for key, value in template["metadata"]["annotations"].items() if key == names.PINNED_ANNOTATION}
    pod = read(Pod, admitted)
    return pod.replace(metadata=pod.metadata.replace(annotations=pin))
