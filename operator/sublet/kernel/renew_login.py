"""Log an open browser tab in again after JupyterHub has restarted its server. The server runs this as configuration.

When the Hub stops a server, it revokes the tokens that browsers got for it. Reloading a page gets a new one without a
prompt, through redirects to the Hub and back, but loses the page's unsaved edits. Jupyter refuses an API request
instead of redirecting it. Here a tab's API request follows the same redirects, so the Hub still decides who gets in.

The tab goes on sending its revoked token, and Jupyter then falls back on the cookie that those redirects have set.
"""

import asyncio
import contextlib
import importlib
import sys
import time
from typing import Any

_XSRF_HEADER = "X-XSRFToken"
_LOGIN_SECONDS = 10  # For this long, a browser's other requests wait for the login that one of them has begun.
_MAX_PAUSE_SECONDS = 300


class LoginRenewer:
    def __init__(self) -> None:
        self._web = importlib.import_module("tornado.web")
        self._logins: dict[str, tuple[float, float]] = {}
        """For each browser session, when its last login began, and the pause before another may."""
        self._genuine: set[tuple[str, str]] = set()
        """The sessions and XSRF tokens that have matched a cookie from before the restart."""

    async def before_authentication(self, auth: Any, handler: Any) -> None:
        """Return if Jupyter can judge the request as usual, or else raise the answer to it."""
        session, sent = auth.get_session_id(handler), auth.get_token(handler, in_cookie=False)
        if not (session and sent and "Authorization" in handler.request.headers):
            return
        cookie = (handler.get_secure_cookie(auth.cookie_name) or b"").decode("ascii", "replace")
        if user := await auth.user_for_token(sent, session_id=session, sync=False):
            # This Hub keeps its tokens. WebSockets still need the cookie, whose key may have gone with the old pod.
            if not cookie and user.get("session_id") == session:
                auth.set_cookie(handler, sent)
            return
        xsrf = handler.request.headers.get(_XSRF_HEADER, "")
        matches = bool(cookie) and xsrf.encode() == handler.xsrf_token
        if not (cookie and await auth.user_for_token(cookie, session_id=session, sync=False)):
            if matches:
                self._genuine.add((session, xsrf))
            raise await self._log_in(auth, handler, session)
        self._logins.pop(session, None)
        if not matches:
            # The login has also replaced the XSRF token, which the tab reads from a cookie before each request. Those
            # that were already under way pass only with the tab's old token, which no other page could have read.
            if (session, xsrf) not in self._genuine:
                raise self._try_again(handler)
            handler.request.headers[_XSRF_HEADER] = handler.xsrf_token.decode()

    async def _log_in(self, auth: Any, handler: Any, session: str) -> Any:
        """Only one request at a time logs in, because each login replaces the cookies of the one before.

        A login that fails leaves a cookie behind for ten minutes, so the pause between two of them grows.
        """
        now = time.monotonic()
        began, pause = self._logins.get(session, (float("-inf"), _LOGIN_SECONDS / 2))
        if handler.request.method == "GET" and now > began + pause:  # The Hub takes no other method.
            self._logins[session] = now, min(2 * pause, _MAX_PAUSE_SECONDS)
            return self._redirect(handler, _login_url(auth, handler))
        if began + _LOGIN_SECONDS < now <= began + pause:
            return self._try_again(handler)
        # The request waits by coming round again. That brings it the new cookie, and frees its connection, of which a
        # browser has only six. The browser gives up after 20 redirects.
        await asyncio.sleep(1)
        return self._redirect(handler, handler.request.uri)

    def _redirect(self, handler: Any, url: str) -> Any:
        handler.set_header("Location", url)
        handler.set_header("Cache-Control", "no-store")
        return self._finish(handler, 307)

    def _try_again(self, handler: Any) -> Any:
        """JupyterLab repeats a request after this status. After a 403 it takes its kernel for dead."""
        return self._finish(handler, 503)

    def _finish(self, handler: Any, status: int) -> Any:
        handler.current_user = handler._jupyter_current_user = None  # Jupyter reads these when it logs the request.
        handler.set_status(status)
        return self._web.Finish()


def _login_url(auth: Any, handler: Any) -> Any:
    """Return the URL to which a page would be redirected. An API handler's own method raises a 403 instead."""
    handler.get_login_url = lambda: auth.login_url
    handler.identity_provider._patch_get_login_url(handler)
    return handler.get_login_url()


def install() -> None:
    with contextlib.suppress(Exception):
        provider = sys.modules["jupyterhub.singleuser.extension"].JupyterHubIdentityProvider
        original, renewer = provider.get_user, LoginRenewer()

        async def get_user(self: Any, handler: Any) -> Any:
            await renewer.before_authentication(self.hub_auth, handler)
            return await original(self, handler)

        provider.get_user = get_user
