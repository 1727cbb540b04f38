"""Read the NVIDIA driver's version and status, without a framework."""

import ctypes
from contextlib import suppress
from dataclasses import dataclass


@dataclass(frozen=True)
class Driver:
    version: str | None
    cuda: tuple[int, int]  # The newest CUDA version that it supports.
    status: int  # The return code of cuInit, which is 0 on success.


def find() -> Driver | None:
    try:
        cuda, supported = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return None
    cuda.cuDriverGetVersion(ctypes.byref(supported))
    return Driver(_version(), (supported.value // 1000, supported.value % 1000 // 10), cuda.cuInit(0))


def _version() -> str | None:
    with suppress(OSError, AttributeError):
        nvml, text = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.create_string_buffer(80)
        if nvml.nvmlInit_v2() == 0 and nvml.nvmlSystemGetDriverVersion(text, len(text)) == 0:
            return text.value.decode()
    return None
