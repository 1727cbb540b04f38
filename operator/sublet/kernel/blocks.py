"""Stream raw data, such as an array's, to a save and back, with no second copy in memory."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import pickle
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, Callable

from .process import Loading

CHUNK = 16 << 20
_MAX_UNSYNCED = 64 << 20
_MAP_NORESERVE = 0x4000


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
    _drop_cache(file)


def _drop_cache(file: BinaryIO) -> None:
    with contextlib.suppress(OSError, AttributeError):  # The call is only a hint, and only Linux has it.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def checksum(path: str) -> int:
    crc = 0
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            crc = zlib.crc32(chunk, crc)
        _drop_cache(file)
    return crc


def bytes_at(address: int, size: int) -> memoryview:
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


class Room:
    """The bytes that may still be written. Once it is negative, sinks only count, to learn how much was needed."""

    def __init__(self, left: float = float("inf")) -> None:
        self.left = left


class Sink:
    """A writer that counts and checksums its data."""

    def __init__(self, file: BinaryIO, room: Room | None = None) -> None:
        self._file, self._room = file, room or Room()
        self.size = 0
        self.crc = 0
        self._unsynced = 0

    def write(self, data: Any) -> None:
        view = data.raw() if isinstance(data, pickle.PickleBuffer) else memoryview(data)
        self.size += view.nbytes
        self._room.left -= view.nbytes
        if view.nbytes and self._room.left >= 0:
            view = view.cast("B")
            for start in range(0, len(view), CHUNK):
                chunk = view[start : start + CHUNK]
                self.crc = zlib.crc32(chunk, self.crc)
                self._file.write(chunk)
                self._unsynced += len(chunk)
                if self._unsynced >= _MAX_UNSYNCED:
                    _flush_to_disk(self._file)
                    self._unsynced = 0

    def add(self, block: Block) -> tuple[int, int, int, int]:
        """Append a block. Return its offset, its size, and the file's running checksum before and after it."""
        self.write(bytes(-self.size % 64))
        offset, before = self.size, self.crc
        if block.size > self._room.left:
            self.size += block.size
            self._room.left -= block.size
        else:
            block.write(self)
        return offset, self.size - offset, before, self.crc


class Block:
    """Raw data that is read only while it is written. A recipe's function receives it as a `StoredBlock`."""

    def __init__(self, size: int, write: Callable[[Sink], object]) -> None:
        self.size = size
        """The size in bytes, or 0 if that is not known beforehand."""
        self.write = write
        self.on_gpu = False
        self.for_gpu = False
        """Whether the data belongs on a GPU, even if it is in host memory during a loan."""

    @classmethod
    def of(
        cls, size: int, chunks: Callable[[], Iterable[Any]], *, on_gpu: bool = False, for_gpu: bool = False
    ) -> Block:
        def write(sink: Sink) -> None:
            for chunk in chunks():
                sink.write(chunk)

        block = cls(size, write)
        block.on_gpu, block.for_gpu = on_gpu, on_gpu or for_gpu
        return block


class BlockFile:
    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self._mapped: memoryview | None = None

    def mapped(self) -> memoryview:
        """Map the file. The mapping is private, so it is writable, and it outlives the file's deletion."""
        if self._mapped is None:
            self._mapped = memoryview(mmap.mmap(self.file.fileno(), 0, mmap.MAP_PRIVATE | _MAP_NORESERVE))
        return self._mapped


class StoredBlock:
    def __init__(self, source: BlockFile, offset: int, size: int, crc_before: int, crc_after: int) -> None:
        self._source, self._offset, self.size, self._crcs = source, offset, size, (crc_before, crc_after)

    def view(self) -> memoryview:
        """Return the data without reading it into memory. A trial skips the checksum, which the saver has verified."""
        if not self.size:
            return memoryview(bytearray())
        view = self._source.mapped()[self._offset : self._offset + self.size]
        return view if Loading.trial else self._checked(view, len(view))

    def fill(self, target: memoryview) -> memoryview:
        file: Any = self._source.file
        file.seek(self._offset)
        return self._checked(target, file.readinto(target))

    def read(self) -> memoryview:
        """Return the data in memory of its own, except in a trial."""
        return self.view() if Loading.trial else self.fill(memoryview(bytearray(self.size)))

    def _checked(self, data: memoryview, size: int) -> memoryview:
        if size != self.size or zlib.crc32(data, self._crcs[0]) != self._crcs[1]:
            raise ValueError("its saved data is damaged")
        return data
