"""JupyterHub's REST API, with every request bounded in time and size."""

import asyncio
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote

import aiohttp
from pydantic import BaseModel
from yarl import URL

from sublet.bounded_http import read_body
from sublet.hub.model import HubError

SECONDS = 15.0
MAX_RESPONSE_BYTES = 1 << 20

_NOT_A_HUB = "JupyterHub's answer is malformed; check its url in Sublet's Helm values"
_WRONG_TOKEN = "JupyterHub refuses Sublet's token; check its tokenSecret, and that its role has the scope admin:servers"
_TOKEN = re.compile(r"[!-~]{1,4096}")

Model = TypeVar("Model", bound=BaseModel)


class Identity(BaseModel):
    """The owner of a token, and the scopes that the token has."""

    kind: str
    name: str
    scopes: list[str]


class ServerRecord(BaseModel):
    """The Hub's record of one server."""

    ready: bool
    pending: str | None = None
    url: str
    state: dict[str, Any] | None = None


class User(BaseModel):
    name: str
    servers: dict[str, ServerRecord] | None = None


class HttpError(HubError):
    def __init__(self, status: int) -> None:
        if status in (401, 403):
            text = _WRONG_TOKEN
        elif status < 400 or status == 404:
            text = f"JupyterHub answered HTTP {status}; check its url in Sublet's Helm values"
        else:
            text = f"JupyterHub answered HTTP {status}; check the Hub's log"
        super().__init__(text)
        self.status = status


@contextmanager
def translate_errors() -> Iterator[None]:
    """Turn network and parsing errors into a HubError with a fixed message.

    The libraries' own messages change between attempts, and can contain a token.
    """
    try:
        yield
    except TimeoutError:
        raise HubError("JupyterHub did not answer in time; check that a NetworkPolicy lets Sublet reach it") from None
    except aiohttp.ClientSSLError:
        raise HubError("Sublet has no trusted TLS connection to JupyterHub; check its url and certificate") from None
    except (aiohttp.ClientConnectionError, OSError):
        raise HubError("JupyterHub cannot be reached; check that it is running, and its url") from None
    except (aiohttp.ClientError, ValueError, RecursionError):
        raise HubError(_NOT_A_HUB) from None


class Api:
    def __init__(self, url: str, token: Callable[[], str]) -> None:
        self._url = url.rstrip("/").removesuffix("/hub/api")
        self._token = token

    async def own_identity(self) -> Identity:
        return _parse(Identity, await self._request("GET", "user"))

    async def identity_of(self, token: str) -> Identity | None:
        """Return the owner of `token`, or None if the Hub does not know it.

        The Hub does not count this use of a server's token as activity of its user.
        """
        if not _TOKEN.fullmatch(token):
            return None
        try:
            return _parse(Identity, await self._request("GET", "user", token=token))
        except HttpError as error:
            if error.status in (401, 403):
                return None
            raise

    async def servers(self, user: str) -> dict[str, ServerRecord] | None:
        """Return a user's servers by name, including the stopped ones, or None if there is no such user."""
        if not _could_exist(user):
            return None
        try:
            found = _parse(User, await self._request("GET", f"users/{_escaped(user)}?include_stopped_servers=1"))
        except HttpError as error:
            if error.status != 404:
                raise
            await self.own_identity()  # A wrong URL gives 404 too. In that case this call raises.
            return None
        if found.servers is None:
            raise HubError(_WRONG_TOKEN)
        # A Hub on MySQL ignores case, and may return another user.
        return found.servers if found.name == user else None

    async def start(self, user: str, server: str) -> None:
        """The request has no body, so the Hub reuses the options of the server's last start."""
        await self._request("POST", _server_path(user, server))

    async def stop(self, user: str, server: str) -> None:
        # Never send a body here: {"remove": true} deletes the user's volume.
        await self._request("DELETE", _server_path(user, server))

    async def _request(self, method: str, path: str, *, token: str | None = None) -> bytes:
        headers = {"Authorization": f"token {token or self._own_token()}", "Accept-Encoding": "identity"}
        with translate_errors():
            url = URL(f"{URL(self._url)}".rstrip("/") + f"/hub/api/{path}", encoded=True)
            async with (
                asyncio.timeout(SECONDS),
                aiohttp.ClientSession(auto_decompress=False, trust_env=False) as http,
                http.request(method, url, headers=headers, allow_redirects=False) as response,
            ):
                if response.status >= 300:
                    raise HttpError(response.status)
                too_large = HubError("JupyterHub's answer is too large; delete some of this user's named servers")
                return await read_body(response, MAX_RESPONSE_BYTES, too_large)

    def _own_token(self) -> str:
        try:
            token = self._token().strip()
        except (OSError, ValueError):
            token = ""
        if not _TOKEN.fullmatch(token):
            raise HubError("Sublet has no token for JupyterHub; check its tokenSecret in Sublet's Helm values")
        return token


def _parse(model: type[Model], answer: bytes) -> Model:
    with translate_errors():
        return model.model_validate_json(answer)


def _could_exist(user: str) -> bool:
    """Return whether `user` is safe in a URL. A proxy could normalise any other name into another user's path."""
    return user not in ("", ".", "..") and "/" not in user and len(user) <= 255


def _escaped(name: str) -> str:
    return quote(name, safe="@", errors="surrogatepass")


def _server_path(user: str, server: str) -> str:
    return f"users/{_escaped(user)}/" + (f"servers/{_escaped(server)}" if server else "server")
