"""The types that the rest of the operator passes to this package and gets back from it."""

from dataclasses import dataclass, field
from typing import Literal

State = Literal["running", "pending", "stopped", "missing"]
"""`pending` means starting or stopping. `missing` means that the Hub has no such user or named server."""


class HubError(Exception):
    """The message is one clause with the cause and the cure. It is the same on every attempt, and has no token."""


@dataclass(frozen=True)
class HubPod:
    """A pod that claims to be a Hub server. Its creator chose `user`, `server` and `token`, so they are untrusted."""

    namespace: str
    name: str
    uid: str
    ip: str
    user: str
    server: str
    """Empty for the user's default server."""
    token: str = field(repr=False)
    """The pod's own JUPYTERHUB_API_TOKEN, or empty."""


@dataclass(frozen=True)
class HubServer:
    base_url: str
    """The server's URL path, already escaped."""
    token: str = field(repr=False)
    """The token to send to the server's pod."""
