"""Find the latest save of this kernel's notebook, for a user whose kernel has crashed or was culled."""

from __future__ import annotations

import contextlib
import os
from typing import Any, NamedTuple

from . import store
from .process import initial_environment, shell


class Found(NamedTuple):
    folder: str
    stem: str


def latest(volumes: list[str]) -> Found | None:
    candidates = []
    for folder in store.complete_saves(volumes):
        with contextlib.suppress(OSError, ValueError, KeyError):
            made = os.path.getmtime(os.path.join(folder, "manifest.json"))
            kernels = store.read_manifest(folder)["kernels"]
            candidates += [
                (made, _closeness(each), Found(folder, each["stem"])) for each in kernels if _closeness(each)
            ]
    best = max((closeness for _, closeness, _ in candidates), default=0)
    # The paths "a.ipynb" and "work/a.ipynb" both end this notebook's full path, but only the longer one is its own.
    return max((each for each in candidates if each[1] == best), default=(0, 0, None))[2]


def _closeness(saved: dict[str, Any]) -> int:
    """Return how much of this notebook's path a saved kernel's path matches, or 0 if it is another notebook's."""
    own = "/" + initial_environment().get("JPY_SESSION_NAME", "")
    matches = [len(each["path"]) for each in saved["sessions"] if own.endswith("/" + each["path"])]
    # Jupyter restarts a kernel that has crashed under the same id, even if its notebook has been renamed.
    connection = getattr(getattr(getattr(shell(), "kernel", None), "parent", None), "connection_file", "")
    return max(matches, default=int(saved["id"] in connection))
