"""Archive the files that `ephemeral_files` finds, and put them back after a restart. This runs in the helper kernel."""

from __future__ import annotations

import contextlib
import filecmp
import os
import shutil
import stat
import tarfile
from typing import Any

from . import ephemeral_files
from .blocks import Sink, checksum, private_file
from .process import describe
from .store import DISK_RESERVE, read_json, write_json

MAX_BYTES = 1 << 30
MAX_FILES = 50_000
_PACKAGES = frozenset({"site-packages", "dist-packages", "conda-meta"})


def pack(
    folder: str,
    roots: list[str] | None,
    scratch: list[str],
    volumes: list[str],
    since: float,
    strict: bool,
    referenced: list[str],
) -> dict[str, Any]:
    """Write files.tar and files.json. Return whether any files were `packed`, and which were `lost` and why.

    With no `roots`, search what a restart erases. `referenced` are the paths in caches that variables point at.
    """
    files, folders = {}, {}
    roots = list(dict.fromkeys([*(ephemeral_files.erased_mounts() if roots is None else roots), *scratch]))
    for path, status in ephemeral_files.changed(roots, volumes, since, referenced):
        if stat.S_ISDIR(status.st_mode):
            folders[path] = status
        else:
            files[path] = status.st_size
        if len(files) > MAX_FILES:
            return {"lost": _describe_lost(files, f"there are over {MAX_FILES:,}")}
    if not folder:
        return {"lost": _describe_lost(files, "there is no volume to carry them on")}
    lost = {path: size for path, size in files.items() if not _can_restore(path)}
    why = "the notebook's user could not write them again"
    room = min(MAX_BYTES, shutil.disk_usage(folder).free - DISK_RESERVE)
    for path in sorted(files.keys() - lost.keys(), key=files.__getitem__):
        room -= files[path] + 2048  # Allow for tar's headers.
        if room < 0:
            lost[path], why = files[path], f"they exceed {MAX_BYTES >> 20} MiB or the volume's free space"
    if any(_is_package(path) for path in lost):  # Half of a package is worse than none, so leave out all packages.
        lost.update({path: size for path, size in files.items() if _is_package(path)})
        folders = {path: status for path, status in folders.items() if not _is_package(path)}
    kept = [path for path in files if path not in lost]
    listings = {path: os.listdir(path) for path in folders if _is_package(path)}
    if not any(map(_is_package, kept)) and _PACKAGES.isdisjoint(map(os.path.basename, listings)):
        listings = {}  # No package changed. Python only added bytecode.
    if (lost and strict) or not (kept or listings):
        return {"lost": _describe_lost(lost, why)}
    crc = _write(os.path.join(folder, "files.tar"), [*folders, *kept])
    write_json(folder, "files.json", {"crc32": crc, "since": since, "listings": listings})
    return {"packed": True, "lost": _describe_lost(lost, why)}


def _is_package(path: str) -> bool:
    return not _PACKAGES.isdisjoint(path.split(os.sep))


def _can_restore(path: str) -> bool:
    readable = os.path.islink(path) or os.access(path, os.R_OK)
    return readable and os.access(os.path.dirname(path), os.W_OK)


def _describe_lost(files: dict[str, int], why: str) -> str:
    largest = [path[-100:].encode(errors="replace").decode() for path in sorted(files, key=lambda path: -files[path])]
    more = f" and {len(files) - 3} more" if len(files) > 3 else ""
    return f"{', '.join(largest[:3])}{more} ({why})" if files else ""


def _write(path: str, members: list[str]) -> int:
    with private_file(path) as file:
        sink: Any = Sink(file)
        with tarfile.open(fileobj=sink, mode="w|", format=tarfile.PAX_FORMAT) as archive:
            for member in members:
                archive.inodes.clear()  # type: ignore[attr-defined]  # a hard link is stored as a file
                with contextlib.suppress(FileNotFoundError):
                    archive.add(member, recursive=False)
    if checksum(path) != sink.crc:
        raise OSError("the volume did not return what was written to it")
    return int(sink.crc)


def unpack(folder: str, since: float) -> list[str]:
    """Put the files back, and return the problems. A file that has changed `since` the restart is not replaced."""
    if not os.path.exists(os.path.join(folder, "files.json")):
        return []
    record, path = read_json(folder, "files.json"), os.path.join(folder, "files.tar")
    if checksum(path) != record["crc32"]:
        return ["the files from outside the volume (their archive is damaged)"]
    for place, names in record["listings"].items():
        _remove_uninstalled(place, set(names), record["since"])
    problems = []
    with tarfile.open(path) as archive:
        for member in archive:
            target = os.sep + member.name
            if ephemeral_files.is_runtime_file(target):  # Saves in format 1 may hold them.
                continue
            try:
                if not _extract(archive, member, target, since):
                    problems.append(f"{target} (written again since the restart; the newer file was kept)")
            except OSError as error:
                problems.append(f"{target} ({describe(error)})")
    return [problem.encode(errors="replace").decode() for problem in problems[:30]]


def _remove_uninstalled(place: str, names: set[str], since: float) -> None:
    """Delete the entries of a package folder that the user had removed, by an upgrade for example.

    The restart has brought them back from the image. Entries newer than `since` come from a newer image, and stay.
    """
    with contextlib.suppress(OSError):
        for entry in list(os.scandir(place)):
            if entry.name not in names and entry.stat(follow_symlinks=False).st_mtime < since:
                if entry.is_dir(follow_symlinks=False):
                    shutil.rmtree(entry.path)
                else:
                    os.remove(entry.path)


def _extract(archive: tarfile.TarFile, member: tarfile.TarInfo, target: str, since: float) -> bool:
    if member.isdir():
        os.makedirs(target, member.mode | 0o700, exist_ok=True)
        return True
    os.makedirs(os.path.dirname(target), exist_ok=True)
    temporary = os.path.join(os.path.dirname(target), "next.sublet-partial")
    try:
        with contextlib.suppress(FileNotFoundError):
            os.remove(temporary)
        if member.issym():
            os.symlink(member.linkname, temporary)
        else:
            source: Any = archive.extractfile(member)
            with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                shutil.copyfileobj(source, file)
            os.chmod(temporary, member.mode)
            os.utime(temporary, (member.mtime, member.mtime))
        if os.path.lexists(target) and os.lstat(target).st_ctime > since:
            if member.issym():
                return os.path.islink(target) and os.readlink(target) == member.linkname
            return filecmp.cmp(temporary, target, shallow=False)
        os.replace(temporary, target)
        return True
    finally:
        with contextlib.suppress(OSError):
            os.remove(temporary)
