"""The base image: the public one, or a stand-in made from Debian packages where no registry can be reached."""

import hashlib
import os
import tempfile
from pathlib import Path

from dev import apt
from dev.console import say, step
from dev.images import engines
from dev.locking import locked
from dev.paths import CACHE
from dev.shell import run

PUBLIC = "docker.io/library/python:3.11-slim-bookworm"

_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_PACKAGES = "ca-certificates,netbase,tzdata,python3,python3-venv"
# As in the public image, python and pip live in /usr/local, and the C headers are there without a compiler.
_CUSTOMISE = """
python3 -m venv --system-site-packages /usr/local
cd /tmp
apt-get download libpython3.11-dev
dpkg-deb --fsys-tarfile libpython3.11-dev_*.deb | tar -x -C / ./usr/include
rm -rf /tmp/*.deb /usr/share/doc/* /usr/share/man/*/* /usr/share/locale/*
"""
_DOCKERFILE = """FROM scratch
ADD rootfs.tar /
ENV PATH=/usr/local/bin:/usr/local/sbin:/usr/sbin:/usr/bin:/sbin:/bin LANG=C.UTF-8
CMD ["python3"]
"""
_VERSION = hashlib.sha256((_PACKAGES + _CUSTOMISE + _DOCKERFILE).encode()).hexdigest()[:12]
_FOLDER = CACHE / f"base-{_VERSION}"
_ROOTFS = _FOLDER / "rootfs.tar"

STAND_IN = f"localhost/sublet/base:{_VERSION}"


def choose(*, publishing: bool) -> str:
    """Return the name of the base image to build on.

    Once a stand-in exists, local builds keep using it, so that a cached image needs no network at all.
    """
    if wanted := os.environ.get("SUBLET_BASE"):
        return STAND_IN if wanted == "stand-in" else wanted
    if _ROOTFS.exists() and not publishing:
        return STAND_IN
    engine = engines.choose()
    if engine.has(PUBLIC) or engine.pull(PUBLIC):
        return PUBLIC
    say(f"{PUBLIC} cannot be pulled, so images are built on a stand-in made from Debian packages.")
    return STAND_IN


def provide(base: str) -> None:
    """Make sure that the engine can start a build from `base`."""
    if base != STAND_IN:
        return
    with locked(_FOLDER / "lock", "the base image"):
        if not _ROOTFS.exists():
            _bootstrap()
        if not engines.choose().has(STAND_IN):
            with step("Importing the stand-in base image"):
                (_FOLDER / "Dockerfile").write_text(_DOCKERFILE)
                engines.choose().build(_FOLDER / "Dockerfile", _FOLDER, STAND_IN, {}, {})


def _bootstrap() -> None:
    apt.require({"mmdebstrap": "mmdebstrap", _KEYRING: "debian-archive-keyring"})
    with step("Making the stand-in base image"), tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        archive = Path(scratch, _ROOTFS.name)
        run(
            "mmdebstrap",
            "--mode=unshare",
            "--variant=apt",
            f"--keyring={_KEYRING}",
            f"--include={_PACKAGES}",
            "--dpkgopt=force-unsafe-io",
            '--aptopt=Acquire::Check-Valid-Until "false"',  # a mirror may be a snapshot
            '--customize-hook=chroot "$1" sh -ec "$CUSTOMISE"',
            '--customize-hook=: >"$1/etc/resolv.conf"; : >"$1/etc/hostname"',
            "bookworm",
            archive,
            env={"CUSTOMISE": _CUSTOMISE},
        )
        archive.rename(_ROOTFS)
