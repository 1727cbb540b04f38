"""The output server. It writes workers' logs and files to one claim, and hands out their code."""

import hmac
import json
import os
import re
import shutil
import signal
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from sublet.launcher.http_server import Handler, serve
from sublet.launcher.keeping.folder import Folder, Writer, inside
from sublet.launcher.keeping.remote import KEY_VARIABLE, PORT

_MAX_LOG_BYTES = 16 * 2**20
_MAX_CONNECTIONS = 32


def start(root: Path, key: str, port: int = PORT) -> int:
    """Serves in the background, and returns the port."""

    class OutputHandler(Handler):
        timeout = 60

        def do_POST(self) -> None:
            if not (key and hmac.compare_digest(self.headers.get("X-Key", "").encode(), key.encode())):
                return self.reply(HTTPStatus.FORBIDDEN, b"the worker has the wrong key")
            action, _, query = self.path.removeprefix("/").partition("?")
            try:
                given = json.loads(unquote(query))
                return self._do(action, Folder(inside(root, given["folder"])), given)
            except OSError as error:
                return self.reply(HTTPStatus.CONFLICT, (error.strerror or str(error)).encode())
            except (ValueError, KeyError, TypeError):
                return self.reply(HTTPStatus.BAD_REQUEST, b"the request is malformed")

        def _do(self, action: str, folder: Folder, given: dict[str, Any]) -> None:
            if action == "code":
                return self._send(folder.code(given["digest"]))
            if action == "log":
                if (data := self.read_body(_MAX_LOG_BYTES)) is None:
                    return None
                folder.append_log(_writer(given), int(given["offset"]), data)
            elif action == "file":
                folder.put(_writer(given), given["name"], self.rfile, int(self.headers["Content-Length"]))  # type: ignore[arg-type]
            elif action == "remove":
                folder.remove(_writer(given), given["name"])
            else:
                folder.require_room(int(given.get("size", 0)))
            return self.reply(HTTPStatus.OK)

        def _send(self, path: Path) -> None:
            with path.open("rb") as file:
                self.send_response(HTTPStatus.OK)
                self.end_headers()
                shutil.copyfileobj(file, self.wfile)

    return serve(OutputHandler, port, max_connections=_MAX_CONNECTIONS)


def _writer(given: dict[str, Any]) -> Writer:
    uid, attempt, worker = given["writer"]
    if not re.fullmatch(r"[-\w]+", uid):
        raise ValueError(uid)
    return Writer(uid, int(attempt), int(worker))


def main(root: Path) -> None:
    os.umask(0)  # The claim's other users may have any uid.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    start(root, os.environ[KEY_VARIABLE])
    while True:
        signal.pause()
