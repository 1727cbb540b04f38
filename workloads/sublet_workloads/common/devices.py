"""The rules for sharing a worker's GPUs and cores, whatever the framework."""

import os

from sublet_workloads.common.output import WorkloadError


def cpu_threads() -> int:
    """Left alone, a framework starts a thread for each of the node's cores, whatever the pod's limit."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(wanted)) if wanted.isdecimal() else 1


def require_gpu_for(local_rank: int, visible: int) -> None:
    if local_rank >= visible:
        raise WorkloadError(f"local rank {local_rank} needs a GPU of its own, but only {visible} can be seen")
