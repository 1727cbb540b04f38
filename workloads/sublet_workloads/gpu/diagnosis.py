"""Compare the GPUs that one worker was given with those that it can see, and explain any difference."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from sublet_workloads.gpu.nvidia_driver import Driver


@dataclass(frozen=True)
class Findings:
    node: str
    requested: int | None  # None outside Sublet
    allocated: list[str]
    visible: list[str]  # The model name of each GPU.
    driver: Driver | None
    built_for: str | None  # The framework's CUDA version, or None for a CPU build.
    cuda_visible_devices: str | None

    def problems(self) -> list[str]:
        """Return every problem that keeps this worker from using its GPUs."""
        if self.visible and len(self.visible) >= (self.requested or 0):
            return []
        if self.requested == 0:
            return ["the job asks for no GPUs: set gpusPerWorker"]
        found = []
        if self.built_for is None:
            found.append("PyTorch is a CPU-only build: use the CUDA variant of the image")
        if self.driver is None:
            found.append(
                "the container has no NVIDIA driver library (libcuda.so.1): check the node's driver and container "
                "toolkit, and whether the cluster needs a runtimeClassName"
            )
        elif self.built_for and 0 < self.driver.cuda[0] < int(self.built_for.partition(".")[0]):
            supported = "{}.{}".format(*self.driver.cuda)
            found.append(f"the driver supports CUDA {supported}, and PyTorch needs {self.built_for}: upgrade it")
        elif self.driver.status:
            found.append(f"the driver fails to start, with CUDA error {self.driver.status}")
        if self.cuda_visible_devices is not None:
            found.append(f"CUDA_VISIBLE_DEVICES is {self.cuda_visible_devices[:40]!r}, which can hide GPUs: remove it")
        return found or [f"only {len(self.visible)} can be seen: time-sliced or MIG devices can count as one"]


def allocated(environment: Mapping[str, str], device_folder: Path = Path("/dev")) -> list[str]:
    """Return the allocated GPUs. A device plugin names them in a variable, or else only mounts their device files."""
    listed = environment.get("NVIDIA_VISIBLE_DEVICES", "")
    if listed in ("", "all", "none", "void") or listed.startswith("/"):
        return sorted(path.name for path in device_folder.glob("nvidia[0-9]*"))
    return listed.split(",")
