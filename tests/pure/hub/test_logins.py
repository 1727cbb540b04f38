"""An open tab stays logged in when a real JupyterHub restarts its server, and nobody else gets in that way."""

import asyncio
import base64
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from types import SimpleNamespace
from urllib.parse import urljoin, urlsplit

import pytest
import requests

from dev.paths import ROOT
from sublet.cluster.parsing import read
from sublet.cluster.pod import Pod
from sublet.hub import Hub
from sublet.hub.logins import why_tabs_are_logged_out
from sublet.jupyter import CONFIG_FILE, server_config
from sublet.notebooks.dependencies import Dependencies
from sublet.notebooks.owners import Identity, WouldNotReturn
from sublet.notebooks.owners.jupyterhub import JupyterHubOwner
from tests.pure.hub.real import RealHub, token_of
from tests.pure.hub.test_jupyter import tab_of
from tests.pure.jupyter.lab import eventually

KEEP_LOGINS = (ROOT / "manifests/jupyterhub/keep_logins.py").read_text()
SUBDOMAINS = "c.JupyterHub.subdomain_host = 'http://hub.test'\n"
FILE = {"type": "file", "format": "text", "content": "unsaved"}


class Browser:
    """Sends what a browser sends from JupyterLab, and stands in for the Hub's proxy. tests/cluster uses Chromium."""

    def __init__(self, real, user):
        self.real, self.user, self.prefix = real, user, f"/jupyter/user/{user}/"
        self.http = requests.Session()
        self.http.trust_env = False
        self.open("/jupyter/hub/login")
        form = {"username": user, "password": "any", "_xsrf": self.cookie("_xsrf", "/jupyter/hub/")}
        self.open("/jupyter/hub/login?next=/jupyter/hub/home", "POST", data=form)
        self.open(f"{self.prefix}files/absent")
        # JupyterLab's page holds the token that is inside this signed cookie.
        self.token = self.token_in(self.cookie(f"jupyterhub-user-{user}", self.prefix))

    @staticmethod
    def token_in(cookie):
        return base64.b64decode(cookie.strip('"').split("|")[4].partition(":")[2]).decode()

    def cookie(self, name, path):
        return self.http.cookies.get(name, path=path)

    def open(self, path, method="GET", **options):
        for _ in range(20):
            at_hub = path.startswith("/jupyter/hub/")
            port = self.real.port if at_hub else self.real.port_of(self.real.pod(self.user))
            answer = self.http.request(method, f"http://127.0.0.1:{port}{path}", allow_redirects=False, **options)
            if not answer.is_redirect:
                return answer
            path = urljoin(path, answer.headers["Location"])
            assert not urlsplit(path).netloc
            if answer.status_code != 307:
                method, options = "GET", {"headers": options.get("headers")}
        raise requests.TooManyRedirects

    def fetch(self, path, method="GET", xsrf=None, **options):
        headers = {"Authorization": f"token {self.token}", "Sec-Fetch-Mode": "cors", "Sec-Fetch-Site": "same-origin"}
        headers["X-XSRFToken"] = xsrf or self.cookie("_xsrf", self.prefix)
        return self.open(f"{self.prefix}api/{path}", method, headers=headers, **options)


@contextmanager
def logged_in(real):
    pod = real.spawn(real.add_user(), lab=True)
    try:
        yield Browser(real, pod.user)
    finally:
        real.request("DELETE", f"users/{pod.user}/server")


def restart(browser, keep_cookie_key=True):
    real, home = browser.real, browser.real.folder / browser.real.pod(browser.user).name
    real.request("DELETE", f"users/{browser.user}/server")
    (home / ".jupyter").mkdir(exist_ok=True)
    (home / ".jupyter" / CONFIG_FILE).write_text(server_config())
    if not keep_cookie_key:
        (home / ".local/share/jupyter/runtime/jupyter_cookie_secret").unlink()
    real.spawn(browser.user, lab=True)


def known_to_hub(real, token):
    with requests.Session() as http:
        http.trust_env = False
        return http.get(f"{real.url}/hub/api/user", headers={"Authorization": f"token {token}"}).ok


def test_a_tabs_first_requests_succeed_until_its_user_logs_out(real):
    with logged_in(real) as browser:
        restart(browser)
        assert not known_to_hub(real, browser.token)
        with ThreadPoolExecutor() as pool:
            saving = pool.submit(browser.fetch, "contents/a.txt", "PUT", json=FILE)
            polls = list(pool.map(browser.fetch, ["kernels", "sessions", "me"]))
        assert [answer.status_code for answer in (saving.result(), *polls)] == [201, 200, 200, 200]
        assert polls[2].json()["identity"]["username"] == browser.user
        assert browser.fetch("contents/a.txt").json()["content"] == "unsaved"

        # Another page on the same host gets the browser's cookies sent too, but cannot read the XSRF token.
        assert browser.fetch("contents/a.txt", xsrf="guessed").status_code == 503

        renewed = browser.token_in(browser.cookie(f"jupyterhub-user-{browser.user}", browser.prefix))
        assert known_to_hub(real, renewed)
        browser.open("/jupyter/hub/logout")
        assert not known_to_hub(real, renewed)
        assert browser.fetch("contents/a.txt").status_code == 403


@pytest.mark.slow
def test_the_hub_decides_and_a_request_that_cannot_be_tied_to_the_tab_must_be_repeated(real):
    with logged_in(real) as browser:
        restart(browser, keep_cookie_key=False)
        assert [browser.fetch("kernels").status_code for _ in range(2)] == [503, 200]

        restart(browser)
        assert browser.fetch("kernels", xsrf="guessed").status_code == 503
        assert browser.fetch("kernels").status_code == 200

        restart(browser)
        browser.http.cookies.clear("127.0.0.1", "/jupyter/hub/", "jupyterhub-hub-login")
        assert urlsplit(browser.fetch("kernels").url).path == "/jupyter/hub/login"


@pytest.mark.slow
def test_the_setting_keeps_the_tabs_token_and_not_the_servers(tmp_path):
    with RealHub(tmp_path, KEEP_LOGINS) as real:
        real.wait()
        with logged_in(real) as browser:
            own = real.pod(browser.user).token
            restart(browser, keep_cookie_key=False)
            assert (known_to_hub(real, browser.token), known_to_hub(real, own)) == (True, False)
            assert browser.fetch("contents/a.txt", "PUT", json=FILE).status_code == 201
            assert browser.open(f"{browser.prefix}api/me").ok  # This uses only the cookie, as a WebSocket does.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "why"),
    [
        ("c.JupyterHub.public_url = 'https://hub.test/jupyter/'", None),
        (SUBDOMAINS + KEEP_LOGINS, None),
        (
            "c.Spawner.environment = {'JUPYTERHUB_SINGLEUSER_EXTENSION': '0'}",
            "JupyterHub's server extension is turned off",
        ),
    ],
    ids=["public-url", "subdomains-with-the-setting", "no-extension"],
)
def test_which_hubs_need_the_setting(tmp_path, config, why):
    with RealHub(tmp_path, config) as real:
        real.wait()
        assert why_tabs_are_logged_out(real.containers_of(real.spawn(real.add_user()))) == why


@pytest.mark.slow
async def test_a_server_on_a_subdomain_is_not_restarted_while_a_tab_is_open(tmp_path):
    with RealHub(tmp_path, SUBDOMAINS) as real:
        real.wait()
        server = real.spawn(real.add_user(), lab=True)
        container = real.containers_of(server)[0] | {"ports": [{"containerPort": real.port_of(server)}]}
        raw = {"metadata": {"namespace": "hub", "name": server.name}, "spec": {"containers": [container]}}
        pod = read(Pod, raw | {"status": {"podIP": "127.0.0.1"}})
        api_server = SimpleNamespace(get=lambda *_: asyncio.sleep(0, raw))
        deps = Dependencies(SimpleNamespace(client=api_server), {"hub": Hub(real.url, lambda: token_of("sublet"))})
        owner = JupyterHubOwner(deps, "hub", Identity("JupyterHub", server.user, server=""))

        async def may_restart():
            with suppress(WouldNotReturn):
                return await owner.confirm(pod, stop=False, restarting=()) is None

        async with tab_of(await owner.server(pod)) as tab:
            await tab.output(await tab.submit("x = 1"))
            with pytest.raises(WouldNotReturn, match=r"subdomain; close the tab, or add .*keep_logins\.py"):
                await owner.confirm(pod, stop=False, restarting=())
        await eventually(may_restart)
