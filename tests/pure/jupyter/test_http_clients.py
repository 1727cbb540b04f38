"""HTTP clients whose connections were open at the save connect again by themselves."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.pure.jupyter.frameworks import python_with_frameworks
from tests.pure.jupyter.ipython import through_a_loan


class Echo(BaseHTTPRequestHandler):
    """Keeps each connection open, and answers with the request's Authorization header."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        body = json.dumps({"login": self.headers["Authorization"]}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as listener:
        threading.Thread(target=listener.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{listener.server_port}"
        listener.shutdown()


def test_requests_and_the_standard_library(tmp_path, server):
    cell = f"""
import http.client, json, requests
session, plain = requests.Session(), http.client.HTTPConnection("{server}")
session.headers["Authorization"] = "mine"
class Tracker:
    def __init__(self): self.session = session
tracker = Tracker()
def check():
    assert tracker.session is session and session.get("http://{server}").json() == {{"login": "mine"}}
    plain.request("GET", "/")
    assert json.load(plain.getresponse()) == {{"login": None}}
check()
"""
    assert through_a_loan(tmp_path, cell, "check()") == []


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_httpx(tmp_path, server):
    cell = f"""
import httpx2
client = httpx2.Client(base_url="http://{server}", headers={{"Authorization": "mine"}})
def check(): assert client.get("/").json() == {{"login": "mine"}}
check()
"""
    assert through_a_loan(tmp_path, cell, "check()", python_with_frameworks()) == []


def test_sublets_own_handles_leave_their_credentials_out_of_the_save(tmp_path, server):
    config = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "me"}}],
        "clusters": [{"name": "a", "cluster": {"server": f"http://{server}"}}],
        "users": [{"name": "me", "user": {"token": "hunter2"}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    cell = """
from sublet.client import Client, Job, Notebook
job = Job(Client(kubeconfig="config"), {"metadata": {"name": "train", "namespace": "team", "uid": "1"}})
notebook = Notebook(None, None, None, job._client)
assert job._client.api.get("/")
"""
    check = "assert job._client.api.get('/') == notebook._api.get('/') == {'login': 'Bearer hunter2'}"
    assert through_a_loan(tmp_path, cell, check) == []
    saved = [each.read_bytes() for each in (tmp_path / ".sublet").rglob("*") if each.is_file()]
    assert saved
    assert not any(b"hunter2" in each for each in saved)
