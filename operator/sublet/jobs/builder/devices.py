"""Says what each worker of a job that names a DeviceClass asks for."""

from sublet.api import GpuTrainingJob, names
from sublet.cluster.device_claims import DeviceRequest
from sublet.jobs.builder import object_names


def uses_claims(job: GpuTrainingJob) -> bool:
    return request_of(job) is not None


def request_of(job: GpuTrainingJob) -> DeviceRequest | None:
    if not (job.spec.gpu_device_class and job.spec.gpus_per_worker):
        return None
    template = f"{job.name}-gpus-{object_names.digest(job.uid, length=8)}"
    return DeviceRequest(job.spec.gpu_device_class, job.spec.gpus_per_worker, template)


def vendor_resource(job: GpuTrainingJob) -> str:
    """The extended resource by which the launcher knows the GPUs' make. A class is usually called gpu.VENDOR."""
    if not job.spec.gpu_device_class:
        return job.spec.gpu_resource
    vendor = ".".join(job.spec.gpu_device_class.split(".")[-2:])
    return f"{vendor}/gpu" if vendor in ("amd.com", "intel.com") else names.DEFAULT_GPU_RESOURCE
