"""The worker's report to the operator. It is served while the worker runs, and then left as its termination message."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

REPORT_PORT = 29499
MAX_RESULT_BYTES = 2048

# The kubelet divides 12 KiB among a pod's containers and truncates longer messages, which would break the JSON.
_MAX_BYTES = 1999
_MAX_MESSAGE_BYTES = 700


@dataclass(frozen=True)
class Problem:
    """Why the framework cannot use the pod's GPUs."""

    reason: str
    message: str


@dataclass(frozen=True)
class Failure:
    """The first failure in this worker."""

    time: float
    rank: int | None
    exit_code: int
    output: str


@dataclass(frozen=True)
class Checkpoints:
    """The checkpoints that have been written since this worker started."""

    seen: int
    latest: float  # This is by the monotonic clock.
    on_stop: bool  # The latest one was written after the worker had been told to stop.


@dataclass
class Report:
    visible: int | None = None
    used: int | None = None
    problem: Problem | None = None
    refused: bool = False
    failure: Failure | None = None
    invalid: bool = False  # The command itself is at fault, so a retry would fail too.
    checkpoints: Checkpoints | None = None

    def without_output(self) -> Report:
        """Return the report without the training's output, for serving over the network, where any pod can read it."""
        return replace(self, failure=self.failure and replace(self.failure, output=""))

    def encode(self) -> bytes:
        """Return JSON of limited size. To fit, cut the end of the problem's message and the start of the output."""
        problem = asdict(self.problem) if self.problem else None
        while problem and len(_dumps(problem["message"])) > _MAX_MESSAGE_BYTES:
            problem["message"] = problem["message"][:_MAX_MESSAGE_BYTES][:-20]
        document = {
            "sublet": 1,
            "visible": self.visible,
            "used": self.used,
            "problem": problem,
            "refused": self.refused,
            **({"invalid": True} if self.invalid else {}),
        }
        if written := self.checkpoints:
            age = round(time.monotonic() - written.latest, 1)
            document["checkpoint"] = {"number": written.seen, "age": age, "onStop": written.on_stop}
        if self.failure is None:
            return _dumps({**document, "failure": None})

        failure = {"time": self.failure.time, "rank": self.failure.rank, "exitCode": self.failure.exit_code}
        output = self.failure.output[-_MAX_BYTES:]
        while len(encoded := _dumps({**document, "failure": {**failure, "output": output}})) > _MAX_BYTES:
            output = output.partition("\n")[2] or output[20:]
        return encoded

    def write_termination_log(self, result: bytes = b"") -> None:
        """Write the report and then the result, so that a kubelet that truncates the message keeps the report."""
        with suppress(OSError), open(_termination_log(), "wb") as log:  # A failure here must not change the exit code.
            log.write(self.encode() + (b"\n" + result if result else b""))


def read_result() -> bytes:
    """Return what training wrote to $SUBLET_RESULT_FILE, or enough of it for the operator to see it is too long."""
    with suppress(OSError), open(_termination_log(), "rb") as log:
        return log.read(MAX_RESULT_BYTES + 1)
    return b""


def _termination_log() -> str:
    return os.environ.get("SUBLET_TERMINATION_LOG", "/dev/termination-log")


def _dumps(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode(errors="replace")
