"""Gives each worker of a job that names a DeviceClass a claim of its own. Kubernetes deletes it when the pod ends."""

from sublet.api import GpuTrainingJob, names
from sublet.api.base import Json
from sublet.jobs.builder import object_names


def uses_claims(job: GpuTrainingJob) -> bool:
    return bool(job.spec.gpu_device_class and job.spec.gpus_per_worker)


def template_name(job: GpuTrainingJob) -> str:
    return f"{job.name}-gpus-{object_names.digest(job.uid, length=8)}"


def template_spec(job: GpuTrainingJob) -> Json:
    exactly = {"deviceClassName": job.spec.gpu_device_class, "count": job.spec.gpus_per_worker}
    return {"spec": {"devices": {"requests": [{"name": "gpus", "exactly": exactly}]}}}


def add_claim(job: GpuTrainingJob, spec: Json, trainer: Json) -> None:
    claim = {"name": names.DEVICE_CLAIM, "resourceClaimTemplateName": template_name(job)}
    spec.setdefault("resourceClaims", []).append(claim)
    trainer["resources"].setdefault("claims", []).append({"name": names.DEVICE_CLAIM})


def annotations(job: GpuTrainingJob) -> dict[str, str]:
    """The annotations that tell the planner and the commands which devices a worker gets, before its claim exists."""
    if not uses_claims(job):
        return {}
    return {names.DEVICES_ANNOTATION: f"{job.spec.gpu_device_class}={job.spec.gpus_per_worker}"}


def vendor_resource(job: GpuTrainingJob) -> str:
    """The extended resource by which the launcher knows the GPUs' make. A class is usually called gpu.VENDOR."""
    if not job.spec.gpu_device_class:
        return job.spec.gpu_resource
    vendor = ".".join(job.spec.gpu_device_class.split(".")[-2:])
    return f"{vendor}/gpu" if vendor in ("amd.com", "intel.com") else names.DEFAULT_GPU_RESOURCE
