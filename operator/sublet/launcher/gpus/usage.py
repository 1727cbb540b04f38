"""Count the pod's GPUs that have done work, according to NVML."""

from __future__ import annotations

import threading
import time
from contextlib import suppress

from ..gang import Gang
from ..report import Report

# NVML averages over a period of its own, between a sixth of a second and one second.
_SAMPLE_SECONDS = 0.5


def watch_usage(gang: Gang, report: Report) -> None:
    """Keep `report.used` up to date. This uses a thread, because a faulty driver can block any call."""
    # Shared devices are not watched, because their work may be another pod's.
    if (
        gang.gpus_per_worker
        and gang.gpu_resource.startswith("nvidia.com/")
        and not gang.gpu_resource.endswith(".shared")
    ):
        threading.Thread(target=_watch, args=(gang.gpus_per_worker, report), daemon=True).start()


def _watch(allocated: int, report: Report) -> None:
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        nvml, count = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_uint()
        # A privileged container sees all the node's GPUs, and cannot tell which are its own.
        if nvml.nvmlInit_v2() or nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)) or count.value != allocated:
            return

        def utilisation(index: int) -> int | None:
            # The rates are for compute and memory, in per cent.
            device, rates = ctypes.c_void_p(), (ctypes.c_uint * 2)()
            if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device)):
                return None
            return None if nvml.nvmlDeviceGetUtilizationRates(device, rates) else int(rates[0])

        # Count utilisation and not contexts. TensorFlow opens a context on every GPU, even if it uses only one.
        worked: set[int] = set()
        while len(worked) < allocated:
            time.sleep(_SAMPLE_SECONDS)
            sample = [utilisation(index) for index in range(allocated)]
            if None not in sample:  # MIG devices give no reading.
                worked.update(index for index, percent in enumerate(sample) if percent)
                report.used = len(worked)
