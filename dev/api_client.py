"""Plain JSON requests to an API server. The official client is not used, because it is slow to import."""

import json
import ssl
import urllib.request
from typing import Any

from dev.credentials import Credentials


class ApiClient:
    """An API client that raises `OSError` for every failure, from a refused connection to a 404."""

    def __init__(self, server: str, credentials: Credentials) -> None:
        self._server = server
        context = ssl.create_default_context(cafile=credentials.authority)
        context.load_cert_chain(credentials.certificate, credentials.key)
        no_proxy = urllib.request.ProxyHandler({})
        self._opener = urllib.request.build_opener(no_proxy, urllib.request.HTTPSHandler(context=context))

    def get(self, path: str) -> Any:
        return json.loads(self._request("GET", path))

    def create(self, path: str, body: dict[str, Any]) -> None:
        self._request("POST", path, json.dumps(body).encode())

    def delete(self, path: str) -> None:
        self._request("DELETE", path)

    def answers(self, path: str) -> bool:
        try:
            self._request("GET", path)
        except OSError:
            return False
        return True

    def _request(self, method: str, path: str, body: bytes | None = None) -> bytes:
        request = urllib.request.Request(self._server + path, body, {"Content-Type": "application/json"}, method=method)
        with self._opener.open(request, timeout=60) as response:
            return bytes(response.read())
