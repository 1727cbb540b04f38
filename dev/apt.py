"""Installs or unpacks system packages, which are the only thing that the tooling puts outside the checkout."""

import os
from collections.abc import Mapping
from pathlib import Path

from dev.console import DevError, step
from dev.locking import locked
from dev.paths import CACHE
from dev.shell import run, succeeds, which

# apt fails if another process is updating its package lists, so our own processes take turns with this lock.
_LOCK = CACHE / "locks/apt"


def require(packages_by_need: Mapping[str, str]) -> None:
    """Install the package for each program, or absolute path, that is missing."""
    missing = sorted({package for need, package in packages_by_need.items() if not _present(need)})
    if not missing:
        return
    names = " ".join(missing)
    if not which("apt-get"):
        raise DevError(f"There is no apt on this machine. Install your system's equivalent of: {names}")
    if os.geteuid() != 0:
        raise DevError(f"Some system packages are missing. Run: sudo apt-get install {names}")
    with locked(_LOCK, "system packages"), step(f"Installing system packages with apt: {names}"):
        _update()
        install = ["apt-get", "install", "--yes", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"]
        run(*install, *missing, env={"DEBIAN_FRONTEND": "noninteractive"})


def unpack(package: str, directory: Path) -> None:
    """Put a package's files in `directory` without installing it, so that none of its services start."""
    if not which("apt-get"):
        raise DevError(f"The local cluster takes {package} from apt, which this machine lacks. Use Debian or Ubuntu.")
    download = ("apt-get", "download", package)
    with locked(_LOCK, "system packages"):
        try:
            run(*download, cwd=directory)
        except DevError:
            _update()
            run(*download, cwd=directory)
    for archive in directory.glob("*.deb"):
        run("dpkg", "--extract", archive, directory)
        archive.unlink()


def _present(need: str) -> bool:
    return Path(need).exists() if need.startswith("/") else which(need) is not None


def _update() -> None:
    # One broken third-party source fails the whole update, so a failure is ignored. If it matters, the next apt command
    # fails too.
    succeeds("apt-get", "update")
