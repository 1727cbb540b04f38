"""Copy the training processes' output to the container's log, and keep its last lines for the failure report."""

from __future__ import annotations

import os
import re
import select
import threading
import time
from contextlib import suppress
from typing import IO

_CHUNK_BYTES = 64 * 1024
# An unbuffered print arrives in pieces. A partial line is held this long, so that another rank does not split it.
_HOLD_SECONDS = 0.25
_TAIL_BYTES = 16 * 1024
_TAIL_LINES = 20
_LINE_START = re.compile(rb"(?<=[\r\n])(?=[^\r\n])|(?<=\n)(?=\n)")
_TERMINAL_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f]")


class _Log:
    """One of the container's two streams, shared by writers that each have their own prefix."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lock = threading.Lock()
        self._last_prefix = b""
        self._last_byte = b"\n"

    def write(self, prefix: bytes, data: bytes) -> None:
        with self._lock:
            if prefix:
                data = _LINE_START.sub(prefix, data)
            if self._last_byte == b"\n":
                data = prefix + data
            elif prefix != self._last_prefix:
                data = b"\n" + prefix + data
            elif self._last_byte == b"\r" and not data.startswith(b"\n"):
                data = prefix + data
            self._last_prefix, self._last_byte = prefix, data[-1:]
            with suppress(OSError):  # Training continues even if the log cannot be written.
                while data:
                    select.select([], [self._descriptor], [])
                    data = data[os.write(self._descriptor, data) :]


_STDOUT, _STDERR = _Log(1), _Log(2)


def log_line(message: str) -> None:
    """Write one of the launcher's own messages to the container's log."""
    _STDERR.write(b"sublet: ", message.encode(errors="replace") + b"\n")


class _Stream:
    def __init__(self, log: _Log, prefix: bytes) -> None:
        self._log = log
        self._prefix = prefix
        self._held = b""
        self._held_since = 0.0

    @property
    def holding(self) -> bool:
        return bool(self._held)

    def feed(self, data: bytes) -> None:
        if not self._held or b"\n" in data:
            self._held_since = time.monotonic()
        self._held += data
        overdue = time.monotonic() - self._held_since >= _HOLD_SECONDS or len(self._held) >= _CHUNK_BYTES
        whole_lines = self._held.rfind(b"\n") + 1
        self.flush(whole_lines if self._prefix and (whole_lines or not overdue) else None)

    def flush(self, length: int | None = None) -> None:
        if data := self._held[:length]:
            self._held = self._held[len(data) :]
            self._log.write(self._prefix, data)


class Relay:
    """Copies one process's output in a thread, so that a slow log never delays the handling of a signal."""

    def __init__(self, stdout: IO[bytes], stderr: IO[bytes], prefix: str) -> None:
        self._streams = {stdout: _Stream(_STDOUT, prefix.encode()), stderr: _Stream(_STDERR, prefix.encode())}
        self._tail = b""
        self._thread = threading.Thread(target=self._copy, daemon=True)
        self._thread.start()

    def drain(self, timeout: float) -> None:
        self._thread.join(timeout)

    def last_lines(self) -> str:
        """Return the end of both streams as a terminal would show it, with only the last state of a progress bar."""
        text = _TERMINAL_CODE.sub("", self._tail.decode(errors="replace"))
        lines = [line.rstrip().rpartition("\r")[2] for line in text.split("\n")]
        return "\n".join([line for line in lines if line][-_TAIL_LINES:])

    def _copy(self) -> None:
        while self._streams:
            holding = any(stream.holding for stream in self._streams.values())
            ready, _, _ = select.select(list(self._streams), [], [], _HOLD_SECONDS / 2 if holding else None)
            for pipe, stream in list(self._streams.items()):
                data = os.read(pipe.fileno(), _CHUNK_BYTES) if pipe in ready else b""
                self._tail = (self._tail + data)[-_TAIL_BYTES:]
                stream.feed(data)
                if pipe in ready and not data:
                    stream.flush()
                    del self._streams[pipe]
                    pipe.close()
