"""Posts to a Slack-compatible incoming webhook."""

import logging
from collections.abc import Callable

import aiohttp

log = logging.getLogger(__name__)

_TIMEOUT = aiohttp.ClientTimeout(total=10)
# Slack reads <!channel> and <url|text> as markup. Mattermost and Discord ping for a bare @all or @everyone.
_ESCAPES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "@": "@\u200b"})


async def post(session: aiohttp.ClientSession, url: Callable[[], str], message: str) -> None:
    """The URL is a credential, so no error that could quote it is logged."""
    try:
        body = {"text": message.translate(_ESCAPES), "mrkdwn": False}
        async with session.post(url(), json=body, timeout=_TIMEOUT, allow_redirects=False) as response:
            if response.status >= 300:
                log.warning("The notification webhook answered %d", response.status)
    except (aiohttp.ClientError, TimeoutError, OSError, ValueError) as error:
        log.warning("The notification webhook was not reached: %s", type(error).__name__)
