"""Create, commit, find and remove the folders that hold saves on the user's volume."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import pickle
import shutil
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

from . import reader, reopen_sessions

# Leave this much free, because a full volume would stop the user from saving the notebook itself.
DISK_RESERVE = 8 << 20
_MAX_UNSYNCED = 64 << 20
_PARTIAL = ".partial"
_RESTORED = "restored.json"
_LEFTOVER_SECONDS = 24 * 3600  # Newer leftovers are kept, because another pod may share the volume and be saving now.


@contextlib.contextmanager
def private_file(path: str) -> Iterator[BinaryIO]:
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        yield file
        _flush_to_disk(file)


def _flush_to_disk(file: BinaryIO) -> None:
    """Write a file to disk, and drop it from the page cache.

    Unwritten pages count against the pod's memory limit. Dropping them also makes the later checksum read the disk.
    """
    file.flush()
    os.fsync(file.fileno())
    reader.drop_cache(file)


class Sink:
    """A writer that counts and checksums its data. With no file it only counts, to measure a save beforehand."""

    def __init__(self, file: BinaryIO | None = None) -> None:
        self.file = file
        self.size = 0
        self.crc = 0
        self._unsynced = 0

    def write(self, data: Any) -> None:
        view = memoryview(data)
        self.size += view.nbytes
        if self.file and view.nbytes:
            view = data.raw() if isinstance(data, pickle.PickleBuffer) else view.cast("B")
            for start in range(0, len(view), reader.CHUNK):
                chunk = view[start : start + reader.CHUNK]
                self.crc = zlib.crc32(chunk, self.crc)
                self.file.write(chunk)
                self._unsynced += len(chunk)
                if self._unsynced >= _MAX_UNSYNCED:
                    _flush_to_disk(self.file)
                    self._unsynced = 0

    def add(self, size: int, chunks: Iterable[memoryview]) -> tuple[int, int, int]:
        """Append one block of data, and return its offset, size and checksum."""
        self.write(bytes(-self.size % 64))
        offset, crc = self.size, 0
        if self.file:
            for chunk in chunks:
                crc = zlib.crc32(chunk, crc)
                self.write(chunk)
        self.size = offset + size
        return offset, size, crc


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


def find_earlier(volumes: list[str], name: str, server_started: str) -> dict[str, Any]:
    """Find a save with this name from before a restart. It is the only copy of that state, and must be kept."""
    for root in [root for volume in volumes for root in _roots(volume)]:
        path = os.path.join(root, name)
        with contextlib.suppress(OSError):
            manifest = reader.read_manifest(path)
            if manifest["server_started"] != server_started and not os.path.exists(os.path.join(path, _RESTORED)):
                return {"path": path, "skipped": manifest["skipped"]}
    return {}


def _programs() -> dict[str, str]:
    importer: Any = reader.__loader__
    return {
        "load.py": importer.get_source(reader.__name__),
        "pickler.py": importer.get_source(reader.CLOUDPICKLE),
        reopen_sessions.CONFIG_FILE: importer.get_source(reopen_sessions.__name__) + "\n\ninstall(__file__)\n",
    }


def prepare(volumes: list[str], name: str) -> dict[str, Any]:
    """Make the folder that the kernels write to, with the programs that reopen the save or load it by hand."""
    volume = _choose_volume(volumes)
    if volume is None:
        return {"reason": "NoVolume", "cause": "it has no writable persistent volume"}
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
            for file_name, program in _programs().items():
                with private_file(os.path.join(folder, file_name)) as file:
                    file.write(program.encode())
            return {"path": folder}
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return {"reason": "NoSpace", "cause": f"its volume at {volume} is full"}
            problem = error.strerror
    return {"reason": "NoVolume", "cause": f"its volume at {volume} cannot be written to ({problem})"}


def commit(folder: str, manifest: dict[str, Any]) -> dict[str, Any]:
    write_json(folder, "manifest.json", {"format": reader.FORMAT, **manifest})
    _sync(folder)
    path = folder.removesuffix(_PARTIAL)
    remove(path)
    os.rename(folder, path)
    _sync(os.path.dirname(path))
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
        if reader.read_manifest(path)["server_started"] != server_started:
            return
    remove(path)


def inspect_save(path: str) -> dict[str, Any]:
    """Return the saved kernels or, if the save is already restored, the marks that `mark_restored` recorded."""
    if os.path.exists(os.path.join(path, _RESTORED)):
        marks = reader.read_json(path, _RESTORED)
        mark_restored(path, marks)  # The earlier clean-up may have been interrupted.
        return {"restored": marks}
    return {"kernels": reader.read_manifest(path)["kernels"]}


def mark_restored(path: str, marks: dict[str, str]) -> None:
    """Delete a restored save's data. One small file stays, to tell a repeated restore that the save was not lost."""
    write_json(path, _RESTORED, marks)
    _sync(path)
    for name in os.listdir(path):
        # NFS renames a deleted file to .nfs* while it is still mapped.
        if name != _RESTORED and not name.startswith(".nfs"):
            os.remove(os.path.join(path, name))
