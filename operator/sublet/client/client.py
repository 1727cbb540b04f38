"""`Client`, the entry point of the Python SDK."""

import difflib
import logging
import os
import re
from contextlib import suppress
from functools import cached_property
from typing import Any, Unpack

from sublet import clock
from sublet.api import GpuTrainingJob, GpuUsage, names
from sublet.api.base import Json
from sublet.client import _current_notebook
from sublet.client._kube.connection import Context, find_context
from sublet.client._kube.http import Api, path, path_of
from sublet.client._submit import secret_env
from sublet.client._submit.manifest import File, Options, Request, build
from sublet.client.errors import ApiError, BadInput, Forbidden, NotFound, SubletError
from sublet.client.job import Job
from sublet.client.notebook import Notebook, list_notebooks
from sublet.client.usage import UsageRow, add_up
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

    def submit(self, source: File | None = None, *, lend: bool = False, **options: Unpack[Options]) -> Job:
        """Starts a job from a local script or folder, a bundled `workload`, or an `image`.

        With `lend`, the notebook that calls this lends its GPUs as soon as the cell ends. The notebook then restarts
        with its variables, including the returned handle.
        """
        request = build(source, **options)
        if request.shipment:
            _log.info("shipping %s", ", ".join(request.files))
            for warning in request.shipment.warnings:
                _log.warning("%s", warning)
        return self.create(request, lend=lend)

    def create(self, request: Request, *, lend: bool = False) -> Job:
        """Creates the job, its code ConfigMap and its Secret. If any step fails, none of them is left behind."""
        mailbox = _current_notebook.mailbox() if lend else None
        self._check_references(request.job["spec"])
        job, secret = secret_env.attach(request.job, request.secret_env, self.namespace)
        if request.code:
            self.api.create(path("v1", "configmaps", self.namespace), request.code, dry_run=True)
        if secret:
            secret_env.wait_until_creatable(self.api, self.namespace, secret, job["metadata"]["name"])
        metadata = job["metadata"] | {"annotations": self._user_annotation()}
        try:
            manifest = self.api.create(path_of(GpuTrainingJob, self.namespace), job | {"metadata": metadata})
        except ApiError as error:
            if error.status in (400, 413, 422):
                raise BadInput(str(error)) from None
            if error.status == 409:
                raise ApiError(f"job {metadata['name']} already exists; cancel it, or use another name", 409) from None
            raise
        try:
            # The ConfigMap and the Secret are created after the job, so that they always have an owner and are garbage-
            # collected with it.
            owners = {"ownerReferences": [GpuTrainingJob.model_validate(manifest).reference().dump()]}
            for plural, part in (("configmaps", request.code), ("secrets", secret)):
                if part:
                    with secret_env.redacting(secret):
                        owned = part | {"metadata": part["metadata"] | owners}
                        self.api.create(path("v1", plural, self.namespace), owned)
            if mailbox:
                _current_notebook.lend(mailbox)
        except BaseException:
            with suppress(SubletError):
                Job(self, manifest).cancel()
            raise
        return Job(self, manifest, lending=lend, files=request.files)

    def job(self, name: str) -> Job:
        if not name:
            raise BadInput("a job's name cannot be empty")
        try:
            return Job(self, self.api.get(path_of(GpuTrainingJob, self.namespace, name)))
        except NotFound:
            raise self._missing("job", name, [job.name for job in self.jobs()]) from None

    def jobs(self, *, all_namespaces: bool = False, selector: str = "") -> list[Job]:
        where = path_of(GpuTrainingJob, None if all_namespaces else self.namespace)
        return [Job(self, manifest) for manifest in self.api.items(where, {"labelSelector": selector})]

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
        return list(list_notebooks(self.api, None if all_namespaces else self.namespace))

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

    def _check_references(self, spec: Json) -> None:
        """Raises BadInput if the job refers to a Secret or PersistentVolumeClaim that does not exist.

        With a mistyped Secret, the job would hold its GPUs until its start timed out. With a mistyped claim, it would
        stay queued.
        """
        pod = (spec.get("template") or {}).get("spec", {})
        sources = [*pod.get("volumes", ()), *(s for each in pod.get("containers", ()) for s in each.get("envFrom", ()))]
        sources.append({"persistentVolumeClaim": spec.get("checkpoint")})
        for source in sources:
            for field, key, plural, noun in (
                ("persistentVolumeClaim", "claimName", "persistentvolumeclaims", "claim"),
                ("secret", "secretName", "secrets", "Secret"),
                ("secretRef", "name", "secrets", "Secret"),
            ):
                if (reference := source.get(field)) and key in reference and not reference.get("optional"):
                    try:
                        with suppress(Forbidden):
                            self.api.get(path("v1", plural, self.namespace, reference[key]))
                    except NotFound:
                        raise BadInput(
                            f"there is no {noun} {reference[key]!r} in the namespace {self.namespace}"
                        ) from None

    def _user_annotation(self) -> dict[str, str]:
        """Returns the annotation that says for which user the job's GPU-hours are counted."""
        user = os.environ.get("JUPYTERHUB_USER") if self.context is None else None
        if not user:
            with suppress(ApiError):
                review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
                answer = self.api.create(path(review["apiVersion"], "selfsubjectreviews"), review)
                user = answer["status"]["userInfo"].get("username")
        return {names.USER_ANNOTATION: user} if user else {}
