"""Deliver a signal to the training processes, through any shells and wrappers that started them.

Signalling a whole process group would also kill a trainer's data loaders, or the `tee` that it writes to. That would
break the checkpoint that the signal was meant to start.
"""

from __future__ import annotations

import os
import signal
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from .commands import is_shell, running_program

# These programs exit by themselves when their input ends, so they are not signalled.
_FILTERS = frozenset({"tee", "cat", "grep", "sed", "awk", "ts"})


@dataclass(frozen=True)
class _Process:
    parent: int
    argv: tuple[str, ...]
    handled: int  # A bit mask of the signals that the process catches or ignores.

    @property
    def program(self) -> str:
        return os.path.basename(self.argv[0])


class ProcessTree:
    """A snapshot of the running processes."""

    def __init__(self) -> None:
        self._processes: dict[int, _Process] = {}
        for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))):
            with suppress(OSError, IndexError):  # The process has just exited.
                self._processes[pid] = _read_process(pid)

    def argv(self, pid: int) -> tuple[str, ...]:
        return self._processes[pid].argv

    def children(self, parent: int) -> list[int]:
        return [pid for pid, process in self._processes.items() if process.parent == parent]

    def descendants(self, pids: Iterable[int]) -> list[int]:
        """Return these processes and all their descendants."""
        return [found for pid in pids for found in (pid, *self.descendants(self.children(pid)))]

    def to_stop(self, pids: Iterable[int]) -> list[int]:
        """Return who gets a stop signal: these processes, and the children of shells, which forward no signals."""
        found = []
        for pid in pids:
            if pid in self._processes and self._is_deepspeed(pid):
                found += self.to_stop(self.children(pid))
                continue
            found.append(pid)
            if pid in self._processes and is_shell(self._processes[pid].program):
                found += self.to_stop(self.without_filters(self.children(pid)))
        return found

    def to_notify(self, pids: Iterable[int], number: int) -> list[int]:
        """Return who gets a signal that should stop nothing. A parent that it would only kill is passed over."""
        found = []
        for pid in filter(self._processes.__contains__, pids):
            process, children = self._processes[pid], self.without_filters(self.children(pid))
            if children and (is_shell(process.program) or not process.handled >> (number - 1) & 1):
                found += self.to_notify(children, number)
            else:
                found.append(pid)
        return found

    def _is_deepspeed(self, pid: int) -> bool:
        """Return whether this is DeepSpeed's launcher, which must not get the stop signal.

        It would stop one rank at a time, with its data loaders, and kill it after 30 s, so the ranks could not save.
        """
        program = running_program(self.argv(pid))
        return program is not None and program.program == "deepspeed.launcher.launch"

    def without_filters(self, pids: Iterable[int]) -> list[int]:
        return [pid for pid in pids if self._processes[pid].program not in _FILTERS]


def send(pids: Iterable[int], number: int = signal.SIGKILL) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _read_process(pid: int) -> _Process:
    with open(f"/proc/{pid}/stat", "rb") as stat, open(f"/proc/{pid}/cmdline", "rb") as cmdline:
        fields = stat.read().rpartition(b")")[2].split()
        argv = tuple(os.fsdecode(cmdline.read().rstrip(b"\0")).split("\0"))
    return _Process(parent=int(fields[1]), argv=argv, handled=int(fields[30]) | int(fields[31]))
