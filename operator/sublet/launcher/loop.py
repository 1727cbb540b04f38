"""The main loop, which does the duties of PID 1: it catches signals and reaps all children, including orphans."""

from __future__ import annotations

import os
import select
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Callable

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
FORWARDED_SIGNALS = (signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)

_TICK_SECONDS = 0.1
_PR_SET_CHILD_SUBREAPER = 36


class Loop:
    """The main thread waits only in `tick`, so that no wait misses a signal or leaves zombies."""

    def __init__(self) -> None:
        self.callbacks: list[Callable[[], None]] = []  # These run on every tick.
        self.stop_requested = False
        self._running: dict[int, subprocess.Popen[bytes]] = {}
        self._exited: list[subprocess.Popen[bytes]] = []
        self._signals, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        for number in (*STOP_SIGNALS, *FORWARDED_SIGNALS, signal.SIGCHLD):
            signal.signal(number, lambda *_: None)
        _adopt_orphans()

    def spawn(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        """Start a child. Never poll it or wait for it: `tick` sets its `returncode`, to 128+n for signal n."""
        child = subprocess.Popen(command, start_new_session=True, **options)
        self._running[child.pid] = child
        return child

    def tick(self) -> list[int]:
        """Wait briefly, reap children and run the callbacks. Return the signals that arrived."""
        ready, _, _ = select.select([self._signals], [], [], _TICK_SECONDS)
        signals = [number for number in os.read(self._signals, 256) if number != signal.SIGCHLD] if ready else []
        self.stop_requested = self.stop_requested or any(number in STOP_SIGNALS for number in signals)
        self._reap()
        for callback in self.callbacks:
            callback()
        return signals

    def exit_order(self) -> list[subprocess.Popen[bytes]]:
        """Return the children from `spawn` that have exited, earliest first."""
        return list(self._exited)

    def _reap(self) -> None:
        with suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if pid == 0:
                    return
                if child := self._running.pop(pid, None):
                    code = os.waitstatus_to_exitcode(status)
                    child.returncode = 128 - code if code < 0 else code
                    self._exited.append(child)


def _adopt_orphans() -> None:
    """Become a subreaper. PID 1 adopts orphans anyway, but with `shareProcessNamespace` this is not PID 1."""
    with suppress(ImportError, OSError, AttributeError):
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
