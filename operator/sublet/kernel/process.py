"""Facts about the process that this code runs in, and the state that Sublet keeps in it."""

from __future__ import annotations

import contextlib
import importlib
import os
import sys
from typing import Any, ClassVar

PACKAGE = __name__.rpartition(".")[0]
_CGROUPS = (
    ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory.stat", "anon", "shmem"),
    ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "/sys/fs/cgroup/memory/memory.stat", "total_rss", "total_shmem"),
)


class Loading:
    """The circumstances of the load that is under way, for the functions that rebuild objects."""

    trial = False
    """It is a trial load, which must use no GPU, change no file, and map arrays instead of reading them."""
    low_memory = False
    """Data whose GPU is absent is mapped from the save, because there is no room to read it."""
    untouched = True
    """The user has no variables in this kernel yet."""


class Saving:
    """The circumstances of the save that is under way."""

    displaced_signal_handlers: ClassVar[dict[int, Any]] = {}
    """The user's handlers, by signal, that the saver has replaced with its own until the save ends."""


def process_state() -> dict[str, Any]:
    """Return the dictionary in which Sublet keeps state in this process between calls.

    A kernel can outlive an upgrade of Sublet, and an old save's loader writes here too, so the keys must not change.
    """
    state: dict[str, Any] = vars(sys).setdefault("_sublet", {})
    return state


def shell() -> Any:
    return importlib.import_module("IPython").get_ipython()


def imported(name: str) -> Any:
    return importlib.import_module(name)


def describe(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:120]


def _read_numbers(path: str) -> dict[str, int]:
    with open(path) as file:
        rows = [line.split() for line in file]
    return {row[0].rstrip(":"): int(row[1]) for row in rows if len(row) > 1 and row[1].isdigit()}


def spare_memory() -> int:
    """Return how many more bytes this container can use, counting the page cache as free."""
    spare = _read_numbers("/proc/meminfo")["MemAvailable"] * 1024
    for limit_path, stat_path, *used in _CGROUPS:
        with contextlib.suppress(OSError, ValueError, KeyError), open(limit_path) as limit:
            stat = _read_numbers(stat_path)
            spare = min(spare, int(limit.read()) - sum(stat[name] for name in used))
    return spare


def require_memory(size: int) -> None:
    """Give up while that is still possible. Linux would kill the kernel, or its whole container."""
    if spare_memory() < size:
        raise MemoryError


def initial_environment() -> dict[str, str]:
    """Return the environment variables that this process started with."""
    try:
        with open("/proc/self/environ", "rb") as file:
            entries = os.fsdecode(file.read()).split("\0")
    except OSError:  # This is not Linux.
        return dict(os.environ)
    return {name: value for name, _, value in (entry.partition("=") for entry in entries) if name}
