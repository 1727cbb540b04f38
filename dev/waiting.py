"""Waiting for a condition."""

import time
from collections.abc import Callable

from dev.console import DevError


def wait_until(condition: Callable[[], object], what: str, timeout: float = 600) -> None:
    """Poll until `condition` is true.

    The default time-out is long, because starting the cluster takes minutes under emulation. A crash is still reported
    quickly, because the conditions raise an error for it.
    """
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise DevError(f"Gave up after {timeout:.0f} s of waiting for {what}.")
        time.sleep(0.2)
