"""Copy the files that training writes in its working directory to the job's output folder."""

from __future__ import annotations

import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from .folder import RECORDS, Folder, Writer
from .remote import RemoteFolder, is_unreachable

_SKIPPED_FOLDERS = ("__pycache__", ".cache", RECORDS)
_SETTLED_SECONDS = 2


class _Version(NamedTuple):
    size: int
    modified: int
    inode: int


class FileCopy:
    """Compares the directory with how it was at the start. Volumes that are mounted inside it keep their own files."""

    def __init__(self, folder: Folder | RemoteFolder, writer: Writer, directory: str) -> None:
        self._folder, self._writer, self._directory = folder, writer, directory
        self._left_out = _mount_points() - {directory}
        if directory == "/":  # An image with no working directory. Its own folders hold caches and temporary files.
            self._left_out.update(entry.path for entry in os.scandir("/") if entry.is_dir())
        self._known = dict(self._scan())
        self._kept: set[str] = set()

    def sync(self, *, everything: bool) -> dict[str, OSError]:
        """Copy what has changed, and return the error for each file that could not be copied.

        Without `everything`, a file that may still be being written waits for the next call.
        """
        found, failed = dict(self._scan()), {}
        changed = [name for name, version in found.items() if version != self._known.get(name)]
        # Small files go first, so that a downloaded dataset cannot take the room of a model.
        changed.sort(key=found.__getitem__)
        for index, name in enumerate(changed):
            if everything or abs(time.time() - found[name].modified / 1e9) > _SETTLED_SECONDS:
                try:
                    self._copy(name)
                except OSError as error:
                    failed[name] = error
                    if is_unreachable(error):
                        return dict.fromkeys(changed[index:], error) | failed
        # After a failure, deleted files stay in the folder, because what replaces them may not be there.
        for name in () if failed else self._kept - found.keys():
            with suppress(OSError):
                self._folder.remove(self._writer, name)
                self._kept.remove(name)
                del self._known[name]
        return failed

    def _copy(self, name: str) -> None:
        with suppress(FileNotFoundError), open(os.path.join(self._directory, name), "rb") as file:
            version = _version(os.fstat(file.fileno()))
            self._folder.put(self._writer, name, file, version.size)
            self._known[name] = version
            self._kept.add(name)

    def _scan(self) -> Iterator[tuple[str, _Version]]:
        for parent, folders, files in os.walk(self._directory):
            folders[:] = [
                name
                for name in folders
                if name not in _SKIPPED_FOLDERS and os.path.join(parent, name) not in self._left_out
            ]
            for path in {os.path.join(parent, name) for name in files} - self._left_out:
                with suppress(OSError):
                    # A link such as best.pt is kept as the file that it leads to, unless that is on a volume.
                    is_own = not os.path.islink(path) or not self._on_a_volume(os.path.realpath(path))
                    if is_own and stat.S_ISREG((found := os.stat(path)).st_mode):
                        yield os.path.relpath(path, self._directory), _version(found)

    def _on_a_volume(self, path: str) -> bool:
        return any(path.startswith(f"{mount}/") for mount in self._left_out)


def _version(found: os.stat_result) -> _Version:
    return _Version(found.st_size, found.st_mtime_ns, found.st_ino)


def _mount_points() -> set[str]:
    with open("/proc/self/mountinfo", encoding="utf-8", errors="surrogateescape") as table:
        return {re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), line.split(" ")[4]) for line in table}
