"""Creates the jobs of a request, with their code and their Secret. If any step fails, none of them is left behind."""

import copy
import io
import json
import logging
import os
import secrets
import shutil
from contextlib import ExitStack, suppress
from typing import IO, TYPE_CHECKING, Any

from sublet.api import GpuTrainingJob, names
from sublet.api.base import Json
from sublet.api.cycles import find_cycle
from sublet.client import volumes
from sublet.client._helper_pod import HelperPod
from sublet.client._kube.http import path, path_of
from sublet.client._submit import pod_template, secret_env, sweep
from sublet.client._submit.manifest import Request
from sublet.client.errors import ApiError, BadInput, Forbidden, NotFound, SubletError
from sublet.client.files import Counted, Progress

if TYPE_CHECKING:
    from sublet.client.client import Client

_log = logging.getLogger("sublet")


def create(client: "Client", request: Request, progress: Progress | None, undo: ExitStack) -> list[Json]:
    """Returns the jobs as they were created. Unwinding `undo` deletes them."""
    api, namespace, job = client.api, client.namespace, copy.deepcopy(request.job)
    _check_references(client, job["spec"])
    if request.gpu_type:
        job["spec"]["template"] = pod_template.with_gpu_type(
            job["spec"].get("template"), request.gpu_type, client.cluster()
        )
    if job["spec"].get("after"):
        _resolve_after(client, job)
    job["metadata"]["annotations"] = job["metadata"].get("annotations", {}) | _user_annotation(client)
    _choose_output(client, request, job)
    job, secret = secret_env.attach(job, request.secret_env, namespace)
    jobs = sweep.expand(job, request.combinations)
    if request.code:
        api.create(path("v1", "configmaps", namespace), request.code, dry_run=True)
    if secret:
        secret_env.wait_until_creatable(api, namespace, secret, jobs[0]["metadata"]["name"])
    if "sha256" in job["spec"].get("code", ()) and (request.shipment or request.code_folder):
        _create_job(client, jobs[0], dry_run=True)
        _share_code(client, request, jobs, progress, undo)
    created = []
    for each in jobs:
        created.append(manifest := _create_job(client, each))
        undo.callback(_delete_quietly, client, manifest)
    # The ConfigMap and the Secret come after the jobs, so that they always have owners. They go with the last of those.
    references = [GpuTrainingJob.model_validate(each).reference().dump() for each in created]
    owners = [
        {key: value for key, value in each.items() if key != "controller" or len(jobs) == 1} for each in references
    ]
    for plural, part in (("configmaps", request.code), ("secrets", secret)):
        if part:
            with secret_env.redacting(secret):
                api.create(
                    path("v1", plural, namespace), part | {"metadata": part["metadata"] | {"ownerReferences": owners}}
                )
    return created


def _create_job(client: "Client", job: Json, *, dry_run: bool = False) -> Json:
    try:
        return client.api.create(path_of(GpuTrainingJob, client.namespace), job, dry_run=dry_run)
    except ApiError as error:
        if error.status in (400, 413, 422):
            raise BadInput(str(error)) from None
        if error.status == 409:
            raise ApiError(
                f"job {job['metadata']['name']} already exists; delete it, or use another name", 409
            ) from None
        raise


def _delete_quietly(client: "Client", job: Json) -> None:
    with suppress(SubletError):
        client.api.delete(path_of(GpuTrainingJob, client.namespace, job["metadata"]["name"]), job["metadata"]["uid"])


def _choose_output(client: "Client", request: Request, job: Json) -> None:
    spec = job["spec"]
    if request.keep_by_default and "output" not in spec:
        watchable = spec.get("command") or spec.get("workload")
        if problem := volumes.ensure_output_claim(client) if watchable else "it runs its image's own entrypoint":
            if "sha256" not in spec.get("code", ()):
                _log.warning(
                    "the job's files will not be kept, and its logs last only as long as its pods: %s", problem
                )
                return
            raise BadInput(f"code of more than 1 MB travels through a claim, but {problem}. Name one with --keep CLAIM")
        spec["output"] = {"claimName": volumes.OUTPUT_CLAIM}
    if "output" in spec and request.may_reuse_name:
        # A job that was deleted with kubectl has left its folder behind, and its files must not pass for this job's.
        spec["output"].setdefault("subPath", f"{job['metadata']['name']}-{secrets.token_hex(3)}")


def _share_code(
    client: "Client", request: Request, jobs: list[Json], progress: Progress | None, undo: ExitStack
) -> None:
    """Uploads the code once, before the jobs exist, and links it into each job's folder."""
    spec, archive = jobs[0]["spec"], request.shipment.archive if request.shipment else b""
    folders, digest = [GpuTrainingJob.model_validate(job).output_folder for job in jobs], spec["code"]["sha256"]

    def feed(stream: IO[bytes]) -> None:
        stream.write(json.dumps(folders).encode() + b"\n")
        counted: Any = Counted(stream, progress, len(archive))
        shutil.copyfileobj(io.BytesIO(archive), counted, 2**18)

    def forget() -> None:
        unused = json.dumps([(folder, "none", digest) for folder in folders]).encode() + b"\n"
        with suppress(SubletError), HelperPod(client, client.namespace, spec["output"]["claimName"]) as helper:
            helper.run("forget", lambda stream: stream.write(unused), path=".")

    with HelperPod(client, client.namespace, spec["output"]["claimName"]) as helper:
        helper.run("share-code", feed, path=request.code_folder or folders[0], digest=digest, size=len(archive) or None)
    undo.callback(forget)


def _resolve_after(client: "Client", job: Json) -> None:
    """Replaces each sweep with its jobs, and refuses a name that does not exist or that closes a cycle."""
    known, name = {each.name: each for each in client.jobs()}, job["metadata"]["name"]
    after: list[str] = []
    for wanted in job["spec"]["after"]:
        members = [each.name for each in known.values() if each.labels.get(names.SWEEP_LABEL) == wanted]
        after += [wanted] if wanted in (name, *known) else members or [client.job(wanted).name]
    job["spec"]["after"] = list(dict.fromkeys(after))
    graph = {each.name: each.manifest["spec"].get("after", ()) for each in known.values() if not each.ended}
    if name in (cycle := find_cycle(graph | {name: after})):
        raise BadInput(f"after: that would be a cycle: {' after '.join(cycle)}")


def _check_references(client: "Client", spec: Json) -> None:
    """Raises BadInput if the job refers to a Secret or PersistentVolumeClaim that does not exist.

    With a mistyped Secret, the job would hold its GPUs until its start timed out. With a mistyped claim, it would stay
    queued.
    """
    pod = (spec.get("template") or {}).get("spec", {})
    sources = [*pod.get("volumes", ()), *(s for each in pod.get("containers", ()) for s in each.get("envFrom", ()))]
    wanted = [("persistentvolumeclaims", "claim", name) for name in volumes.claims_of(spec)]
    for source in sources:
        for field, key in (("secret", "secretName"), ("secretRef", "name")):
            if (reference := source.get(field)) and key in reference and not reference.get("optional"):
                wanted.append(("secrets", "Secret", reference[key]))
    for plural, noun, name in wanted:
        try:
            with suppress(Forbidden):
                client.api.get(path("v1", plural, client.namespace, name))
        except NotFound:
            raise BadInput(f"there is no {noun} {name!r} in the namespace {client.namespace}") from None


def _user_annotation(client: "Client") -> dict[str, str]:
    """Returns the annotation that says for which user the job's GPU-hours are counted."""
    user = os.environ.get("JUPYTERHUB_USER") if client.context is None else None
    if not user:
        with suppress(ApiError):
            review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
            answer = client.api.create(path(review["apiVersion"], "selfsubjectreviews"), review)
            user = answer["status"]["userInfo"].get("username")
    return {names.USER_ANNOTATION: user} if user else {}
