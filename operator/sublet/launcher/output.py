"""Copy the training processes' output to the container's log, and keep its last lines for the failure report."""

from __future__ import annotations

import os
import re
import select
import threading
import time
from contextlib import suppress
from typing import IO, Callable

_CHUNK_BYTES = 64 * 1024
# An unbuffered print arrives in pieces. A partial line is held this long, so that another rank does not split it.
_HOLD_SECONDS = 0.25
_PROGRESS_SECONDS = 1
# containerd drops one of these carriage returns, and clients look for the other two.
_PASSING = b"\r\r\r\n"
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
        self.copy: Callable[[int, bytes], None] = lambda descriptor, data: None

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
            self.copy(self._descriptor, data)
            with suppress(OSError):  # Training continues even if the log cannot be written.
                while data:
                    select.select([], [self._descriptor], [])
                    data = data[os.write(self._descriptor, data) :]


_STDOUT, _STDERR = _Log(1), _Log(2)


def log_line(message: str) -> None:
    """Write one of the launcher's own messages to the container's log."""
    _STDERR.write(b"sublet: ", message.encode(errors="replace") + b"\n")


def copy_log_to(copy: Callable[[int, bytes], None]) -> None:
    """Have `copy` called with the descriptor and the data of every later write to the container's log."""
    _STDOUT.copy = _STDERR.copy = copy


class _Stream:
    """A container runtime passes on only whole lines, so a progress bar would stay unseen until it had finished.

    Each state of a bar that lasts is therefore written as a line that ends in `_PASSING`, as no other line does.
    """

    def __init__(self, log: _Log, prefix: bytes) -> None:
        self._log = log
        self._prefix = prefix
        self._held = self._shown = b""
        self._held_since = self._shown_at = 0.0
        self._line_is_open = False

    @property
    def holding(self) -> bool:
        return _last_state(self._held) not in (b"", self._shown)

    def feed(self, data: bytes) -> None:
        now = time.monotonic()
        if not self._held or b"\n" in data:
            self._held_since = now
        lines, newline, self._held = (self._held + data).rpartition(b"\n")
        if newline:
            self._write(lines, newline)
        if b"\r" in self._held and len(state := _last_state(self._held)) < _CHUNK_BYTES:
            self._held = b"\r" + state + b"\r" * self._held.endswith(b"\r")
            if self.holding and now >= self._shown_at + _PROGRESS_SECONDS:
                self._write(self._held, _PASSING)
                self._shown, self._shown_at = state, now
        elif not self._prefix or now - self._held_since >= _HOLD_SECONDS or len(self._held) >= _CHUNK_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._held:
            self._write(self._held, b"\n" * (b"\r" in self._held))
            self._held = b""

    def _write(self, lines: bytes, ending: bytes) -> None:
        if b"\r" in lines:
            overwrites = self._line_is_open and b"\r" in lines.partition(b"\n")[0].rstrip(b"\r")
            lines = b"\r" * overwrites + b"\n".join(
                _last_state(line) + b"\r" * line.endswith(b"\r") for line in lines.split(b"\n")
            )
        # A leading carriage return tells clients that this line replaces the state that was last shown.
        self._log.write(self._prefix, b"\r" * bool(self._shown) + lines + ending)
        self._line_is_open, self._shown = not ending, b""


def _last_state(line: bytes) -> bytes:
    return line.rstrip(b"\r").rpartition(b"\r")[2]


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
