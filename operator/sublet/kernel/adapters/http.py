"""HTTP clients come back with no open connection, and make a new one for their next request."""

from __future__ import annotations

from typing import Any

from ..anatomy import attributes
from ..instances import by_own_pickling, copy_directly
from ..recipe import Recipe, adapter


@adapter("http.client.HTTPConnection")
def _for_connection(connection: Any) -> Recipe:
    """urllib3's connections are of this class too, and so are those of requests and boto3."""
    return copy_directly(connection, sock=None, _HTTPConnection__response=None, _HTTPConnection__state="Idle")


@adapter("httpcore.ConnectionPool", "httpcore.AsyncConnectionPool")
@adapter("httpcore2.ConnectionPool", "httpcore2.AsyncConnectionPool")
def _for_httpx_pool(pool: Any) -> Recipe:
    return copy_directly(pool, _connections=Recipe(list), _requests=Recipe(list))


@adapter("sublet.client.client.Client")
def _for_sublet_client(client: Any) -> Recipe:
    """What its own pickling drops is its credentials. They must stay out of the save, and it loads them again."""
    return by_own_pickling(client, leave=attributes(client))
