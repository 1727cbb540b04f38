"""Runs commands in containers and forwards ports, with the `kubernetes` package's stream clients.

The package would open the WebSocket without impersonation, and with certificates from files. So `Api` opens it.
"""

import io
import json
import socket
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from kubernetes.stream import ws_client
from websocket import WebSocket, WebSocketException

from sublet.client._kube.http import Api, path
from sublet.client.errors import CannotConnect, SubletError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer, WriteableBuffer

_FRAME_BYTES = 2**18


class _Channels(ws_client.WSClient):
    def __init__(self, websocket: WebSocket) -> None:
        self.sock, self.subprotocol, self.binary = websocket, websocket.getsubprotocol(), True
        self._channels, self._closed_channels, self._connected = {}, set(), True
        self._all: Any = ws_client._IgnoredIO()

    def _frames_immediately_available(self) -> bool:
        """The package would buffer all that a fast sender has ready."""
        return False


class Process(io.RawIOBase):
    """A command in a container. Reading gives its standard output, and writing feeds its standard input."""

    def __init__(
        self,
        api: Api,
        namespace: str,
        pod: str,
        container: str,
        command: Sequence[str],
        *,
        stdin: bool,
        tty: bool = False,
    ) -> None:
        flags = {"stdin": stdin, "stdout": True, "stderr": not tty, "tty": tty}
        query = [("container", container), *(("command", word) for word in command)]
        query += [(name, "true") for name, wanted in flags.items() if wanted]
        protocols = [ws_client.V5_CHANNEL_PROTOCOL, ws_client.V4_CHANNEL_PROTOCOL]
        self._client: Any = _Channels(api.websocket(path("v1", "pods", namespace, pod, "exec"), query, protocols))
        self._unread = b""

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    @property
    def running(self) -> bool:
        return bool(self._client.is_open())

    def poll(self, timeout: float | None) -> bytes:
        """Waits for the next message, and returns what it adds to the standard output."""
        self._update(timeout)
        return self._take(ws_client.STDOUT_CHANNEL)

    def errors(self) -> bytes:
        """Returns what has arrived on the standard error since the last call."""
        return self._take(ws_client.STDERR_CHANNEL)

    def readinto(self, buffer: "WriteableBuffer") -> int:
        while not self._unread and (self.running or ws_client.STDOUT_CHANNEL in self._client._channels):
            self._unread = self.poll(None)
        view = memoryview(buffer)
        data, self._unread = self._unread[: len(view)], self._unread[len(view) :]
        view[: len(data)] = data
        return len(data)

    def write(self, buffer: "ReadableBuffer") -> int:
        """Raises BrokenPipeError if the command has ended."""
        data = bytes(buffer)
        for start in range(0, len(data), _FRAME_BYTES):
            self._update(0)
            if not self.running or ws_client.ERROR_CHANNEL in self._client._channels:
                raise BrokenPipeError
            try:
                self._client.write_stdin(data[start : start + _FRAME_BYTES])
            except (OSError, WebSocketException):
                raise BrokenPipeError from None
        return len(data)

    def end_input(self) -> None:
        with suppress(OSError, WebSocketException):
            self._client.close_channel(ws_client.STDIN_CHANNEL)

    def resize(self, columns: int, lines: int) -> None:
        with suppress(OSError, WebSocketException):
            self._client.write_channel(
                ws_client.RESIZE_CHANNEL, json.dumps({"Width": columns, "Height": lines}).encode()
            )

    def wait(self) -> int:
        """Discards the rest of the output, and returns the exit code."""
        while self.running:
            self.poll(None)
        if not (text := self._take(ws_client.ERROR_CHANNEL)):
            raise CannotConnect("the connection to the cluster was lost before the command had ended")
        if (status := json.loads(text))["status"] == "Success":
            return 0
        if status.get("reason") != "NonZeroExitCode":
            raise SubletError(status.get("message", "the command could not be started"))
        return int(status["details"]["causes"][0]["message"])

    def close(self) -> None:
        if client := getattr(self, "_client", None):
            client.sock.shutdown()
        super().close()

    def _update(self, timeout: float | None) -> None:
        try:
            self._client.update(timeout)
        except (OSError, WebSocketException):
            self._client._connected = False

    def _take(self, channel: int) -> bytes:
        return bytes(self._client._channels.pop(channel, b""))


def connect_to_port(api: Api, namespace: str, pod: str, port: int) -> socket.socket:
    """Returns a socket that is connected to a port on the pod's own loopback."""
    where = path("v1", "pods", namespace, pod, "portforward")
    forward: Any = ws_client.PortForward
    return forward(api.websocket(where, [("ports", str(port))], [ws_client.V4_CHANNEL_PROTOCOL]), [port]).socket(port)  # type: ignore[no-any-return]
