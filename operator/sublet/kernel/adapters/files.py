"""Open files are opened again, in the same mode and at the same position."""

from __future__ import annotations

import contextlib
import io
import os
import stat
import tempfile
from collections.abc import Iterator
from typing import Any, Callable

from ..blocks import CHUNK, Block, Sink, StoredBlock, private_file
from ..instances import copy_directly, with_attributes
from ..recipe import NOW, OnlyCopy, Recipe, Transient, adapter, call_method


@adapter("_io.BytesIO", "_io.StringIO")
def _for_file_in_memory(file: Any) -> Recipe | None:
    return Recipe(type(file)).then(call_method, "close") if file.closed else None


@adapter("_io._IOBase")
def _for_other_stream(stream: Any) -> Recipe:
    if not stream.closed and stream.writable():
        raise OnlyCopy("a file that is still being written")
    raise Transient("a file handle")


@adapter("mmap.mmap")
def _for_memory_map(mapping: Any) -> Recipe:
    if mapping.closed or memoryview(mapping).readonly:
        raise Transient("a file handle")
    raise OnlyCopy("a writable memory map")


@adapter("_io.FileIO")
def _for_raw_file(file: Any) -> Recipe:
    if file.closed:
        return with_attributes(Recipe(_closed, file.mode), file)
    descriptor = file.fileno()
    status, path = os.fstat(descriptor), os.readlink(f"/proc/self/fd/{descriptor}")
    if not stat.S_ISREG(status.st_mode) and path != os.devnull:
        raise Transient("a pipe or a device")
    if status.st_nlink:
        recipe = Recipe(_reopen, path, file.mode)
    else:  # The file has no name, so this handle has the only copy.
        recipe = Recipe(_new_nameless, Block(status.st_size, lambda sink: _copy(descriptor, sink)), file.mode)
    recipe.then(call_method, "seek", file.tell())
    return with_attributes(recipe, file) if status.st_nlink else recipe.trusted()


def _closed(mode: str) -> Any:
    with _reopen(os.devnull, mode) as file:
        return file


def _reopen(path: str, mode: str) -> Any:
    return io.FileIO(
        path, mode, opener=lambda name, flags: os.open(name, flags & ~(os.O_CREAT | os.O_EXCL | os.O_TRUNC))
    )


def _copy(descriptor: int, sink: Sink) -> None:
    for start in range(0, os.fstat(descriptor).st_size, CHUNK):
        sink.write(os.pread(descriptor, CHUNK, start))


def _new_nameless(block: StoredBlock, mode: str) -> Any:
    with tempfile.TemporaryFile() as file:
        file.write(block.view())
        file.flush()
        return io.FileIO(os.dup(file.fileno()), mode)


@adapter("_io.BufferedReader", "_io.BufferedWriter", "_io.BufferedRandom")
def _for_buffered_file(file: Any) -> Recipe:
    return _for_wrapper(file, file.raw, {})


@adapter("_io.TextIOWrapper")
def _for_text_file(file: Any) -> Recipe:
    options = {name: getattr(file, name) for name in ("encoding", "errors", "line_buffering", "write_through")}
    return _for_wrapper(file, file.buffer, options)


def _for_wrapper(file: Any, inner: Any, options: dict[str, Any]) -> Recipe:
    if type(file).__module__ != "_io":
        return _for_other_stream(file)
    if file.closed:
        raw = getattr(inner, "raw", inner)
        if type(raw) is not io.FileIO:
            raise Transient("a file handle")
        return with_attributes(Recipe(_closed_wrapper, type(file), raw.name, raw.mode), file)
    if not file.seekable():
        raise Transient("a pipe or a device")
    if file.writable():
        file.flush()
    try:
        position = file.tell()
    except OSError:
        raise Transient("a file that is being read line by line") from None
    return with_attributes(Recipe(_wrap, type(file), inner, options, position), file)


def _wrap(kind: Any, inner: Any, options: dict[str, Any], position: int) -> Any:
    file = kind(inner, **options)
    file.seek(position)
    return file


def _closed_wrapper(kind: Any, name: Any, mode: str) -> Any:
    raw = _reopen(os.devnull, mode)
    raw.name = name
    with kind(raw) as file:
        return file


@adapter("tempfile._TemporaryFileWrapper")
def _for_temporary_file(file: Any) -> Recipe:
    """The old kernel deletes the file when it ends, so its contents are saved too."""
    recipe = copy_directly(file)
    if not file.closed and file._closer.delete and os.path.isfile(path := file.name):
        file.file.flush()
        contents = Block(os.path.getsize(path), lambda sink: _copy_path(path, sink))
        recipe.steps.insert(0, (_write_if_missing, (path, contents), NOW))
    return recipe


def _copy_path(path: str, sink: Sink) -> None:
    with open(path, "rb") as file:
        _copy(file.fileno(), sink)


def _write_if_missing(_: object, path: str, block: StoredBlock) -> None:
    if not os.path.exists(path):
        with private_file(path) as file:
            file.write(block.view())


@adapter("tempfile.TemporaryDirectory")
def _for_temporary_folder(folder: Any) -> Recipe:
    """The old kernel would delete the folder when it ends. From now on, only a call of `cleanup` does."""
    folder._finalizer.detach()
    return copy_directly(folder)


def block_from_file(write: Callable[[str], object]) -> Block:
    """Return a block with the contents of the file that `write` makes, for libraries that can only save to a path."""
    with tempfile.TemporaryDirectory() as folder:
        write(path := os.path.join(folder, "data"))
        file = open(path, "rb")  # noqa: SIM115  # The block keeps it open, after the folder is deleted.
    return Block(os.fstat(file.fileno()).st_size, lambda sink: _copy(file.fileno(), sink))


@contextlib.contextmanager
def file_from_block(block: StoredBlock) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        with open(path := os.path.join(folder, "data"), "wb") as file:
            file.write(block.view())
        yield path
