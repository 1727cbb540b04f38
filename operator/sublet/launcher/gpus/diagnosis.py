"""Turn the probe's findings into a cause and a cure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..gang import Gang
from ..report import Problem

_BUILD_FOR_VENDOR = {"nvidia.com": "cuda", "amd.com": "rocm"}
_BUILD_NAMES = {"cuda": "CUDA", "rocm": "ROCm"}
_DEVICE_LISTS = {
    "cuda": ("CUDA_VISIBLE_DEVICES",),
    "rocm": ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"),
}
_FIRST_DRIVER_FOR_CUDA = {"12": 525, "13": 580}
_CUDA_STUB_LIBRARY = 34
_CUDA_MISMATCHES = (35, 803, 804)  # insufficient driver, kernel module mismatch, no forward compatibility


@dataclass(frozen=True)
class Library:
    name: str
    version: str = ""
    build: str = ""  # "cuda", "rocm" or "cpu"
    cuda: str | None = None  # The CUDA version that it was built for.
    visible: int | None = None
    error: str | None = None

    def __str__(self) -> str:
        return f"{self.name} {self.version}"


@dataclass(frozen=True)
class Driver:
    version: int  # The newest CUDA version that it supports: 12040 is 12.4.
    status: int  # The return code of cuInit.
    devices: int


@dataclass(frozen=True)
class Findings:
    python: str
    asked: Sequence[str]
    library: Library | None
    driver: Driver | None


def diagnose(gang: Gang, findings: Findings, environment: Mapping[str, str]) -> tuple[int | None, Problem | None]:
    """Return how many GPUs the framework sees and, if that is fewer than the pod was given, why."""
    library = findings.library
    if library is None:
        return None, Problem(
            "FrameworkMissing",
            f"{findings.python} has no {' or '.join(findings.asked)}. Install it in the image, or start the command "
            "with the interpreter that has it. If the command installs or activates it, set gpuCheck: Skip.",
        )
    if library.visible is None:
        if "libcuda.so" in str(library.error):
            return None, _no_driver()
        return None, Problem(
            "FrameworkBroken", f"{library.name} fails to load. Repair it in the image. {library.error}"
        )
    if library.visible >= gang.gpus_per_worker:
        return library.visible, None
    build = _BUILD_FOR_VENDOR.get(gang.gpu_resource.partition("/")[0])
    if build is None:  # The probe cannot count this vendor's devices.
        return None, None
    return library.visible, (
        _wrong_build(gang, library, build)
        or _hidden(gang, build, environment)
        or (_cuda_fault(library, findings.driver, environment) if build == "cuda" else None)
        or Problem(
            "DevicesMissing",
            f"{library} sees {library.visible} of this worker's {gang.gpus_per_worker} GPUs. Time-sliced or MIG "
            "devices can count as one: set gpusPerWorker: 1. Otherwise ask an admin to check the node's GPUs.",
        )
    )


def _wrong_build(gang: Gang, library: Library, build: str) -> Problem | None:
    cure = f"Use an image with a {_BUILD_NAMES[build]} build of {library.name}"
    if library.build == "cpu":
        return Problem("CpuOnlyBuild", f"{library} is a CPU-only build. {cure}, or set gpusPerWorker: 0.")
    if library.build != build:
        found = _BUILD_NAMES[library.build]
        return Problem(
            "WrongVendorBuild", f"{library} is a {found} build, which cannot use {gang.gpu_resource}. {cure}."
        )
    return None


def _hidden(gang: Gang, build: str, environment: Mapping[str, str]) -> Problem | None:
    for name in filter(environment.__contains__, _DEVICE_LISTS[build]):
        if _count_listed(environment[name], gang.gpus_per_worker) < gang.gpus_per_worker:
            return _hidden_by(name, environment)
    return None


def _count_listed(devices: str, available: int) -> int:
    """Count the devices in a list as CUDA does, which stops at the first invalid entry."""
    valid = set()
    for entry in map(str.strip, devices.split(",")):
        if not (int(entry) < available if entry.isdecimal() else entry.startswith(("GPU-", "MIG-"))):
            break
        valid.add(entry)
    return len(valid)


def _cuda_fault(library: Library, driver: Driver | None, environment: Mapping[str, str]) -> Problem | None:
    if driver is None or driver.status == _CUDA_STUB_LIBRARY:
        hidden = environment.get("NVIDIA_VISIBLE_DEVICES") in ("", "none", "void")
        return _hidden_by("NVIDIA_VISIBLE_DEVICES", environment) if hidden else _no_driver()
    needed, major = str(library.cuda).partition(".")[0], driver.version // 1000
    if needed.isdecimal() and 0 < major < int(needed):
        supported = f"{major}.{driver.version % 1000 // 10}"
        variant = ", such as the cuda12 variant of Sublet's images" if major == 12 else ""
        release = f" to release {_FIRST_DRIVER_FOR_CUDA[needed]} or later" if needed in _FIRST_DRIVER_FOR_CUDA else ""
        return Problem(
            "DriverMismatch",
            f"{library} needs CUDA {library.cuda}, but the node's driver supports only {supported}, so it cannot use "
            f"the GPUs. Use an image built for CUDA {major}{variant}, or ask an admin to upgrade the driver{release}.",
        )
    if driver.status in _CUDA_MISMATCHES:
        return Problem(
            "DriverMismatch",
            f"The libcuda in this container does not match the node's driver (CUDA error {driver.status}). "
            "Remove any libcuda or cuda-compat package from the image, or ask an admin to check the driver.",
        )
    if driver.devices and not library.visible:
        return Problem(
            "LibrariesMissing",
            f"The driver works, but {library} cannot use it, most often for want of CUDA libraries such as cuDNN. "
            "Use the framework's GPU image; for TensorFlow, installing tensorflow[and-cuda] also adds them.",
        )
    return None


def _hidden_by(name: str, environment: Mapping[str, str]) -> Problem:
    return Problem(
        "DevicesHidden",
        f"{name}={environment[name][:100]!r} hides GPUs that this worker was given. "
        "Remove it from the job's env and from the image: a pod sees only its own GPUs anyway.",
    )


def _no_driver() -> Problem:
    return Problem(
        "NoDriver",
        "The container has no working NVIDIA driver library (libcuda.so.1). Set runtimeClassName in the job's template "
        "if the cluster needs one for GPUs, or ask an admin to check the node's driver and container toolkit.",
    )
