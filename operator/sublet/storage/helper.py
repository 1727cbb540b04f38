"""The commands that a client runs in a helper pod, which mounts one claim and ends by itself when it is left unused."""

import fcntl
import heapq
import json
import os
import shutil
import signal
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from sublet.launcher.keeping import archive
from sublet.launcher.keeping.folder import Folder, inside, replacing
from sublet.storage import NOT_FOUND

_IN_USE = Path(tempfile.gettempdir(), "sublet-helper")
_UNUSED_FOR_SECONDS, _STALLED_FOR_SECONDS, _STOPS_WITHIN_SECONDS = 30, 600, 5


def stay(root: Path, *, open_up: bool) -> None:
    """Runs as the pod's first process. With `open_up`, it lets jobs of any uid write to the claim."""
    if open_up:
        with suppress(OSError):
            root.chmod(root.stat().st_mode | 0o777)
    stopping: list[float] = []

    def stop(*_: object) -> None:
        stopping.append(time.monotonic() + _STOPS_WITHIN_SECONDS)
        with suppress(ProcessLookupError):
            if os.getpid() == 1:  # The only other processes are this container's commands.
                os.kill(-1, signal.SIGTERM)

    signal.signal(signal.SIGTERM, stop)
    _IN_USE.touch()
    with _IN_USE.open() as lock:
        while not (stopping and time.monotonic() > stopping[0]):
            time.sleep(0.05)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                _IN_USE.touch()
                continue
            fcntl.flock(lock, fcntl.LOCK_UN)
            if stopping or time.time() > _IN_USE.stat().st_mtime + _UNUSED_FOR_SECONDS:
                return


class _Watched:
    """A stream that ends the command if the client stops without closing its connection, as when a laptop sleeps."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def read(self, size: int) -> bytes:
        signal.alarm(_STALLED_FOR_SECONDS)
        return self._stream.read1(size)  # type: ignore[attr-defined,no-any-return]

    def write(self, data: bytes) -> int:
        signal.alarm(_STALLED_FOR_SECONDS)
        return self._stream.write(data)


def run(root: Path, command: str, given: dict[str, Any]) -> int:
    """Runs one command on standard input and output. Paths are relative to the claim's root."""
    os.umask(0)  # The claim's other users may have any uid.
    for number in (signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, lambda *_: sys.exit(1))
    source: Any = _Watched(sys.stdin.buffer)
    sink: Any = _Watched(sys.stdout.buffer)
    with _IN_USE.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        _IN_USE.touch()
        try:
            _COMMANDS[command](root, inside(root, given.pop("path")), source, sink, **given)
        except OSError as error:
            name = f"{error.filename}: ".replace(str(root), "", 1) if error.filename else ""
            print(f"{name}{error.strerror or error}", file=sys.stderr)
            return NOT_FOUND if isinstance(error, FileNotFoundError) else 1
    return 0


def _list(root: Path, path: Path, source: IO[bytes], sink: IO[bytes], recursive: bool) -> None:
    path.lstat()
    top = path if path.is_dir() else path.parent
    for each in archive.walk(path) if recursive or top != path else archive.visible(path):
        if each != top:
            found, is_folder = each.lstat(), each.is_dir()
            entry = each.relative_to(top).as_posix(), is_folder, 0 if is_folder else found.st_size, found.st_mtime
            sink.write(json.dumps(entry).encode() + b"\n")


def _pack(root: Path, path: Path, source: IO[bytes], sink: IO[bytes]) -> None:
    archive.pack(path, sink)


def _unpack(root: Path, path: Path, source: IO[bytes], sink: IO[bytes], name: str, into: bool) -> None:
    written = archive.unpack(source, path, name, into=into, mode=lambda mode: 0o777 if mode & 0o100 else 0o666)
    sink.write(os.fsencode(written.relative_to(root)))


def _share_code(root: Path, path: Path, source: IO[bytes], sink: IO[bytes], digest: str, size: int | None) -> None:
    """Gives jobs their code, which is in the folder `path` or, if it has a `size`, comes on standard input.

    The first line of the input lists the jobs' folders. Each gets a hard link, so the code lasts as long as any job.
    """
    folders = [Folder(inside(root, name)) for name in json.loads(sys.stdin.buffer.readline())]
    original = Folder(path).code(digest)
    if size is not None:
        Folder(path).require_room(size)
        with replacing(original) as partial, partial.open("wb") as file:
            while size and (chunk := source.read(min(size, 2**20))):
                size -= file.write(chunk)
            if size:
                raise OSError("the upload was cut short")
    for folder in folders:
        folder.prepare()
        if not (copy := folder.code(digest)).exists():
            with replacing(copy) as partial:
                try:
                    os.link(original, partial)
                except OSError:  # Some network file systems have no hard links.
                    shutil.copyfile(original, partial)


def _forget(root: Path, path: Path, source: IO[bytes], sink: IO[bytes]) -> None:
    """Removes what jobs have kept. The first line of the input lists each one's folder, uid and code."""
    for name, uid, code in json.loads(sys.stdin.buffer.readline()):
        Folder(folder := inside(root, name)).forget(uid, code)
        with suppress(OSError):  # A sweep's folder goes with its last job. This stops at one that is not empty.
            while folder != root:
                folder.rmdir()
                folder = folder.parent


def _logs(
    root: Path,
    path: Path,
    source: IO[bytes],
    sink: IO[bytes],
    uid: str,
    attempt: int,
    workers: list[int] | None,
    tail: int | None,
) -> None:
    """Writes one attempt's lines in order of time, each after the index of its worker."""
    logs = Folder(path).logs(uid).items()
    chosen = [
        _lines(worker, parts) for (of, worker), parts in logs if of == attempt and worker in (workers or [worker])
    ]
    tails = chosen if tail is None else [iter(deque(each, tail)) for each in chosen]
    for line, worker in heapq.merge(*tails, key=lambda each: each[0][:27]):
        sink.write(b"%d %b" % (worker, line))


def _lines(worker: int, segments: list[Path]) -> Iterator[tuple[bytes, int]]:
    rest, expected = b"", 0
    for segment in segments:
        with segment.open("rb") as file:
            if int(segment.name) != expected:
                rest, _ = b"", file.readline()
                stamp = file.peek(28)[:28]
                yield stamp + b"sublet: The log was too long, so the part before this line was not kept.\n", worker
            for line in file:
                if (rest := rest + line).endswith(b"\n"):
                    yield rest, worker
                    rest = b""
        expected = int(segment.name) + 1


_COMMANDS: dict[str, Any] = {
    "list": _list,
    "pack": _pack,
    "unpack": _unpack,
    "share-code": _share_code,
    "forget": _forget,
    "logs": _logs,
}
