"""Verify a save with a trial load in a new process, to find variables that can be written but not read back.

A fork of the kernel would start faster, but libraries with thread pools hang in a fork, and CUDA fails.
"""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
from typing import Any, BinaryIO, NamedTuple

from . import trial_loader
from .reader import describe, spare_memory

_MAX_RESERVE = 1 << 30
_POLL_SECONDS = 0.005  # A process can fill about 10 MB of memory in this time.
_NO_GPUS = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}


class TrialResult(NamedTuple):
    failures: dict[str, str]
    """The variables that are known not to load, each with its error."""
    reason: str = ""
    """Why the trial ended early. It is empty only if every variable was tried."""
    cause: str = ""


def verify(folder: str, stem: str, seconds: float) -> TrialResult:
    """Try to load the save. Stop if that takes more than `seconds`, or most of the container's spare memory."""
    spare = spare_memory()
    reserve = min(spare // 4, _MAX_RESERVE)
    if os.path.getsize(os.path.join(folder, stem + ".pickle")) > spare - reserve:
        return _outcome({"out_of_memory": True})
    receive, send = os.pipe()
    os.set_blocking(receive, False)
    with open(receive, "rb", buffering=0) as pipe, open(send, "wb"):
        try:
            child = _start(folder, stem, send, seconds)
        except OSError as error:
            return _outcome({"error": describe(error)})
        try:
            return _outcome(_watch(child, pipe, reserve, time.monotonic() + seconds))
        finally:
            with contextlib.suppress(OSError):
                # Kill the whole group, because loading a variable may have started a process.
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def _start(folder: str, stem: str, pipe: int, seconds: float) -> subprocess.Popen[bytes]:
    importer: Any = trial_loader.__loader__
    program = importer.get_source(trial_loader.__name__)
    child = subprocess.Popen(
        [sys.executable, "-c", program, folder, stem, str(pipe), str(int(seconds) + 10)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[pipe],
        env={**os.environ, **_NO_GPUS},
        start_new_session=True,
    )
    with contextlib.suppress(OSError), open(f"/proc/{child.pid}/oom_score_adj", "w") as score:
        score.write("1000")  # If Linux must kill a process for memory, it should choose this one.
    return child


def _watch(child: subprocess.Popen[bytes], pipe: BinaryIO, reserve: int, deadline: float) -> dict[str, Any]:
    """Wait for the child, and return its report together with how it ended.

    The child shares the notebook's memory limit, and on cgroup v2 reaching that limit kills the whole container. So
    this gives up while `reserve` bytes are still free.
    """
    received = b""
    ending: dict[str, Any] = {}
    while not ending:
        time.sleep(_POLL_SECONDS)
        code = child.poll()
        if code == -signal.SIGKILL or (code is None and spare_memory() < reserve):
            ending = {"out_of_memory": True}
        elif code is not None:
            ending = {"exit": signal.strsignal(-code) if code < 0 else f"exit code {code}"}
        elif time.monotonic() > deadline:
            ending = {"too_slow": True}
        # Read after the checks, so that the report names the variable that was loading when one of them fired.
        received += pipe.read() or b""
    lines = received.split(b"\n")[:-1]  # The last line is empty, or incomplete.
    return {**ending, **{key: value for line in lines for key, value in json.loads(line).items()}}


def _outcome(report: dict[str, Any]) -> TrialResult:
    failures, name = report.get("failures", {}), report.get("loading")
    if report.get("finished"):
        return TrialResult(failures)
    where = f" while loading {name}" if name else ""
    if report.get("out_of_memory"):
        return TrialResult(failures, "NoMemory", f"a trial load had too little memory{where}")
    if report.get("too_slow"):
        return TrialResult(failures, "UncheckedSave", f"a trial load ran out of time{where}")
    crash = f"a trial load crashed ({report.get('error') or report['exit']})"
    return TrialResult({**failures, name: crash} if name else failures, "UncheckedSave", crash)
