"""Find when a document under the server's root folder was last saved.

This runs in the helper kernel, whose working directory is that folder.
"""

from __future__ import annotations

import collections
import contextlib
import os
import tempfile
import time
from datetime import datetime, timezone

_MAX_ENTRIES = 20_000
_MAX_PER_FOLDER = 2_000  # This stops one large data set from using up the whole search.
_SOURCE = frozenset({".ipynb", ".py", ".md", ".r", ".rmd", ".qmd", ".jl", ".sh", ".sql", ".tex", ".c", ".cpp", ".cu"})
# Training jobs that share the volume write these types too, so they count only if Jupyter's editor has opened them.
_TEXT = frozenset({".txt", ".yaml", ".yml", ".toml", ".json", ".cfg", ".ini"})


def _is_document(folder: str, name: str) -> bool:
    stem, suffix = os.path.splitext(name)
    if suffix.lower() in _TEXT:
        return os.path.exists(os.path.join(folder, ".ipynb_checkpoints", f"{stem}-checkpoint{suffix}"))
    return suffix.lower() in _SOURCE


def _file_system_time() -> float:
    """Return the file system's current time. A network volume has its own clock, which only a new file reveals."""
    try:
        with tempfile.TemporaryFile(prefix=".sublet-", dir=".") as file:
            return os.fstat(file.fileno()).st_mtime
    except OSError:  # The volume is full or read-only.
        return time.time()


def _text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).isoformat()


def last_edit() -> dict[str, str | None]:
    now = _file_system_time()
    latest, left, folders = 0.0, _MAX_ENTRIES, collections.deque(["."])
    while folders and left > 0:
        folder = folders.popleft()
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for _, entry in zip(range(_MAX_PER_FOLDER), entries):
                left -= 1
                if entry.name.startswith(".") or entry.name in ("site-packages", "node_modules", "__pycache__"):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif _is_document(folder, entry.name):
                    changed = entry.stat(follow_symlinks=False).st_mtime
                    if changed < now + 60:  # A date in the future would hide every edit until then.
                        latest = max(latest, changed)
    return {"time": _text(latest) if latest else None, "now": _text(now)}
