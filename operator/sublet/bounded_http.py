"""Reads an HTTP response from a server that cannot be trusted to keep it small."""

import aiohttp


async def read_body(response: aiohttp.ClientResponse, max_bytes: float, too_large: Exception) -> bytes:
    """Returns the response's body, or raises `too_large` as soon as more than `max_bytes` have arrived.

    This counts what arrives and ignores Content-Length, which a server can leave out. The caller sets the time limit.
    """
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > max_bytes:
            raise too_large
    return bytes(body)
