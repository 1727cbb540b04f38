"""Unpacks containerd and busybox, which conda-forge lacks, from the host distribution's packages."""

import shutil
from pathlib import Path

from dev import apt
from dev.console import step
from dev.locking import locked
from dev.paths import CACHE

CONTAINERD = CACHE / "debian/containerd"
BUSYBOX = CACHE / "debian/busybox"


def ensure() -> None:
    with locked(CACHE / "locks/debian", "containerd and busybox"):
        for folder in (CONTAINERD, BUSYBOX):
            if not folder.exists():
                _unpack(folder)


def _unpack(folder: Path) -> None:
    with step(f"Unpacking {folder.name} from apt, without installing it"):
        partial = folder.with_suffix(".partial")
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir(parents=True)
        apt.unpack(folder.name, partial)
        partial.rename(folder)
