"""Run the trial: a new process that first surveys a clean import of the modules, and then loads the save.

A fork of the kernel would start faster, but it would inherit the very state that a restart loses. Also, libraries with
thread pools hang in a fork, and CUDA fails.
"""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import signal
import subprocess
import sys
import time
from typing import Any

from .process import describe, initial_environment, spare_memory

_MAX_RESERVE = 1 << 30
_POLL_SECONDS = 0.005  # A process can fill about 10 MB of memory in this time.
_NO_GPUS = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
# A starting kernel drops the working directory from its path too, so that no user's file hides a standard module.
_PROGRAM = """
import sys
sys.path[:] = filter(None, sys.path)
import runpy
runpy.run_path(sys.argv[1])["call"]("trial_process.main", *sys.argv[2:])
"""


class Unfinished(Exception):
    """The trial ended early. `report` has all that it had said by then."""

    def __init__(self, report: dict[str, Any]) -> None:
        self.report = report


class Trial:
    def __init__(self, folder: str, environment: dict[str, Any], seconds: float) -> None:
        """Start the process. It may run for `seconds`, and use most of the container's spare memory."""
        self._reserve = min(spare_memory() // 4, _MAX_RESERVE)
        self._received = bytearray()
        receive, send = os.pipe()
        os.set_blocking(receive, False)
        self._pipe = open(receive, "rb", buffering=0)  # noqa: SIM115
        try:
            self._child = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, os.path.join(folder, "load.py"), str(send), str(int(seconds) + 10)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[send],
                env={**initial_environment(), **_NO_GPUS},
                start_new_session=True,
            )
        except OSError as error:
            self._pipe.close()
            raise Unfinished({"error": describe(error)}) from None
        finally:
            os.close(send)
        with contextlib.suppress(OSError), open(f"/proc/{self._child.pid}/oom_score_adj", "w") as score:
            score.write("1000")  # If Linux must kill a process for memory, it should choose this one.
        self._send(environment)

    def survey(self, seconds: float) -> dict[str, Any]:
        """Return the compressed `table` of the clean import, and the `problems` that the import had."""
        return self._wait_for("table", seconds)

    def load(self, folder: str, stem: str, least_memory: int, seconds: float) -> dict[str, Any]:
        """Return the fields of the loader's `Outcome`."""
        if least_memory > spare_memory() - self._reserve:
            raise Unfinished({"out_of_memory": True})
        self._send([folder, stem])
        return self._wait_for("failed", seconds)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.killpg(self._child.pid, signal.SIGKILL)  # Loading a variable may have started more processes.
        self._child.wait()
        self._pipe.close()
        with contextlib.suppress(OSError):
            self._child.stdin.close()  # type: ignore[union-attr]

    def _send(self, value: object) -> None:
        stdin: Any = self._child.stdin
        with contextlib.suppress(BrokenPipeError):  # The next wait finds out why the process ended.
            stdin.write(json.dumps(value).encode() + b"\n")
            stdin.flush()

    def _wait_for(self, field: str, seconds: float) -> dict[str, Any]:
        """Wait until the process reports `field`.

        The process shares the notebook's memory limit, and on cgroup v2 reaching that limit kills the whole container.
        So this gives up while a reserve is still free.
        """
        deadline, report = time.monotonic() + seconds, {}
        while True:
            code = self._child.poll()
            ending: dict[str, Any] = {}
            if code == -signal.SIGKILL or (code is None and spare_memory() < self._reserve):
                ending = {"out_of_memory": True}
            elif code is not None:
                ending = {"exit": signal.strsignal(-code) if code < 0 else f"exit code {code}"}
            elif time.monotonic() > deadline:
                ending = {"too_slow": True}
            # Read after the checks, so that the report names what was loading when one of them fired.
            data = self._pipe.read()
            self._received += data or b""
            while len(self._received) >= 8 + (size := int.from_bytes(self._received[:8], "big")):
                report.update(pickle.loads(self._received[8 : 8 + size]))
                del self._received[: 8 + size]
            if field in report:
                return report
            if ending:
                raise Unfinished({**ending, **report})
            if not data:
                time.sleep(_POLL_SECONDS)
