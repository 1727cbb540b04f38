"""Reach a job's output folder through the output server, so that workers on any node can share one volume."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException, HTTPResponse
from pathlib import Path
from typing import IO
from urllib.parse import quote

from .folder import Folder, Writer

OUTPUT_VARIABLE, KEY_VARIABLE = "SUBLET_OUTPUT", "SUBLET_OUTPUT_KEY"
PORT = 29498
_CONNECT_SECONDS, _TIMEOUT_SECONDS = 5, 120
_CHUNK_BYTES = 2**20


class Refused(OSError):
    """The server could not do what was asked, as when its volume is full."""


def is_unreachable(error: OSError) -> bool:
    """Return whether the server did not answer, so that a retry may work. A file system's errors have an errno."""
    return not (error.errno or isinstance(error, Refused))


class RemoteFolder:
    """The methods of `Folder` that a worker needs. They raise Refused, or OSError with no errno if unanswered."""

    def __init__(self, host: str, port: int, key: str, folder: str) -> None:
        self._host, self._port, self._key, self._folder = host, port, key, folder

    def prepare(self) -> None:
        self._call("prepare", {}).close()

    def open_code(self, digest: str) -> IO[bytes]:
        return self._call("code", {"digest": digest})

    def append_log(self, writer: Writer, offset: int, data: bytes) -> None:
        self._call("log", {"writer": writer, "offset": offset}, iter([data]), len(data)).close()

    def put(self, writer: Writer, name: str, content: IO[bytes], size: int) -> None:
        # Ask first, because a server that refuses in the middle of an upload can only hang up.
        if size > _CHUNK_BYTES // 16:
            self._call("prepare", {"size": size}).close()
        self._call("file", {"writer": writer, "name": name}, _chunks(content, size), size).close()

    def remove(self, writer: Writer, name: str) -> None:
        self._call("remove", {"writer": writer, "name": name}).close()

    def _call(
        self, action: str, arguments: Mapping[str, object], body: Iterator[bytes] | None = None, size: int = 0
    ) -> HTTPResponse:
        query = quote(json.dumps({**arguments, "folder": self._folder}))
        connection = HTTPConnection(self._host, self._port, timeout=_CONNECT_SECONDS)
        try:
            connection.connect()
            connection.sock.settimeout(_TIMEOUT_SECONDS)
            connection.request("POST", f"/{action}?{query}", body, {"Content-Length": str(size), "X-Key": self._key})
            response = connection.getresponse()
        except (OSError, HTTPException) as error:
            connection.close()
            raise OSError(getattr(error, "strerror", None) or str(error)) from error
        if response.status != 200:
            with closing(response):
                raise Refused(response.read(500).decode(errors="replace"))
        return response


def _chunks(content: IO[bytes], size: int) -> Iterator[bytes]:
    while size:
        if not (chunk := content.read(min(size, _CHUNK_BYTES))):
            raise OSError("it shrank while it was being read")
        size -= len(chunk)
        yield chunk


def output_folder(settings: Mapping[str, str]) -> Folder | RemoteFolder:
    """Return the folder that the operator has described in `OUTPUT_VARIABLE`."""
    if "mount" in settings:
        return Folder(Path(settings["mount"], settings["folder"]))
    key = os.environ.get(KEY_VARIABLE, "")
    return RemoteFolder(settings["host"], int(settings.get("port", PORT)), key, settings["folder"])
