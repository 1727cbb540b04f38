"""Tells a worker where its job's output folder is."""

import json

from sublet.api import GpuTrainingJob
from sublet.api.base import Json
from sublet.jobs.builder.claim_volumes import has_writable_volume, writable_volume
from sublet.launcher.keeping.remote import KEY_VARIABLE, OUTPUT_VARIABLE
from sublet.storage.pods import short_name

_MOUNT_PATH = "/opt/sublet-output"


def server_name(claim: str) -> str:
    """The name of the output server's Service, and of the Secret with the key that it asks for."""
    return f"sublet-output-{short_name(claim)}"


def key_variable(claim: str, *, optional: bool) -> Json:
    return {
        "name": KEY_VARIABLE,
        "valueFrom": {"secretKeyRef": {"name": server_name(claim), "key": "key", "optional": optional}},
    }


def needs_server(job: GpuTrainingJob) -> bool:
    """Whether the job's output goes through an output server.

    Workers that mount the claim anyway write to it themselves, because a server could attach it to another node.
    """
    if job.spec.output is None:
        return False
    claim, volumes = job.spec.output.claim_name, (job.spec.template or {}).get("spec", {}).get("volumes")
    is_checkpoint = job.spec.checkpoint and job.spec.checkpoint.claim_name == claim
    return not (is_checkpoint or has_writable_volume(volumes, claim))


def add_output(job: GpuTrainingJob, spec: Json, trainer: Json, attempt: int) -> None:
    assert job.spec.output
    claim = job.spec.output.claim_name
    settings = {"claim": claim, "folder": job.output_folder, "uid": job.uid, "attempt": attempt}
    if needs_server(job):
        settings["host"] = server_name(claim)
        trainer["env"].append(key_variable(claim, optional=True))
        if spec.get("hostNetwork"):
            spec.setdefault("dnsPolicy", "ClusterFirstWithHostNet")
    else:
        volume = writable_volume(spec, claim, "sublet-output")
        settings["mount"] = _MOUNT_PATH
        trainer.setdefault("volumeMounts", []).append({"name": volume, "mountPath": _MOUNT_PATH})
    trainer["env"].append({"name": OUTPUT_VARIABLE, "value": json.dumps(settings).replace("$", "$$")})
