"""Create, commit, find and remove the folders that hold saves on the user's volume."""

from __future__ import annotations

import contextlib
import errno
import glob
import json
import os
import shutil
from typing import Any

from .blocks import private_file

FORMAT = 2
# Leave this much free, because a full volume would stop the user from saving the notebook itself.
DISK_RESERVE = 8 << 20
_PARTIAL = ".partial"
_RESTORED = "restored.json"
_LEFTOVER_SECONDS = 24 * 3600  # Newer leftovers are kept, because another pod may share the volume and be saving now.
_LOAD_PY = """

def load_kernel(folder, stem, namespace, untouched):
    return call("loader.load_kernel", folder, stem, namespace, untouched)


def load(namespace, notebook=None):
    '''Load the save that holds this file. If it has several notebooks, pass the path of one.'''
    call("loader.load", os.path.dirname(os.path.abspath(__file__)), namespace, notebook)
"""


def read_json(folder: str, name: str) -> Any:
    with open(os.path.join(folder, name), encoding="utf-8") as file:
        return json.load(file)


def read_manifest(folder: str) -> Any:
    manifest = read_json(folder, "manifest.json")
    if manifest["format"] > FORMAT:
        raise ValueError(f"the save has format {manifest['format']}, and this release reads formats up to {FORMAT}")
    return manifest


def write_json(folder: str, name: str, value: object) -> None:
    path = os.path.join(folder, name)
    with private_file(path + _PARTIAL) as file:
        file.write(json.dumps(value, indent=1).encode())
    os.replace(path + _PARTIAL, path)


def _sync(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    with contextlib.suppress(OSError):  # Some network file systems cannot sync a folder.
        os.fsync(descriptor)
    os.close(descriptor)


def _contains(folder: str, path: str) -> bool:
    return os.path.join(os.path.realpath(path), "").startswith(os.path.join(os.path.realpath(folder), ""))


def _choose_volume(volumes: list[str]) -> str | None:
    """Choose the volume for saves, preferring the one with the user's home folder or working directory.

    There is no fallback if it is full, because a save holds secrets and the other volumes may be shared.
    """
    places = (os.path.expanduser("~"), ".")
    for place in places:
        holders = [volume for volume in volumes if _contains(volume, place)]
        if holders:
            # Volumes can be nested, so take the innermost.
            return max(holders, key=lambda volume: len(os.path.realpath(volume)))
    inside = [volume for volume in volumes if any(_contains(place, volume) for place in places)]
    return min(inside or volumes, key=lambda volume: not os.access(volume, os.W_OK), default=None)


def _roots(volume: str) -> list[str]:
    """Return the folders that can hold saves. The second is for a volume on which another user owns the first."""
    return [os.path.join(volume, name) for name in (".sublet", f".sublet-{os.getuid()}")]


def _remove_leftovers(root: str, now: float) -> None:
    for entry in list(os.scandir(root)):
        leftover = entry.name.endswith(_PARTIAL) or os.path.exists(os.path.join(entry.path, _RESTORED))
        if leftover and entry.stat().st_mtime < now - _LEFTOVER_SECONDS:
            shutil.rmtree(entry.path, ignore_errors=True)


def complete_saves(volumes: list[str]) -> list[str]:
    patterns = [os.path.join(glob.escape(root), "*", "manifest.json") for volume in volumes for root in _roots(volume)]
    folders = [os.path.dirname(path) for pattern in patterns for path in glob.glob(pattern)]
    return [folder for folder in folders if not folder.endswith(_PARTIAL)]


def find_earlier(volumes: list[str], name: str, server_started: str) -> dict[str, Any]:
    """Find a save with this name from before a restart. It is the only copy of that state, and must be kept."""
    for root in [root for volume in volumes for root in _roots(volume)]:
        path = os.path.join(root, name)
        with contextlib.suppress(OSError):
            manifest = read_manifest(path)
            if manifest["server_started"] != server_started and not os.path.exists(os.path.join(path, _RESTORED)):
                return {"path": path, "skipped": manifest["skipped"]}
    return {}


def prepare(volumes: list[str], name: str) -> dict[str, Any]:
    """Make the folder that the kernels write to, with the program that loads the save."""
    volume = _choose_volume(volumes)
    if volume is None:
        return {"reason": "NoVolume", "cause": "it has no writable persistent volume"}
    importer: Any = __loader__  # type: ignore[name-defined]
    for root in _roots(volume):
        folder = os.path.join(root, name + _PARTIAL)
        try:
            with contextlib.suppress(FileExistsError):
                os.mkdir(root, 0o700)
            shutil.rmtree(folder, ignore_errors=True)
            # Touch the folder to read the volume's own clock, which on a network volume is not this machine's.
            os.utime(root)
            _remove_leftovers(root, os.path.getmtime(root))
            os.mkdir(folder, 0o700)
            with private_file(os.path.join(folder, "load.py")) as file:
                file.write((importer.program() + _LOAD_PY).encode())
            return {"path": folder}
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return {"reason": "NoSpace", "cause": f"its volume at {volume} is full"}
            problem = error.strerror
    return {"reason": "NoVolume", "cause": f"its volume at {volume} cannot be written to ({problem})"}


def commit(folder: str, manifest: dict[str, Any], spare: bool = False) -> dict[str, Any]:
    """Complete a save. A `spare` one was made only as a check, so no restart will restore it."""
    write_json(folder, "manifest.json", {"format": FORMAT, **manifest})
    if spare:
        write_json(folder, _RESTORED, {})
    _sync(folder)
    path = folder.removesuffix(_PARTIAL)
    remove(path)
    os.rename(folder, path)
    _sync(os.path.dirname(path))
    if spare:
        _keep_as_spare(path)
    return {"path": path}


def remove(path: str) -> None:
    root, name = os.path.split(path)
    if not os.path.basename(root).startswith(".sublet") or not name.strip("."):
        raise ValueError("that folder is not a save")
    with contextlib.suppress(FileNotFoundError):
        if not path.endswith(_PARTIAL):
            # The manifest goes first, so that a half-deleted save never looks complete.
            os.remove(os.path.join(path, "manifest.json"))
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(path)


def discard(path: str, server_started: str) -> None:
    """Remove a save, unless an earlier run of the server made it. In that case it is the only copy of the state."""
    with contextlib.suppress(FileNotFoundError):
        if read_manifest(path)["server_started"] != server_started:
            return
    remove(path)


def inspect_save(path: str) -> dict[str, Any]:
    """Return the saved kernels or, if the save is already restored, the marks that `mark_restored` recorded."""
    if os.path.exists(os.path.join(path, _RESTORED)):
        return {"restored": read_json(path, _RESTORED)}
    return {"kernels": read_manifest(path)["kernels"]}


def mark_restored(path: str, marks: dict[str, str]) -> None:
    write_json(path, _RESTORED, marks)
    _sync(path)
    _keep_as_spare(path)


def _keep_as_spare(path: str) -> None:
    """Keep a save that no restart needs, for `%sublet restore`, in place of older ones of the same notebooks.

    It is not kept if the volume would then lack the room for another like it.
    """
    notebooks = _notebooks_in(path)
    for other in _spares(os.path.dirname(path)):
        if other != path and _notebooks_in(other) <= notebooks:
            _delete_data(other)
    if shutil.disk_usage(path).free - DISK_RESERVE < sum(entry.stat().st_size for entry in os.scandir(path)):
        _delete_data(path)


def _notebooks_in(path: str) -> set[str]:
    with contextlib.suppress(OSError, ValueError):
        return {session["path"] for kernel in read_manifest(path).get("kernels", []) for session in kernel["sessions"]}
    return set()


def _spares(root: str) -> list[str]:
    folders = map(os.path.dirname, glob.glob(os.path.join(glob.escape(root), "*", _RESTORED)))
    return [folder for folder in folders if not folder.endswith(_PARTIAL) and len(os.listdir(folder)) > 1]


def delete_spares(folder: str) -> bool:
    """Make room for the save in `folder`. Return whether there was anything to delete."""
    before = shutil.disk_usage(folder).free
    for spare in _spares(os.path.dirname(folder)):
        _delete_data(spare)
    return shutil.disk_usage(folder).free > before


def _delete_data(path: str) -> None:
    """One small file stays, to tell a repeated restore that the save was not lost."""
    # The manifest goes first, so that a half-deleted save never looks complete.
    for name in sorted(os.listdir(path), key=lambda name: name != "manifest.json"):
        # NFS renames a deleted file to .nfs* while it is still mapped.
        if name != _RESTORED and not name.startswith(".nfs"):
            os.remove(os.path.join(path, name))
