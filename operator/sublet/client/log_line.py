"""One line of a worker's output."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from sublet.api import GpuTrainingJob
from sublet.client.errors import SubletError
from sublet.text import strip_controls

_RANK = re.compile(r"\[rank (\d{1,6})\] ?")


@dataclass(frozen=True)
class LogLine:
    time: datetime
    attempt: int
    worker: int
    rank: int | None
    """None for output that does not come from one of the worker's training processes."""
    text: str
    """The line without control characters. For a progress bar, this is its last state."""
    passing: bool = False
    """True for the state of a progress bar that has not finished."""
    replaces: bool = field(default=False, repr=False)
    """True for a line that takes the place of the rank's last passing one."""

    @property
    def label(self) -> str:
        return f"worker {self.worker}" if self.rank is None else f"rank {self.rank}"

    def __str__(self) -> str:
        return f"[{self.label}] {self.text}"


def parse(job: GpuTrainingJob, attempt: int, worker: int, raw: bytes, *, is_trainer: bool = True) -> LogLine | None:
    """Returns None for the kubelet's own errors, such as that the container has been removed."""
    stamp, _, whole = raw.decode(errors="replace").partition(" ")
    try:
        moment = datetime.fromisoformat(stamp).astimezone(UTC)
    except ValueError:
        return None
    text, rank = whole.rstrip("\r").rpartition("\r")[2], None
    several = job.framework in ("pytorch", "horovod") and job.spec.processes == "PerGpu"
    if several and job.spec.gpus_per_worker > 1:
        if found := _RANK.match(text):  # The launcher has put the rank in front.
            rank, text = int(found[1]), text[found.end() :]
    elif is_trainer and not text.startswith("sublet: "):
        rank = worker
    return LogLine(
        moment, attempt, worker, rank, strip_controls(text), whole.endswith("\r\r"), "\r" in whole.rstrip("\r")
    )


def without_past_states(lines: Iterable[LogLine]) -> Iterator[LogLine]:
    """Yields one worker's ordinary lines, and then the last state of each progress bar that has not finished."""
    latest: dict[int | None, LogLine] = {}
    try:
        for line in lines:
            if line.passing:
                latest[line.rank] = line
            else:
                if line.replaces:
                    latest.pop(line.rank, None)
                yield line
    except SubletError:  # A reader that connects again skips what it has received, so these would be lost.
        yield from latest.values()
        raise
    yield from latest.values()
