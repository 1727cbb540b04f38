"""Prints the Python stacks of the training's processes. `site/sitecustomize.py` has prepared each of them."""

from __future__ import annotations

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from .container import process_environment
from .process_tree import ProcessTree

_SIGNAL_OFFSET = 9
_ANSWERS_WITHIN_SECONDS = 3


def print_stacks() -> int:
    tree, seen = ProcessTree(), set()
    # Parents come first. A forked child, such as a DataLoader's worker, shares its parent's file and is left out.
    for pid in tree.descendants(tree.children(0)):
        with suppress(OSError):
            file = next((each for each in Path(f"/proc/{pid}/fd").iterdir() if _is_for_stacks(each)), None)
            if file and file.stat().st_ino not in seen:
                seen.add(file.stat().st_ino)
                rank = process_environment(pid).get("RANK") or process_environment(pid).get("HOROVOD_RANK")
                heading = f"{f'rank {rank}, ' if rank else ''}process {pid}: {' '.join(tree.argv(pid))[:200]}"
                sys.stdout.buffer.write(os.fsencode(heading) + b"\n" + _ask(pid, file) + b"\n")
    if not seen:
        print("No Python process of the training is running, or it was started with -I, -E or its own PYTHONPATH.")
    return 0 if seen else 1


def _is_for_stacks(descriptor: Path) -> bool:
    with suppress(OSError):
        return os.readlink(descriptor).startswith("/memfd:sublet-stacks")
    return False


def _ask(pid: int, file: Path) -> bytes:
    start = size = file.stat().st_size
    os.kill(pid, signal.SIGRTMIN + _SIGNAL_OFFSET)
    deadline = time.monotonic() + _ANSWERS_WITHIN_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.05)
        before, size = size, file.stat().st_size
        if start < size == before:
            return file.read_bytes()[start:]
    return b"It does not answer. It is stopped, or is waiting in a driver or a file system.\n"
