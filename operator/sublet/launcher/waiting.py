"""Wait for the other workers, with one deadline for all the waits."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from typing import Callable, TypeVar

from .errors import Interrupted, LaunchError
from .loop import Loop
from .network import resolves
from .output import log_line

T = TypeVar("T")

_RETRY_SECONDS = 0.25
_QUIET_SECONDS = 2


class Waiter:
    def __init__(self, loop: Loop, seconds: float) -> None:
        self._loop = loop
        self._seconds = seconds
        self._deadline = time.monotonic() + seconds

    def until(self, attempt: Callable[[], T | None], awaited: Callable[[], str]) -> T:
        """Repeat `attempt` until its result is true, and return that. `awaited` says what is being waited for."""
        results: list[T] = []

        def repeat() -> None:
            while not (result := attempt()):
                time.sleep(_RETRY_SECONDS)
            results.append(result)

        # Use a thread, because a DNS lookup can block for many seconds and no signal interrupts it.
        thread = threading.Thread(target=repeat, daemon=True)
        thread.start()
        thread.join(0.02)
        announce_at = time.monotonic() + _QUIET_SECONDS
        while not results:
            if time.monotonic() > self._deadline:
                raise LaunchError(
                    f"Gave up after {self._seconds:g} s of waiting for {awaited()}. Check that the job's other workers "
                    "have started, that cluster DNS works, and that no NetworkPolicy separates the workers."
                )
            if time.monotonic() > announce_at:
                log_line(f"Waiting for {awaited()}.")
                announce_at += 30
            for number in self._loop.tick():
                raise Interrupted(number)
        return results[0]

    def until_resolved(self, hosts: Sequence[str]) -> None:
        pending = list(hosts)

        def all_resolve() -> bool:
            while pending and resolves(pending[0]):
                del pending[0]
            return not pending

        self.until(all_resolve, lambda: f"{(pending[:1] or hosts)[0]} to resolve")
