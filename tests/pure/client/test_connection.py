"""The client logs in as kubectl does, to a TLS server on loopback. tests/api repeats some of this with a real one."""

import base64
import json
import os
import pty
import select
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address

import pytest
import urllib3
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sublet.client import CannotConnect, Client
from sublet.client._kube import connection
from tests.command import INSTALLED

PLUGIN = """
import json, os, pathlib
request = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
answers = json.loads((file := pathlib.Path(os.environ["ANSWERS"])).read_text())
file.write_text(json.dumps(answers[1:]))
file.with_name("request").write_text(json.dumps(request))
print(json.dumps(request | {"status": answers[0]}))
"""


class Identity:
    def __init__(self, name, issuer=None, *, authority=False):
        self._key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
        self._name = x509.Name.from_rfc4514_string(f"CN={name}")
        issuer, day = issuer or self, timedelta(days=1)
        hosts = [x509.IPAddress(ip_address("127.0.0.1")), x509.DNSName("cluster.invalid")]
        builder = x509.CertificateBuilder(
            issuer._name, self._name, self._key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        builder = builder.add_extension(x509.BasicConstraints(authority, None), critical=True)
        builder = builder.add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        pem = serialization.Encoding.PEM
        self.certificate = builder.sign(issuer._key, hashes.SHA256()).public_bytes(pem).decode()
        self.key = self._key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ).decode()


# The authority is not a root, which kubectl accepts and Python by default does not.
ROOT = Identity("root", authority=True)
AUTHORITY = Identity("authority", ROOT, authority=True)
ADA = Identity("ada", AUTHORITY)


class Echo(BaseHTTPRequestHandler):
    """Answers with the caller's certificate and headers. It refuses the token `revoked`."""

    def do_GET(self):
        peer = self.connection.getpeercert()
        self.send_response(401 if self.headers["Authorization"] == "Bearer revoked" else 200)
        self.end_headers()
        seen = {name: self.headers.get_all(name) for name in self.headers}
        self.wfile.write(json.dumps(seen | {"user": peer["subject"][0][0][1] if peer else None}).encode())

    def log_message(self, *_):
        pass


class Tunnel(BaseHTTPRequestHandler):
    """An HTTP proxy that leads to the test's server, whatever host it is asked for."""

    def do_CONNECT(self):
        self.server.asked.append((self.path, self.headers["Proxy-Authorization"]))
        with socket.create_connection(self.server.upstream) as upstream:
            self.send_response(200)
            self.end_headers()
            other = {upstream: self.connection, self.connection: upstream}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@contextmanager
def serving(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(autouse=True)
def no_ambient_settings(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("KUBE")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    own, tls = Identity("server", AUTHORITY), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    (file := tmp_path_factory.mktemp("server") / "pem").write_text(own.certificate + own.key)
    tls.load_cert_chain(file)
    tls.load_verify_locations(cadata=ROOT.certificate + AUTHORITY.certificate)
    tls.verify_mode = ssl.CERT_OPTIONAL
    with serving(Echo, tls) as server:
        yield server


@pytest.fixture
def proxy(server):
    with serving(Tunnel) as proxy:
        proxy.upstream, proxy.asked = server.server_address, []
        yield proxy


@pytest.fixture
def configure(server, tmp_path):
    def configure(cluster=None, **user):
        usual = {
            "server": f"https://127.0.0.1:{server.server_port}",
            "certificate-authority-data": encoded(AUTHORITY.certificate),
        }
        config = {
            "current-context": "here",
            "contexts": [{"name": "here", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": usual | (cluster or {})}],
            "users": [{"name": "u", "user": user}],
        }
        (file := tmp_path / "config").write_text(json.dumps(config))
        return Client(kubeconfig=file)

    return configure


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def seen(client):
    return client.api.get("/")


def plugin(code, **more):
    return {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", code]} | more


def test_a_client_certificate_works_from_data_or_relative_files_and_leaves_no_key_on_disk(
    configure, write, tmp_path_factory, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(temporary := tmp_path_factory.mktemp("temporary")))
    write(**{"pki/crt": ADA.certificate, "pki/key": ADA.key, "pki/ca": AUTHORITY.certificate})
    data = {"client-certificate-data": encoded(ADA.certificate), "client-key-data": encoded(ADA.key)}
    assert seen(configure(**data))["user"] == "ada"
    cluster = {"certificate-authority-data": None, "certificate-authority": "pki/ca"}
    client = configure(cluster, **{"client-certificate": "pki/crt", "client-key": "pki/key"})
    assert [seen(client)["user"], seen(client)["user"]] == ["ada", "ada"]
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize(
    ("user", "header"),
    [
        ({}, None),
        ({"token": " abc\n"}, ["Bearer abc"]),
        ({"token": 123}, ["Bearer 123"]),
        ({"username": "ada", "password": "pw"}, [f"Basic {encoded('ada:pw')}"]),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": "a.b.c"}}}, ["Bearer a.b.c"]),
        ({"token": "abc", "exec": None, "auth-provider": None, "client-key-data": ""}, ["Bearer abc"]),
    ],
)
def test_tokens_and_passwords_are_sent(configure, user, header):
    assert seen(configure(**user)).get("Authorization") == header


def test_a_token_file_is_read_again_when_it_has_rotated(configure, write):
    write(token="revoked")
    client = configure(tokenFile="token", token="ignored")
    with pytest.raises(CannotConnect, match="does not accept your credentials"):
        seen(client)
    write(token="new\n")
    assert seen(client)["Authorization"] == ["Bearer new"]


def test_a_plugin_is_run_again_only_when_its_answer_has_expired_or_is_refused(configure, tmp_path):
    soon = (datetime.now(UTC) + timedelta(minutes=4)).isoformat()
    answers = [
        {"token": "revoked"},
        {"token": "old", "expirationTimestamp": "2000-01-01T00:00:00Z"},
        {"clientCertificateData": ADA.certificate, "clientKeyData": ADA.key, "expirationTimestamp": soon},
    ]
    (file := tmp_path / "answers").write_text(json.dumps(answers))
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}
    variables = [{"name": "ANSWERS", "value": str(file)}, {"name": "NUMBER", "value": 1}]
    client = configure({"extensions": [extension]}, exec=plugin(PLUGIN, env=variables, provideClusterInfo=True))
    assert seen(client)["Authorization"] == ["Bearer old"]
    assert [(each["user"], each.get("Authorization")) for each in (seen(client), seen(client))] == [("ada", None)] * 2
    assert file.read_text() == "[]"
    told = json.loads((tmp_path / "request").read_text())["spec"]["cluster"]
    assert (told["server"], told["config"]) == (client.api.server, {"audience": "a"})
    assert told["certificate-authority-data"] == encoded(AUTHORITY.certificate)


def test_a_plugins_prompt_reaches_the_terminal_when_the_output_is_piped(configure, tmp_path):
    configure(exec=plugin("import sys; sys.exit('Open the login page')"))
    screen, terminal = pty.openpty()
    command = [INSTALLED, "jobs", "--kubeconfig", tmp_path / "config"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=terminal)
    shown = os.read(screen, 4096).decode()
    os.close(screen)
    os.close(terminal)
    assert (done.returncode, done.stdout) == (3, b"")
    assert shown.startswith("Open the login page\r\nsublet: the credential plugin")


@pytest.mark.parametrize(
    ("user", "says"),
    [
        ({"exec": plugin("import sys; sys.exit('expired')")}, r"failed \(.* 1\. expired\); log in again"),
        ({"exec": plugin("print('hunter2')")}, "failed to decode"),
        ({"exec": plugin("print(1)")}, "did not print an ExecCredential"),
        ({"exec": plugin("", command="bin/absent", installHint="Get it.")}, "/bin/absent is not installed. Get it."),
        ({"exec": {"command": "true"}}, "cannot be used: .*apiVersion"),
        ({"token": "hunter2\nmore"}, "not one line of text"),
        ({"tokenFile": "/dev/zero"}, "larger than the limit of 1 MiB"),
        ({"client-certificate": "/dev/zero"}, "larger than the limit of 1 MiB"),
        ({"client-key": "absent"}, "cannot be used: .*absent"),
        ({"client-certificate-data": encoded("hunter2")}, "cannot be used"),
        ({"client-certificate-data": ["hunter2"]}, "cannot be used"),
        ({"auth-provider": "hunter2"}, "cannot be used"),
    ],
)
def test_bad_credentials_are_an_error_that_quotes_no_secret(configure, user, says):
    with pytest.raises(CannotConnect, match=says) as error:
        seen(configure(**user))
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "aliases expand"),
        ("[" * 101 + "]" * 101, "nested more than 100"),
        ("users: [hunter2]", "is not a valid kubeconfig$"),
        ("{current-context: a, contexts: [{name: a}]}", "names no cluster with a server"),
    ],
    ids=["aliases", "depth", "shape", "server"],
)
def test_a_bad_kubeconfig_is_refused(write, text, says):
    with pytest.raises(CannotConnect, match=says):
        seen(Client(kubeconfig=write(config=text) / "config"))


def test_impersonation_is_sent(configure):
    found = seen(configure(**{"as": "ada", "as-groups": ["a", "b"], "as-user-extra": {"a/b": ["c"]}}))
    assert [found[f"Impersonate-{each}"] for each in ("User", "Group", "Extra-a%2Fb")] == [["ada"], ["a", "b"], ["c"]]


def test_the_servers_certificate_is_checked_unless_the_kubeconfig_says_not_to(configure):
    for wrong in ({"certificate-authority-data": None}, {"tls-server-name": "other.invalid"}):
        with pytest.raises(CannotConnect, match="certificate verify failed"):
            seen(configure(wrong))
    assert seen(configure({"tls-server-name": "cluster.invalid"}))
    assert seen(configure({"certificate-authority-data": None, "insecure-skip-tls-verify": True}))


def test_of_several_kubeconfigs_the_first_wins(configure, write, tmp_path, monkeypatch):
    configure(token="second")
    first = {
        "current-context": "mine",
        "contexts": [{"name": "mine", "context": {"cluster": "c", "user": "u", "namespace": "team"}}],
        "users": [{"name": "u", "user": {"tokenFile": "token"}}],
    }
    write(**{"a/config": json.dumps(first), "a/token": "first", "empty": ""})
    files = [str(tmp_path / name) for name in ("absent", "empty", "a/config", "config")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files))
    assert (Client().namespace, seen(Client())["Authorization"]) == ("team", ["Bearer first"])
    assert Client(context="here").namespace == "default"


def test_a_pod_uses_its_service_account(server, write, tmp_path, monkeypatch):
    monkeypatch.setattr(connection, "_SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.server_port))
    with pytest.raises(CannotConnect, match="no service-account token"):
        seen(Client())
    write(**{"token": "own", "namespace": "team\n", "ca.crt": AUTHORITY.certificate})
    client = Client()
    assert (client.context, client.namespace, seen(client)["Authorization"]) == (None, "team", ["Bearer own"])


def test_a_proxy_url_is_always_used_with_its_password(configure, server, proxy, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    user = {"client-certificate-data": encoded(ADA.certificate), "client-key-data": encoded(ADA.key)}
    assert seen(configure({"proxy-url": f"http://me:p%40ss@127.0.0.1:{proxy.server_port}"}, **user))["user"] == "ada"
    assert proxy.asked == [(f"127.0.0.1:{server.server_port}", f"Basic {encoded('me:p@ss')}")]
    with pytest.raises(CannotConnect, match="socks5 proxy is not supported"):
        seen(configure({"proxy-url": f"socks5://127.0.0.1:{proxy.server_port}"}))


@pytest.mark.parametrize(
    ("host", "variables", "proxied"),
    [
        ("cluster.invalid", {"HTTPS_PROXY": "127.0.0.1:1"}, True),
        ("cluster.invalid", {"https_proxy": "http://127.0.0.1:1", "no_proxy": "ster.invalid"}, True),
        ("cluster.invalid", {"HTTPS_PROXY": "127.0.0.1:1", "NO_PROXY": "a, *.invalid"}, False),
        ("192.0.2.1", {"HTTPS_PROXY": "127.0.0.1:1", "NO_PROXY": "192.0.2.0/24"}, False),
        ("127.0.0.1", {"HTTPS_PROXY": "127.0.0.1:1"}, False),
        ("cluster.invalid", {"HTTP_PROXY": "127.0.0.1:1", "ALL_PROXY": "socks5://127.0.0.1:1"}, False),
    ],
)
def test_the_environment_chooses_a_proxy_as_it_does_for_kubectl(monkeypatch, host, variables, proxied):
    """This only builds the pool, and sends nothing."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    context = connection.Context("here", "default", {"server": host, "insecure-skip-tls-verify": True}, {})
    assert isinstance(connection.connect(context).pool, urllib3.ProxyManager) == proxied
