"""JupyterLab in Chromium, used as a person uses it."""

import json
import re
import select
import socket
import socketserver
import threading
import urllib.request
from contextlib import contextmanager, suppress

from playwright.sync_api import expect

from dev.console import DevError
from tests.chromium import chromium

# After an outage, JupyterLab may wait five minutes before it asks for its sessions again.
_PATIENCE_MS = 330_000
_EMPTY_NOTEBOOK = {
    "cells": [],
    "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
    "nbformat": 4,
    "nbformat_minor": 5,
}


@contextmanager
def fixed_address(kubectl, pod, port=8888):
    """Yields a URL that reaches a pod across its restarts.

    A port-forward ends with its pod, so each connection gets a new one.
    """

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                suppress(DevError, OSError),
                kubectl.forwarded(f"pod/{pod}", port) as forwarded,
                socket.create_connection(("127.0.0.1", forwarded)) as upstream,
            ):
                other_end = {self.request: upstream, upstream: self.request}
                while not closing.is_set():
                    for end in select.select(list(other_end), [], [], 1)[0]:
                        if not (data := end.recv(1 << 16)):
                            return
                        other_end[end].sendall(data)

    class Server(socketserver.ThreadingTCPServer):
        request_queue_size = 64

    closing = threading.Event()
    with Server(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            closing.set()
            server.shutdown()


@contextmanager
def jupyterlab(url, token, screenshots):
    with chromium(_PATIENCE_MS) as browser:
        yield JupyterLab(browser, url, token, screenshots)


class JupyterLab:
    def __init__(self, browser, url, token, screenshots):
        self._browser, self._url, self._token, self._screenshots = browser, url, token, screenshots

    def create(self, name):
        self._contents("PUT", name, {"type": "notebook", "content": _EMPTY_NOTEBOOK})

    def saved_cells(self, name):
        return [cell["source"] for cell in self._contents("GET", name)["content"]["cells"]]

    @contextmanager
    def tab(self, name, hub_user=None):
        """Opens NAME.ipynb in a workspace and a browser profile of its own. A failure leaves a screenshot.

        With `hub_user`, the browser is not given the token, and logs in to JupyterHub instead.
        """
        with self._browser.new_context(viewport={"width": 1280, "height": 900}, locale="en-US") as context:
            context.set_default_timeout(_PATIENCE_MS)
            page = context.new_page()
            try:
                url = f"{self._url}/lab/workspaces/{name}/tree/{name}.ipynb"
                page.goto(url if hub_user else f"{url}?token={self._token}")
                if hub_user:
                    page.get_by_label("Username").fill(hub_user)
                    page.get_by_label("Password").fill("any")
                    page.get_by_role("button", name="Sign in").click()
                tab = Tab(page)
                tab.until_idle()
                yield tab
            except Exception as error:
                page.screenshot(path=(picture := self._screenshots / f"{name}.png"))
                error.add_note(f"The tab is shown in {picture}")
                raise

    def _contents(self, method, name, body=None):
        data, headers = body and json.dumps(body).encode(), {"Authorization": f"token {self._token}"}
        request = urllib.request.Request(f"{self._url}/api/contents/{name}.ipynb", data, headers, method=method)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=180) as answer:
            return json.load(answer)


class Tab:
    def __init__(self, page):
        self.page = page
        self._cells = page.locator(".jp-Notebook .jp-CodeCell")
        # One of these dialogs appears during each restart, and stays until it is closed. The second is JupyterHub's.
        outage = page.locator(".jp-Dialog", has_text=re.compile("Server Connection Error|Server unavailable"))
        close = outage.get_by_role("button", name=re.compile("^(Close|Dismiss)$"))
        page.add_locator_handler(outage, lambda: close.click(), no_wait_after=True)

    def until_idle(self):
        expect(self.page.locator("#jp-main-statusbar")).to_contain_text("| Idle")

    def turn_off_autosave(self):
        self.page.get_by_role("menuitem", name="Settings", exact=True).click()
        with self.page.expect_response(lambda answer: answer.request.method == "PUT" and "docmanager" in answer.url):
            self.page.locator(".lm-Menu-itemLabel", has_text="Autosave Documents").click()

    def write(self, code):
        """Types a new cell at the end, and returns it."""
        count = self._cells.count()
        self.page.locator(".jp-Notebook-footer").click()
        expect(self._cells).to_have_count(count + 1)
        cell = self._cells.nth(count)
        cell.locator(".cm-content").fill(code)
        return cell

    def run(self, code):
        """Runs a new cell, and returns what it printed. The cell must print something."""
        cell = self.write(code)
        cell.locator(".cm-content").press("Control+Enter")
        expect(cell.locator(".jp-InputPrompt")).to_have_text(re.compile(r"\[\d+\]"))
        expect(cell.locator(".jp-OutputArea-output").first).to_be_visible()
        self.until_idle()
        return "".join(cell.locator(".jp-OutputArea-output").all_text_contents()).strip()

    def cells(self):
        return self._cells.locator(".cm-content").all_inner_texts()

    def has_unsaved_edits(self):
        return self.page.locator("#jp-main-dock-panel .lm-TabBar-tab.jp-mod-dirty").count() == 1

    def save(self):
        self._cells.last.locator(".cm-content").press("Control+s")
        expect(self.page.locator("#jp-main-dock-panel .lm-TabBar-tab.jp-mod-dirty")).to_have_count(0)
