"""Start a pod's training processes, forward signals to them, and stop them all when one fails."""

from __future__ import annotations

import errno
import os
import signal
import subprocess
import time
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from typing import Callable

from .errors import LaunchError
from .frameworks.base import Process
from .loop import STOP_SIGNALS, Loop
from .output import Relay, log_line
from .process_tree import ProcessTree, send
from .report import Failure, Report

_KILL_SECONDS = 10  # How long to keep trying. A process that is stuck in a driver survives SIGKILL.
_DRAIN_SECONDS = 10


@dataclass(frozen=True)
class _Rank:
    number: int | None
    child: subprocess.Popen[bytes]
    relay: Relay


class Supervisor:
    def __init__(
        self, loop: Loop, report: Report, grace_seconds: int, other_children: Callable[[], Container[int]]
    ) -> None:
        """`other_children` returns the launcher's children that are not part of training, such as the GPU probe."""
        self._loop = loop
        self._report = report
        self._grace_seconds = grace_seconds
        self._other_children = other_children
        self._ranks: list[_Rank] = []
        self._failed: _Rank | None = None
        self._stop_signal: int | None = None
        self._kill_at = float("inf")
        self._signalled: set[int] = set()

    def run(self, command: Sequence[str], processes: Sequence[Process]) -> None:
        """Run the training until none of its processes is left. Its first failure goes into the report."""
        try:
            for process in processes:
                prefix = f"[rank {process.rank}] " if len(processes) > 1 else ""
                self._start(process.command or command, process, prefix)
            while self._alive() and time.monotonic() < self._kill_at:
                self._forward_signals(self._loop.tick())
                self._check_for_failure()
                if self._stop_signal is not None:
                    self._signal_new_children(self._stop_signal)
        finally:
            overdue = self._stop_signal is not None and self._alive()
            self._kill_the_rest()
        if overdue:
            log_line(f"Killed what was still running {self._grace_seconds} s after it was told to stop.")
        self._check_for_failure()
        deadline = time.monotonic() + _DRAIN_SECONDS
        for rank in self._ranks:
            rank.relay.drain(max(0, deadline - time.monotonic()))
        if self._failed and self._report.failure:
            self._report.failure = replace(self._report.failure, output=self._failed.relay.last_lines())

    def _start(self, command: Sequence[str], process: Process, prefix: str) -> None:
        try:
            child = self._loop.spawn(command, env=process.environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        except OSError as error:
            raise LaunchError(
                f"Cannot run {command[0]!r}: {error.strerror}. If it is a script, check its #! line.",
                exit_code=127 if error.errno == errno.ENOENT else 126,
            ) from error
        assert child.stdout
        assert child.stderr
        self._ranks.append(_Rank(process.rank, child, Relay(child.stdout, child.stderr, prefix)))

    def _alive(self) -> bool:
        if any(rank.child.returncode is None for rank in self._ranks):
            return True
        # A shell dies at once on SIGTERM, while the trainer that it started is still saving.
        return self._stop_signal is not None and bool(self._children(ProcessTree()))

    def _children(self, tree: ProcessTree) -> list[int]:
        """Return the training processes that were started here, and the orphans that they left."""
        return [pid for pid in tree.children(os.getpid()) if pid not in self._other_children()]

    def _forward_signals(self, signals: Sequence[int]) -> None:
        for number in signals:
            if number in STOP_SIGNALS:
                self._begin_stop(number)
            else:
                running = [rank.child.pid for rank in self._ranks if rank.child.returncode is None]
                send(ProcessTree().to_notify(running, number), number)

    def _check_for_failure(self) -> None:
        failed = (rank for child in self._loop.exit_order() for rank in self._ranks if rank.child is child)
        rank = next((rank for rank in failed if rank.child.returncode), None)
        if self._failed or rank is None:
            return
        self._failed, now = rank, time.time()
        rank.relay.drain(0.1)
        self._report.failure = Failure(now, rank.number, rank.child.returncode, rank.relay.last_lines())
        if self._stop_signal is None and len(self._ranks) > 1:
            log_line(
                f"Rank {rank.number} exited with code {rank.child.returncode}. Stopping this worker's other ranks."
            )
        self._begin_stop(signal.SIGTERM)

    def _begin_stop(self, number: int) -> None:
        """Begin to stop. Each process is signalled only once, as a second signal could interrupt its checkpoint."""
        if self._stop_signal is None:
            self._stop_signal = number
            self._kill_at = time.monotonic() + self._grace_seconds
        # Write the report now, because the kubelet's SIGKILL may come before the launcher finishes.
        self._report.write_termination_log()

    def _signal_new_children(self, number: int) -> None:
        """Signal the children that have not been signalled yet, such as the orphans of a wrapper that has died."""
        tree = ProcessTree()
        ranks = {rank.child.pid for rank in self._ranks}
        unsignalled = [pid for pid in self._children(tree) if pid not in self._signalled]
        targets = tree.to_stop({*ranks.intersection(unsignalled), *tree.without_filters(unsignalled)})
        send((pid for pid in targets if pid not in self._signalled), number)
        self._signalled.update(targets)

    def _kill_the_rest(self) -> None:
        """Kill whatever outlived the grace period or was left in the background, as the end of a container would."""
        deadline = time.monotonic() + _KILL_SECONDS
        while time.monotonic() < deadline:
            tree = ProcessTree()
            if not (children := self._children(tree)):
                return
            send(tree.descendants(children))
            self._loop.tick()
