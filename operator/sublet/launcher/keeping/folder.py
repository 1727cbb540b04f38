"""A job's output folder on a volume. The job's files are at its top, and Sublet's own records are in `.sublet`."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

RECORDS = ".sublet"
PARTIAL_PREFIX = ".sublet-partial-"
# A worker's log is kept in segments. When it grows past this many, those after the first are dropped, oldest first.
SEGMENT_BYTES, KEPT_SEGMENTS = 16 * 2**20, 4
# Files may not take the last of a volume's space, so that the log can still say what happened.
_ROOM_FOR_LOGS = 4 * 2**20
_CHUNK_BYTES = 2**20
_PLACING = threading.Lock()


class Writer(NamedTuple):
    """One worker of one attempt."""

    uid: str
    attempt: int
    worker: int


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to, which becomes `path` only if the block ends without an error."""
    partial = path.with_name(PARTIAL_PREFIX + secrets.token_hex(8))
    try:
        yield partial
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def inside(root: Path, name: str) -> Path:
    """Join a relative name to a folder. Raise OSError if a `..` or a link would lead out of that folder."""
    path = root / name
    if ".." in Path(name).parts or (path != root and not path.parent.resolve().is_relative_to(root.resolve())):
        raise OSError(errno.EPERM, "it leads out of the folder", name)
    return path


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root

    def prepare(self) -> None:
        self._records("files").mkdir(parents=True, exist_ok=True)

    def require_room(self, size: int) -> None:
        self.prepare()
        if size and shutil.disk_usage(self.root).free < size + _ROOM_FOR_LOGS:
            raise OSError(errno.ENOSPC, "the volume is full")

    def code(self, digest: str) -> Path:
        return self._records(f"code-{digest}.tar.gz")

    def open_code(self, digest: str) -> IO[bytes]:
        return self.code(digest).open("rb")

    def append_log(self, writer: Writer, offset: int, data: bytes) -> None:
        """Write a part of a worker's log. Repeating a call changes nothing."""
        folder = self._records(f"logs/{writer.uid}/{writer.attempt}-{writer.worker}")
        folder.mkdir(parents=True, exist_ok=True)
        while data:
            segment, start = divmod(offset, SEGMENT_BYTES)
            part, data = data[: SEGMENT_BYTES - start], data[SEGMENT_BYTES - start :]
            with open(os.open(folder / str(segment), os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
                file.seek(start)
                file.write(part)
            if segment >= KEPT_SEGMENTS:
                (folder / str(segment - KEPT_SEGMENTS + 1)).unlink(missing_ok=True)
            offset += len(part)

    def logs(self, uid: str) -> dict[tuple[int, int], list[Path]]:
        """Return the segments of a job's logs in order, by attempt and worker."""
        folders = self._records(f"logs/{uid}").glob("*-*")
        return {
            (int(attempt), int(worker)): sorted(folder.iterdir(), key=lambda segment: int(segment.name))
            for folder in folders
            for attempt, worker in [folder.name.split("-")]
        }

    def put(self, writer: Writer, name: str, content: IO[bytes], size: int) -> None:
        """Keep a file whole or not at all.

        If several workers keep the same name, the lowest worker's file gets it, and the others go under `workers/N/`.
        """
        self.require_room(size)
        partial = self._records(PARTIAL_PREFIX + secrets.token_hex(8))
        try:
            with partial.open("wb") as file:
                while size and (chunk := content.read(min(size, _CHUNK_BYTES))):
                    size -= file.write(chunk)
                if size:
                    raise OSError(errno.EIO, "it was cut short")
                file.flush()
                os.fsync(file.fileno())
            with self._turn(writer.uid):
                other = self._worker_of(writer.uid, name)
                if other is not None and other > writer.worker and os.path.exists(taken := inside(self.root, name)):
                    self._place(taken, writer.uid, other, f"workers/{other}/{name}")
                aside = other is not None and other < writer.worker
                self._place(partial, writer.uid, writer.worker, f"workers/{writer.worker}/{name}" if aside else name)
        finally:
            partial.unlink(missing_ok=True)

    def remove(self, writer: Writer, name: str) -> None:
        """Remove a file that this worker has kept, and has since deleted."""
        self.prepare()
        with self._turn(writer.uid):
            for kept in (name, f"workers/{writer.worker}/{name}"):
                if self._worker_of(writer.uid, kept) == writer.worker:
                    self._delete(kept)

    def forget(self, uid: str, code: str | None) -> None:
        """Remove all that one job has kept. Other files in the folder stay."""
        for record in self._records("files").glob("*"):
            with suppress(ValueError):
                if (found := json.loads(record.read_text()))["uid"] == uid:
                    self._delete(found["name"])
        shutil.rmtree(self._records(f"logs/{uid}"), ignore_errors=True)
        self._lock(uid).unlink(missing_ok=True)
        if code:
            self.code(code).unlink(missing_ok=True)
        for folder in (self._records("files"), self._records("logs"), self._records("")):
            with suppress(OSError):
                folder.rmdir()

    @contextmanager
    def _turn(self, uid: str) -> Iterator[None]:
        """Let one of a job's workers at a time change which file has which name.

        The workers are threads of the output server, or processes on several nodes if they mount the volume.
        """
        import fcntl  # The client imports this module too, and Windows has no fcntl.

        with _PLACING, self._lock(uid).open("ab") as lock:
            with suppress(OSError):  # A file system without locks can still keep files.
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _lock(self, uid: str) -> Path:
        return self._records(f"lock-{uid}")

    def _place(self, source: Path, uid: str, worker: int, name: str) -> None:
        (path := inside(self.root, name)).parent.mkdir(parents=True, exist_ok=True)
        self._record(name).write_text(json.dumps({"uid": uid, "worker": worker, "name": name}))
        os.replace(source, path)

    def _delete(self, name: str) -> None:
        (path := inside(self.root, name)).unlink(missing_ok=True)
        self._record(name).unlink(missing_ok=True)
        with suppress(OSError):  # This stops at the first folder that is not empty.
            while (path := path.parent) != self.root:
                path.rmdir()

    def _worker_of(self, uid: str, name: str) -> int | None:
        with suppress(OSError, ValueError):
            record = json.loads(self._record(name).read_text())
            return int(record["worker"]) if record["uid"] == uid else None
        return None

    def _record(self, name: str) -> Path:
        return self._records(f"files/{hashlib.sha256(os.fsencode(name)).hexdigest()[:32]}")

    def _records(self, name: str) -> Path:
        return inside(self.root, f"{RECORDS}/{name}")
