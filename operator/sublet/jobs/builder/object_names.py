"""Names the objects that a job owns.

Names are derived from the job's uid, so a retry finds the same objects, and a new job of the same name does not.
"""

import hashlib

from sublet.api import GpuTrainingJob


def digest(*parts: object, length: int) -> str:
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:length]


def pod_name(job: GpuTrainingJob, attempt: int, worker: int) -> str:
    return f"{job.name}-{worker}-{digest(job.uid, attempt, length=6)}"


def service_name(job: GpuTrainingJob) -> str:
    # A job's name can have dots and a leading digit; a Service's cannot.
    return f"gang-{job.name.replace('.', '-')[:24]}-{digest(job.uid, length=8)}"


def host_pattern(attempt: int) -> str:
    """A worker's hostname, with {} for its index. Each attempt has its own, so no resolver's cache can be stale."""
    return f"worker-{{}}-{attempt}"
