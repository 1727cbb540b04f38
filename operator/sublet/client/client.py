"""`Client`, the entry point of the Python SDK."""

import difflib
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any, Unpack

from sublet import clock
from sublet.api import GpuCluster, GpuTrainingJob, GpuUsage
from sublet.api.cluster import NAME as CLUSTER_NAME
from sublet.api.cluster import ClusterStatus
from sublet.client import _current_notebook, files
from sublet.client._deletion import delete_jobs
from sublet.client._kube.connection import Context, find_context
from sublet.client._kube.http import Api, path_of
from sublet.client._submit import creation
from sublet.client._submit.manifest import File, Options, Request, build
from sublet.client.errors import ApiError, BadInput, NotFound
from sublet.client.files import FileInfo, Place, Progress
from sublet.client.job import Job
from sublet.client.notebook import Notebook, list_notebooks
from sublet.client.usage import UsageRow, add_up
from sublet.client.volumes import Volume, create_volume, delete_volume, list_volumes
from sublet.text import some

_log = logging.getLogger("sublet")


class Client:
    """Connects on first use, with the caller's kubeconfig as kubectl would, or in a pod with its service account."""

    def __init__(
        self, namespace: str | None = None, *, context: str | None = None, kubeconfig: File | None = None
    ) -> None:
        self._kubeconfig = os.path.abspath(os.path.expanduser(kubeconfig)) if kubeconfig else None
        self._context, self._namespace = context, namespace

    def __getstate__(self) -> dict[str, Any]:
        return {"_kubeconfig": self._kubeconfig, "_context": self._context, "_namespace": self._namespace}

    @cached_property
    def _resolved_context(self) -> Context:
        context = find_context(self._kubeconfig, self._context)
        # Remember the context, so that a pickled copy does not follow `kubectl config use-context` to another cluster.
        self._context = context.name
        return context

    @cached_property
    def api(self) -> Api:
        return Api(self._resolved_context)

    @property
    def namespace(self) -> str:
        return self._namespace or self._resolved_context.namespace

    @property
    def context(self) -> str | None:
        return self._resolved_context.name

    def in_namespace(self, namespace: str) -> "Client":
        return (
            self
            if namespace == self.namespace
            else Client(namespace, context=self._context, kubeconfig=self._kubeconfig)
        )

    def submit(self, source: File | None = None, *, lend: bool = False, **options: Unpack[Options]) -> Job:
        """Starts a job from a local script or folder, a bundled `workload`, or an `image`.

        With `lend`, the notebook that calls this lends its GPUs as soon as the cell ends. The notebook then restarts
        with its variables, including the returned handle.
        """
        return self.create(_announced(build(source, **options)), lend=lend)[0]

    def sweep(
        self,
        source: File | None,
        parameters: Mapping[str, Sequence[object]],
        *,
        parallel: int | None = None,
        lend: bool = False,
        **options: Unpack[Options],
    ) -> list[Job]:
        """Submits a job for each combination of the parameters' values. At most `parallel` of them run at once."""
        return self.create(_announced(build(source, **options).swept(parameters, parallel)), lend=lend)

    def create(self, request: Request, *, lend: bool = False, progress: Progress | None = None) -> list[Job]:
        mailbox = _current_notebook.mailbox() if lend else None
        with ExitStack() as undo:
            created = creation.create(self, request, progress, undo)
            if mailbox:
                _current_notebook.lend(mailbox)
            undo.pop_all()
        return [Job(self, manifest, lending=lend, files=request.files) for manifest in created]

    def delete(self, jobs: Iterable[Job]) -> None:
        """Deletes jobs, with their pods, code, logs and files. Their checkpoints stay."""
        delete_jobs(self, list(jobs))

    def cluster(self) -> ClusterStatus | None:
        """Returns the sizes and types of the nodes and their free GPUs, or None if that cannot be read."""
        try:
            return GpuCluster.model_validate(self.api.get(path_of(GpuCluster, None, CLUSTER_NAME))).status
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            return None

    def volumes(self) -> list[Volume]:
        return list_volumes(self)

    def create_volume(
        self, name: str, size: str, *, shared: bool | None = None, storage_class: str | None = None
    ) -> Volume:
        """Makes a claim. By default it is `shared` between nodes if the default StorageClass is known to allow that."""
        return create_volume(self, name, size, shared, storage_class)

    def delete_volume(self, name: str) -> None:
        delete_volume(self, name)

    def copy(self, source: File, target: File, *, progress: Progress | None = None) -> str:
        """Copies a file or a folder, and returns where it is. Each side is local, CLAIM:/PATH or job/JOB:PATH."""
        return files.copy(self, source, target, progress)

    def ls(self, place: str, *, recursive: bool = False) -> list[FileInfo]:
        if not (found := Place.parse(self, place if ":" in place else f"{place}:")):
            raise BadInput(f"{place!r} is not CLAIM:/PATH or job/JOB:PATH")
        return files.list_files(self, found, recursive=recursive)

    def job(self, name: str) -> Job:
        if not name:
            raise BadInput("a job's name cannot be empty")
        try:
            return Job(self, self.api.get(path_of(GpuTrainingJob, self.namespace, name)))
        except NotFound:
            raise self._missing("job", name, [job.name for job in self.jobs()]) from None

    def jobs(self, *, all_namespaces: bool = False, selector: str = "") -> list[Job]:
        """Lists jobs, oldest first."""
        where = path_of(GpuTrainingJob, None if all_namespaces else self.namespace)
        try:
            found = [Job(self, manifest) for manifest in self.api.items(where, {"labelSelector": selector})]
        except ApiError as error:
            raise (BadInput(f"selector: {error}") if error.status == 400 else error) from None
        return sorted(found, key=lambda job: (job.manifest["metadata"]["creationTimestamp"], job.name))

    def notebook(self, name: str) -> Notebook:
        """Finds a notebook by the name of its pod, or by its owner or JupyterHub user if that has only one notebook."""
        every = self.notebooks()
        found = (
            [each for each in every if each.name == name]
            # A JupyterHub user's name means their default server, even if they also have named servers.
            or [each for each in every if each.name == f"jupyter-{name}"]
            or [each for each in every if each.status.owner_name == name]
        )
        if len(found) > 1:
            raise BadInput(f"{name} has several notebooks; choose from {some([each.name for each in found], 8, ', ')}")
        if not found:
            raise self._missing("notebook that a quota manages", name, [each.name for each in every])
        return found[0]

    def notebooks(self, *, all_namespaces: bool = False) -> list[Notebook]:
        return list(list_notebooks(self, None if all_namespaces else self.namespace))

    def usage(self, *, all_namespaces: bool = False, month: str | None = None) -> list[UsageRow]:
        """Returns GPU-hours by namespace and user, for all time or for one month such as "2030-01"."""
        if month is not None and not re.fullmatch(r"\d{4}-(0[1-9]|1[0-2])", month):
            raise BadInput(f"month: {month!r} is not a month such as 2030-01")
        pages = list(self.api.items(path_of(GpuUsage, None if all_namespaces else self.namespace)))
        return add_up(map(GpuUsage.model_validate, pages), clock.now(), month)

    def _missing(self, what: str, name: str, others: list[str]) -> NotFound:
        close = [each for each in others if name in each] or difflib.get_close_matches(name, others)
        hint = f"; did you mean {some(close, 3, ' or ')}?" if close else ""
        return NotFound(f"there is no {what} called {name!r} in the namespace {self.namespace}{hint}", 404)


def _announced(request: Request) -> Request:
    if request.shipment:
        _log.info("shipping %s", ", ".join(request.files))
        for warning in request.shipment.warnings:
            _log.warning("%s", warning)
    return request
