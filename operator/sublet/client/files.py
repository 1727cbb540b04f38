"""Copies and lists files on claims and of jobs. A place is written CLAIM:/PATH or job/JOB:PATH."""

import json
import os
import posixpath
import re
import shutil
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, cast

from sublet.client._helper_pod import Feed, HelperPod
from sublet.client.errors import BadInput, SubletError
from sublet.launcher import delivery
from sublet.launcher.keeping import archive
from sublet.text import count, last_lines

if TYPE_CHECKING:
    from sublet.client.client import Client
    from sublet.client.workers import Workers

Progress = Callable[[int, int | None], None]
"""Is called with the bytes that have been sent so far, and with their total if that is known."""

_PLACE = re.compile(r"(?:(?P<job>jobs?|gtj)/|pvc/)?(?P<name>[a-z0-9][-.a-z0-9]*):(?P<path>.*)", re.DOTALL)


@dataclass(frozen=True)
class FileInfo:
    name: str
    is_folder: bool
    size: int
    modified: datetime


@dataclass(frozen=True)
class Place:
    namespace: str
    claim: str
    path: str
    """Relative to the claim's root."""

    @classmethod
    def parse(cls, client: "Client", text: "str | os.PathLike[str]") -> "Place | None":
        """Returns None for a local path."""
        return cls.of(client, found) if (found := _remote(text)) else None

    @classmethod
    def of(cls, client: "Client", found: re.Match[str]) -> "Place":
        """For a running job, this first waits until its workers have kept their latest files."""
        if found["job"]:
            return client.job(found["name"])._place(found["path"])
        return cls(client.namespace, found["name"], posixpath.normpath(found["path"].lstrip("/")))


def _remote(text: "str | os.PathLike[str]") -> re.Match[str] | None:
    """Splits CLAIM:/PATH or job/JOB:PATH into its parts. Returns None for a local path."""
    found = _PLACE.fullmatch(text) if isinstance(text, str) else None
    if found and ".." in found["path"].split("/"):
        raise BadInput(f"{text!r}: a path on a claim cannot contain ..")
    return found


class Counted:
    """Wraps a stream, and reports how much has passed through it."""

    def __init__(self, stream: IO[bytes], progress: Progress | None, total: int | None) -> None:
        self._stream, self._progress, self._total, self._done = stream, progress, total, 0

    def read(self, size: int) -> bytes:
        self._count(len(data := self._stream.read(size)))
        return data

    def write(self, data: bytes) -> int:
        self._count(self._stream.write(data))
        return len(data)

    def _count(self, size: int) -> None:
        self._done += size
        if self._progress:
            self._progress(min(self._done, self._total or self._done), self._total)


def list_files(client: "Client", place: Place, *, recursive: bool) -> list[FileInfo]:
    with HelperPod(client, place.namespace, place.claim) as helper:
        entries = map(json.loads, helper.run("list", path=place.path, recursive=recursive).splitlines())
    return [
        FileInfo(name, is_folder, size, datetime.fromtimestamp(time, UTC)) for name, is_folder, size, time in entries
    ]


def copy(
    client: "Client", source: "str | os.PathLike[str]", target: "str | os.PathLike[str]", progress: Progress | None
) -> str:
    """Returns where the copy is."""
    if "" in (source, target):
        raise BadInput("the name of the file or folder is empty")
    found, origin = _remote(target), Place.parse(client, source)
    into = os.fspath(target).endswith(("/", "/.", os.sep)) or bool(found and not found["path"])
    name = os.path.basename(os.fspath(source).rstrip("/")) if origin is None else posixpath.basename(origin.path)
    name = "" if name in (".", "..") or os.fspath(source).endswith("/.") else name
    if found and found["job"] and not (job := client.job(found["name"])).ended:
        if origin:
            raise BadInput(f"job {job.name} is running, so only local files can be copied into it")
        return _copy_into_workers(
            job._workers(), packer(Path(source).expanduser(), progress), found["path"], name, into
        )
    destination = Place.of(client, found) if found else None
    with ExitStack() as stack:
        feed: Feed
        if origin:
            helper = stack.enter_context(HelperPod(client, origin.namespace, origin.claim))
            packed: Any = Counted(stack.enter_context(helper.output_of("pack", path=origin.path)), progress, None)
            if destination is None:
                local = Path(target).expanduser()
                return str(archive.unpack(packed, local, name, into=into, mode=archive.usual_mode))
            feed = lambda stream: shutil.copyfileobj(packed, stream)  # noqa: E731
        elif destination:
            feed = packer(Path(source).expanduser(), progress)
        else:
            raise BadInput("one side must be a claim or a job, as in datasets:/images or job/NAME:outputs")
        helper = stack.enter_context(HelperPod(client, destination.namespace, destination.claim))
        written = helper.run("unpack", feed, path=destination.path, name=name, into=into)
        return f"{destination.claim}:{posixpath.normpath('/' + os.fsdecode(written))}"


def _copy_into_workers(workers: "Workers", feed: Feed, path: str, name: str, into: bool) -> str:
    """Writes to each worker's working directory, from where the worker keeps the files like its own."""
    command, written = delivery.tool("--unpack", json.dumps([path or ".", name, into])), b""
    for worker in workers.running or [0]:
        with workers.start(worker, command, stdin=True) as process:
            with suppress(BrokenPipeError):
                feed(cast("IO[bytes]", process))
            written = process.readall()
            if process.wait():
                raise SubletError(f"worker {worker}: {last_lines(process.errors().decode(errors='replace'), 1)}")
    return f"{os.fsdecode(written)} in {count(len(workers.running), 'worker')}"


def packer(source: Path, progress: Progress | None) -> Feed:
    """Returns what writes a local file or folder to a stream. It checks first that the source can be listed."""
    try:
        total = sum(
            each.stat().st_size
            for each in archive.walk(source.resolve(strict=True))
            if each.is_file() and not each.is_symlink()
        )
    except OSError as error:
        raise BadInput(f"cannot read {error.filename or source}: {error.strerror}") from None

    def feed(stream: IO[bytes]) -> None:
        counted: Any = Counted(stream, progress, total)
        try:
            archive.pack(source, counted)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise SubletError(f"cannot read {error.filename or source}: {error.strerror or error}") from None

    return feed
