"""A handle on a notebook that a NotebookGpuQuota manages."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from sublet import clock
from sublet.api import GpuLoan, NotebookGpuQuota, names
from sublet.api.base import parse_duration
from sublet.api.quota import NotebookStatus
from sublet.client._kube.http import Api, path, path_of
from sublet.client.errors import BadInput, Forbidden, NotFound, SubletError

if TYPE_CHECKING:
    from sublet.client.client import Client

_OWNER_PATHS = {
    "Deployment": ("apps/v1", "deployments"),
    "StatefulSet": ("apps/v1", "statefulsets"),
    "Notebook": ("kubeflow.org/v1", "notebooks"),
    "Workspace": ("kubeflow.org/v1beta1", "workspaces"),
}


@dataclass(frozen=True)
class Notebook:
    """A notebook as it was when it was listed. The operator responds to each request within one probe interval."""

    status: NotebookStatus
    quota: NotebookGpuQuota = field(repr=False)
    loan: GpuLoan | None = field(repr=False)
    _client: "Client" = field(repr=False)

    @property
    def _api(self) -> Api:
        return self._client.api

    @property
    def name(self) -> str:
        """The name of the notebook's pod."""
        return self.status.name

    @property
    def namespace(self) -> str:
        return self.quota.namespace

    def claim(self) -> bool:
        """Asks for the notebook's GPUs back, and cancels any `lend`. Returns False if no GPUs are missing."""
        wanted = self.status.gpus_missing(self.quota.spec) > 0 or self.status.phase in ("Saving", "Restoring")
        if self.status.phase != "Stopped":
            self._annotate_pod({names.CLAIM_ANNOTATION: _now() if wanted else None, names.LEND_ANNOTATION: None})
        elif self.loan and self.loan.spec.owner_kind in _OWNER_PATHS:
            owner = path(*_OWNER_PATHS[self.loan.spec.owner_kind], self.namespace, self.loan.spec.owner_name)
            self._api.merge(owner, {"metadata": {"annotations": {names.CLAIM_ANNOTATION: _now()}}})
        else:
            raise SubletError(f"notebook {self.name} is stopped; start it in JupyterHub, and it gets its variables")
        return wanted

    def lend(self) -> None:
        """Lends the notebook's GPUs once no cell is running. The notebook restarts with its variables."""
        if self.status.gpus_held <= (least := self.quota.spec.min_gpus_per_notebook):
            cause = f"its quota has minGpusPerNotebook: {least}" if self.status.gpus_held else "it holds none"
            raise SubletError(f"notebook {self.name} has no GPUs to lend: {cause}")
        self._annotate_pod({names.LEND_ANNOTATION: _now(), names.CLAIM_ANNOTATION: None})

    def keep(self, duration: timedelta) -> datetime:
        """Stops the notebook from lending for `duration`. A duration of zero lets it lend again.

        Returns the time at which that ends, by the API server's clock.
        """
        limit = self.quota.spec.max_keep
        if duration > parse_duration(limit):
            raise BadInput(f"the quota {self.quota.name} lets a notebook keep its GPUs for at most {limit} a day")
        until = (clock.now() + max(duration, timedelta(0))).replace(microsecond=0)
        request = {names.KEEP_ANNOTATION: f"{until:%Y-%m-%dT%H:%M:%SZ}" if duration > timedelta(0) else None}
        self._annotate_pod(request | {names.LEND_ANNOTATION: None})
        with suppress(Forbidden, NotFound):
            # An annotation on the owner outlives the pod, which is replaced when its GPUs are claimed.
            if owner := self._sole_owner():
                self._api.merge(owner, {"metadata": {"annotations": request}})
        return until

    def annotations(self) -> dict[str, str]:
        """Returns the annotations of the notebook's pod, if it has a pod and the caller may read it."""
        with suppress(Forbidden, NotFound):
            return dict(self._api.get(path("v1", "pods", self.namespace, self.name))["metadata"].get("annotations", {}))
        return {}

    def _annotate_pod(self, annotations: Mapping[str, str | None]) -> None:
        try:
            self._api.merge(path("v1", "pods", self.namespace, self.name), {"metadata": {"annotations": annotations}})
        except NotFound:
            raise NotFound(f"notebook {self.name} has no pod now: it {self.status.message}", 404) from None

    def _sole_owner(self) -> str | None:
        """Returns the API path of the object that recreates the notebook's pod, if it has only one replica."""
        kind, name = self.status.owner_kind, self.status.owner_name
        if kind not in _OWNER_PATHS or not name:
            return None
        found = path(*_OWNER_PATHS[kind], self.namespace, name)
        return found if self._api.get(found)["spec"].get("replicas", 1) == 1 else None


def list_notebooks(client: "Client", namespace: str | None) -> Iterator[Notebook]:
    api = client.api
    quotas = [NotebookGpuQuota.model_validate(raw) for raw in api.items(path_of(NotebookGpuQuota, namespace))]
    loans = [GpuLoan.model_validate(raw) for raw in api.items(path_of(GpuLoan, namespace))] if quotas else []
    for quota, row, loan in with_loans(quotas, loans):
        yield Notebook(row, quota, loan, client)


def with_loans(
    quotas: Iterable[NotebookGpuQuota], loans: Iterable[GpuLoan]
) -> Iterator[tuple[NotebookGpuQuota, NotebookStatus, GpuLoan | None]]:
    """Yields each notebook that a quota lists in its status, with that quota and the notebook's loan, if it has one."""
    by_pod = {(loan.namespace, loan.status.pod_name): loan for loan in loans}
    for quota in sorted(quotas, key=lambda quota: (quota.namespace, quota.name)):
        yield from ((quota, row, by_pod.get((quota.namespace, row.name))) for row in quota.status.notebooks)


def _now() -> str:
    """Returns a new annotation value. The operator acts only once on each value that it finds on an owner."""
    return clock.now().isoformat()
