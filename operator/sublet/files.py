"""Reads files that users name, which may be huge, endless or not files at all."""

import errno
import os
from pathlib import Path
from typing import BinaryIO

MIB = 2**20


def read_file(path: Path, max_bytes: int) -> bytes:
    """Returns a file's content. Raises OSError if it cannot be read, or is larger than `max_bytes`.

    Pipes are supported, such as the one that `<(helm template ...)` makes.
    """
    if "\0" in str(path):
        raise OSError(errno.EINVAL, "a file's name cannot hold a NUL", str(path))
    if not path.is_fifo():
        with path.open("rb") as file:
            return read_stream(file, max_bytes, str(path))
    # Opening a named pipe in the usual way blocks until something writes to it, which may never happen.
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        os.set_blocking(pipe.fileno(), True)
        if content := read_stream(pipe, max_bytes, str(path)):
            return content
    raise OSError(errno.EPIPE, "it is a pipe, and nothing was written to it", str(path))


def read_stream(stream: BinaryIO, max_bytes: int, name: str) -> bytes:
    if len(content := stream.read(max_bytes + 1)) > max_bytes:
        raise OSError(errno.EFBIG, too_large(max_bytes), name)
    return content


def too_large(max_bytes: int) -> str:
    return f"it is larger than the limit of {max_bytes / MIB:g} MiB"
