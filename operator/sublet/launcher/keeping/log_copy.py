"""Copy a worker's log to its output folder as it is written, in the form in which the kubelet serves logs."""

from __future__ import annotations

import threading
from datetime import datetime, timezone

from .folder import Folder, Writer
from .remote import RemoteFolder

# The buffer counts against the job's memory limit, so it is small. When it is full, training waits for room, unless
# writes to the folder are failing. In that case lines are dropped.
_SEND_FROM_BYTES, _MAX_BUFFER_BYTES = 2**19, 8 * 2**20
_MAX_LINE_BYTES = 2**20
_SEND_EVERY_SECONDS = 1
_WAIT_FOR_ROOM_SECONDS = 5


class LogCopy:
    def __init__(self, folder: Folder | RemoteFolder, writer: Writer) -> None:
        self._folder, self._writer = folder, writer
        self._changed, self._sending = threading.Condition(), threading.Lock()
        self._unfinished: dict[int, bytes] = {}
        self._buffer, self._offset, self._dropped, self._failing = bytearray(), 0, 0, False
        threading.Thread(target=self._run, daemon=True).start()

    def add(self, descriptor: int, data: bytes) -> None:
        """Take what is being written to one of the container's two streams.

        A progress bar's intermediate states, which `output` ends with carriage returns, are left out.
        """
        with self._changed:
            *lines, rest = (self._unfinished.get(descriptor, b"") + data).split(b"\n")
            if len(rest) > _MAX_LINE_BYTES:
                lines, rest = [*lines, rest], b""
            self._unfinished[descriptor] = rest
            if not self._changed.wait_for(lambda: self._has_room or self._failing, _WAIT_FOR_ROOM_SECONDS):
                self._failing = True
            if self._has_room:
                self._append([line for line in lines if not line.endswith(b"\r\r")])
            else:
                self._dropped += len(lines)

    def flush(self) -> None:
        """Send everything, including lines that have no end. Raise OSError if that fails."""
        with self._changed:
            self._append(list(filter(None, self._unfinished.values())))
            self._unfinished.clear()
        self._send()

    @property
    def _has_room(self) -> bool:
        return len(self._buffer) < _MAX_BUFFER_BYTES

    def _append(self, lines: list[bytes]) -> None:
        if self._dropped:
            lines, self._dropped = [b"sublet: %d lines could not be kept." % self._dropped, *lines], 0
        stamp = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ ").encode()
        self._buffer += b"".join([stamp + line + b"\n" for line in lines])
        if len(self._buffer) >= _SEND_FROM_BYTES:
            self._changed.notify_all()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: len(self._buffer) >= _SEND_FROM_BYTES and not self._failing, _SEND_EVERY_SECONDS
                )
            try:
                self._send()
            except OSError:
                with self._changed:
                    self._failing = True
                    self._changed.notify_all()

    def _send(self) -> None:
        with self._sending:
            with self._changed:
                data = bytes(self._buffer)
            if data:
                self._folder.append_log(self._writer, self._offset, data)
            with self._changed:
                del self._buffer[: len(data)]
                self._offset, self._failing = self._offset + len(data), False
                self._changed.notify_all()
