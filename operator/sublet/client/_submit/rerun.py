"""Builds the request that runs an earlier job again."""

import base64
import copy
import dataclasses
import re
from typing import TYPE_CHECKING

from sublet.api import GpuTrainingJob, names
from sublet.api.base import Json
from sublet.client._kube.http import path
from sublet.client._submit.manifest import File, Options, Request, build, code_config_map, generated_name
from sublet.client.errors import BadInput, NotFound

if TYPE_CHECKING:
    from sublet.client.client import Client


def rerun_request(client: "Client", manifest: Json, code: File | None, resume: bool, options: Options) -> Request:
    """The new job gets its own copy of the code and of the secret variables, so the earlier one can be deleted."""
    old, spec = GpuTrainingJob.model_validate(manifest), copy.deepcopy(manifest["spec"])
    for field in ("cancel", "suspend", "output", "after"):
        spec.pop(field, None)
    if unmet := [name for name in old.spec.after or () if old.status.awaited.get(name) != "Succeeded"]:
        spec["after"] = unmet
    if resume:
        if not (used := old.status.checkpoint):
            raise BadInput(f"resume: job {old.name} has no checkpoint folder; a job gets one with --checkpoint CLAIM")
        spec["checkpoint"] = used.dump()
    elif "checkpoint" in spec:
        spec["checkpoint"].pop("subPath", None)
    replaced = {*(options.get("env") or ()), *(options.get("secret_env") or ())}
    hidden = {key: value for key, value in _own_secrets(client, old).items() if key not in replaced}
    spec["env"] = [each for each in spec.get("env", ()) if each["name"] not in {*hidden, *replaced}]
    defaults: Options = {
        "name": generated_name(re.sub(r"-[0-9a-f]{5}(?=(-\d+)?$)", "", old.name)),
        "keep": old.spec.output.claim_name if old.spec.output else True,
    }
    # With other arguments it is no longer a job of the sweep, and must not be deleted or compared with that.
    labels = {
        key: value
        for key, value in old.metadata.labels.items()
        if key != names.SWEEP_LABEL or options.get("args") is None
    }
    merged: Options = {
        "secret_env": {**hidden, **(options.get("secret_env") or {})},
        "labels": {**labels, **(options.get("labels") or {})},
    }
    given: Options = {name: value for name, value in options.items() if value is not None}  # type: ignore[assignment]
    request = build(code, spec, **(defaults | given | merged))
    if (parameters := old.metadata.annotations.get(names.PARAMETERS_ANNOTATION)) and "args" not in given:
        request.job["metadata"]["annotations"] = {names.PARAMETERS_ANNOTATION: parameters}
    if code is not None or not old.spec.code:
        return request
    if not (name := old.spec.code.config_map_name):
        assert old.spec.output
        if request.job["spec"].get("output", {}).get("claimName") != old.spec.output.claim_name:
            raise BadInput(
                f"keep: the code of job {old.name} is in {old.spec.output.claim_name}; ship it again with --code"
            )
        return dataclasses.replace(request, code_folder=old.output_folder)
    try:
        archive = client.api.get(path("v1", "configmaps", old.namespace, name))["binaryData"][names.CODE_KEY]
    except (NotFound, KeyError):
        raise BadInput(f"the code of job {old.name} is gone; ship it again with --code") from None
    config_map = code_config_map(request.job["metadata"]["name"], base64.b64decode(archive))
    request.job["spec"]["code"]["configMapName"] = config_map["metadata"]["name"]
    return dataclasses.replace(request, code=config_map)


def _own_secrets(client: "Client", job: GpuTrainingJob) -> dict[str, str]:
    """Returns the variables from the Secret that is deleted with the job."""
    references = (each.get("valueFrom", {}).get("secretKeyRef", {}).get("name", "") for each in job.spec.env or ())
    for name in {name for name in references if re.search("-env-[0-9a-f]{16}$", name)}:
        secret = client.api.get(path("v1", "secrets", job.namespace, name))
        if any(owner["uid"] == job.uid for owner in secret["metadata"].get("ownerReferences", ())):
            return {key: base64.b64decode(value).decode() for key, value in secret["data"].items()}
    return {}
