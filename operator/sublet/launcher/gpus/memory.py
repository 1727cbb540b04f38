"""How close the container is to its memory limit."""

from __future__ import annotations

import os
from contextlib import suppress

_TIGHT = 0.75
# For cgroup v2 and v1: the limit's file, the statistics file, and its rows for memory that Linux cannot reclaim.
_LAYOUTS = (
    ("memory.max", "memory.stat", ("anon", "shmem")),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", ("rss", "shmem")),
)


def memory_is_tight() -> bool:
    root = os.environ.get("SUBLET_CGROUP_DIR", "/sys/fs/cgroup")
    for limit_file, stat_file, rows in _LAYOUTS:
        # With no limit the file says "max", which raises ValueError.
        with suppress(OSError, ValueError), open(f"{root}/{limit_file}") as limit, open(f"{root}/{stat_file}") as stat:
            return _TIGHT * int(limit.read()) < sum(int(size) for row, size in map(str.split, stat) if row in rows)
    return False
