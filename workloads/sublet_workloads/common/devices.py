"""How a worker's processes share its GPUs and cores, in any framework."""

import os

from sublet_workloads.common.output import WorkloadError


def cpu_threads() -> int:
    """Return how many threads to use. A framework's default is one for each of the node's cores, ignoring limits."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(wanted)) if wanted.isdecimal() else 1


def require_gpu_for(local_rank: int, visible: int) -> None:
    if local_rank >= visible:
        raise WorkloadError(f"local rank {local_rank} needs a GPU of its own, but only {visible} can be seen")
