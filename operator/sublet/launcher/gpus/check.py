"""Run the GPU probe alongside training, and put its result in the report."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ..gang import Gang
from ..loop import Loop
from ..output import log_line
from ..report import Report
from .diagnosis import Driver, Findings, Library, diagnose

_PROBE = os.path.join(os.path.dirname(__file__), "probe.py")
_TIMEOUT_SECONDS = 120
_NVIDIA_CONTROL_DEVICE = "/dev/nvidiactl"
_TIGHT = 0.75  # The fraction of the memory limit above which the probe is postponed.
# For cgroup v2 and v1: the limit's file, the statistics file, and its rows for memory that Linux cannot reclaim.
_CGROUP_FILES = (
    ("memory.max", "memory.stat", ("anon", "shmem")),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", ("rss", "shmem")),
)


class GpuCheck:
    def __init__(self, gang: Gang, loop: Loop, report: Report, environment: Mapping[str, str]) -> None:
        self._gang = gang
        self._loop = loop
        self._report = report
        self._environment = environment
        self._python = sys.executable
        self._libraries: Sequence[str] = ()
        self._probe: subprocess.Popen[bytes] | None = None
        self._answer = -1
        self._deadline = 0.0
        self._during_training = gang.gpu_check != "Fail"
        self._postponed = False
        self.found_none = False  # Whether the check showed that training can use no GPU.
        loop.callbacks.append(self._poll)

    def start(self, python: str | None, libraries: Sequence[str], *, needed: bool) -> None:
        """Start the probe. With gpuCheck: Skip it runs only if `found_none` is `needed`, and asks only the driver."""
        self._python, self._libraries = python or self._python, () if self._gang.gpu_check == "Skip" else libraries
        if self._gang.gpus_per_worker and (self._libraries or needed):
            self._spawn()

    def pids(self) -> list[int]:
        """Return the probe's process id while it is running."""
        return [self._probe.pid] if self._probe else []

    def resume(self) -> None:
        """Training has ended, so run the probe if it was postponed for lack of memory."""
        self._during_training = False
        if self._postponed:
            self._spawn()

    def cancel(self) -> None:
        if self._probe:
            with suppress(ProcessLookupError):
                os.killpg(self._probe.pid, signal.SIGKILL)
            os.close(self._answer)
            self._probe = None

    def _spawn(self) -> None:
        timeout = float(self._environment.get("SUBLET_GPU_CHECK_SECONDS", _TIMEOUT_SECONDS))
        self._deadline = time.monotonic() + timeout
        self._answer, writer = os.pipe()
        os.set_blocking(self._answer, False)
        try:
            self._probe = self._loop.spawn(
                [self._python, "-B", _PROBE, str(writer), str(self._gang.gpus_per_worker), *self._libraries],
                env=self._environment,
                pass_fds=[writer],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
        except OSError as error:
            os.close(self._answer)
            self._give_up(f"could not start ({error.strerror})")
        finally:
            os.close(writer)

    def _poll(self) -> None:
        if self._probe is None:
            return
        if self._probe.returncode is not None:
            self._conclude(self._probe.returncode)
        elif time.monotonic() > self._deadline:
            self._give_up("timed out")
        elif self._during_training and _memory_is_tight():
            # Linux may kill every process of a container that runs out of memory.
            self._postponed = True
            self.cancel()
            log_line("Memory is near the container's limit, so the GPU check will run when training ends.")

    def _conclude(self, exit_code: int) -> None:
        try:
            answer = json.loads(os.read(self._answer, 65536))
        except (OSError, ValueError):
            self._give_up(f"exited with code {exit_code}")
            return
        self.cancel()
        library = Library(**answer["library"]) if answer["library"] else None
        driver = Driver(**answer["driver"]) if answer["driver"] else None
        if self._libraries:
            findings = Findings(self._python, self._libraries, library, driver)
            self._report.visible, self._report.problem = diagnose(self._gang, findings, self._environment)
        if self._report.visible is not None:
            self.found_none = self._report.visible == 0
        elif self._gang.gpu_resource.startswith("nvidia.com/"):
            # The device file counts too, because the command may still add the driver's library to its path.
            self.found_none = not (driver or os.path.exists(_NVIDIA_CONTROL_DEVICE))
        if problem := self._report.problem:
            log_line(f"Warning: {problem.reason}: {problem.message}")

    def _give_up(self, what_happened: str) -> None:
        self.cancel()
        log_line(f"The GPU check {what_happened}, so it is unknown how many GPUs the framework sees.")


def _memory_is_tight() -> bool:
    """Return whether the container is close to its memory limit."""
    root = os.environ.get("SUBLET_CGROUP_DIR", "/sys/fs/cgroup")
    for limit_file, stat_file, rows in _CGROUP_FILES:
        # With no limit the file says "max", which raises ValueError.
        with suppress(OSError, ValueError), open(f"{root}/{limit_file}") as limit, open(f"{root}/{stat_file}") as stat:
            return _TIGHT * int(limit.read()) < sum(int(size) for row, size in map(str.split, stat) if row in rows)
    return False
