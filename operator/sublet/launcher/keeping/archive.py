"""Send files and folders as a tar stream, in constant memory. Both ends of `sublet cp` use this."""

from __future__ import annotations

import errno
import os
import shutil
import sys
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import IO

from .folder import PARTIAL_PREFIX, RECORDS, inside, replacing

_CHUNK_BYTES = 2**20


def visible(folder: Path) -> list[Path]:
    """Return a folder's entries in order, without Sublet's own records and unfinished copies."""
    return sorted(
        each for each in folder.iterdir() if each.name != RECORDS and not each.name.startswith(PARTIAL_PREFIX)
    )


def walk(path: Path) -> Iterator[Path]:
    """Yield a path and everything under it. Only the first is followed if it is a link."""
    stack = [path]
    while stack:
        yield (each := stack.pop())
        if each.is_dir() and (each is path or not each.is_symlink()):
            stack += reversed(visible(each))


def pack(source: Path, stream: IO[bytes]) -> None:
    """Write a file or a folder under the name `.`. Raise OSError if it cannot be read."""
    source = source.resolve(strict=True)
    with tarfile.open(fileobj=stream, mode="w|", bufsize=_CHUNK_BYTES, copybufsize=_CHUNK_BYTES) as archive:  # type: ignore[call-overload]
        for path in walk(source):
            archive.inodes.clear()  # A second name of one file is sent as a file.
            member = archive.gettarinfo(path, path.relative_to(source).as_posix())
            if member and member.isfile():
                with path.open("rb") as file:
                    archive.addfile(member, file)
            elif member and (member.isdir() or member.issym()):
                archive.addfile(member)
            archive.members.clear()


def unpack(stream: IO[bytes], target: Path, name: str, *, into: bool, mode: Callable[[int], int]) -> Path:
    """Write what `pack` sent, and return where, or raise OSError. Each file appears whole or not at all.

    As with cp, it goes into `target` under `name` if that is a folder, or is meant as one. But a folder is merged into
    one of its own name, so that a copy can be repeated. With an empty `name`, a folder's contents go into `target`.
    """
    try:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=2**16) as archive:
            root = None
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                if root is None:
                    same = member.isdir() and target.name == name and not into
                    root = target / name if (into or target.is_dir()) and not same else target
                    root.parent.mkdir(parents=True, exist_ok=True)
                path = inside(root, str(PurePosixPath(member.name)))
                if member.issym() and path == root:  # `pack` never sends this, and later members would follow it.
                    raise OSError(errno.EPERM, "it leads out of the folder", member.name)
                _extract(archive, member, path, mode)
    except tarfile.TarError as error:
        raise OSError(errno.EIO, f"the copy was cut short ({error})") from error
    return root or target


def receive(path: str, name: str, into: bool) -> int:
    """Unpack standard input in a worker, and return the exit code."""
    try:
        with open(0, "rb", buffering=0) as stream:
            os.write(1, os.fsencode(unpack(stream, Path(path), name, into=into, mode=usual_mode)))
    except OSError as error:
        print(error, file=sys.stderr)
        return 1
    return 0


def usual_mode(mode: int) -> int:
    return 0o755 if mode & 0o100 else 0o644


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, path: Path, mode: Callable[[int], int]) -> None:
    if member.isdir():
        path.mkdir(exist_ok=True)
    elif member.issym():
        with replacing(path) as partial:
            partial.symlink_to(member.linkname)
    elif member.isfile() and (content := archive.extractfile(member)):
        with replacing(path) as partial:
            with partial.open("wb") as file:
                shutil.copyfileobj(content, file, _CHUNK_BYTES)
            partial.chmod(mode(member.mode))
            os.utime(partial, (member.mtime, member.mtime))
