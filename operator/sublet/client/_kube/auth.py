"""Turns a kubeconfig's user into TLS settings and headers, running its credential plugin if it has one."""

import base64
import json
import os
import ssl
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from sublet import clock
from sublet.client._kube.kubeconfig import Section, Target
from sublet.client.errors import CannotConnect
from sublet.files import MIB, read_file


@dataclass(frozen=True, repr=False)
class Credentials:
    tls: ssl.SSLContext
    headers: list[tuple[str, str]]
    expires: datetime | None

    @property
    def expired(self) -> bool:
        return self.expires is not None and clock.now() >= self.expires


def obtain(target: Target) -> Credentials:
    user = target.user
    try:
        issued = _run_plugin(user["exec"], target.cluster) if user.get("exec") else {}
        certificate = issued.get("clientCertificateData", "").encode() or _content(user, "client-certificate")
        key = issued.get("clientKeyData", "").encode() or _content(user, "client-key")
        expires = issued.get("expirationTimestamp")
        return Credentials(
            _tls(target.cluster, certificate, key),
            [*_authorization(user, issued.get("token")), *_impersonation(user)],
            datetime.fromisoformat(expires).astimezone(UTC) if expires else None,
        )
    except (OSError, ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        raise CannotConnect(f"the credentials of the context {target.context!r} cannot be used: {error}") from None


def _content(section: Section, field: str) -> bytes:
    if data := section.get(f"{field}-data"):
        return base64.b64decode(data)
    return read_file(Path(section[field]), MIB) if section.get(field) else b""


def _tls(cluster: Section, certificate: bytes, key: bytes) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if cluster.get("insecure-skip-tls-verify"):
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    elif authority := _content(cluster, "certificate-authority"):
        tls.load_verify_locations(cadata=authority.decode())
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, it need not be a root
    else:
        tls.load_default_certs()
    if certificate:
        with tempfile.TemporaryDirectory() as private:  # the ssl module reads keys only from files
            (file := Path(private) / "client.pem").write_bytes(certificate + b"\n" + key)
            tls.load_cert_chain(file)
    return tls


def _authorization(user: Section, issued: str | None) -> list[tuple[str, str]]:
    from_file = read_file(Path(user["tokenFile"]), MIB).decode() if user.get("tokenFile") else None
    from_provider = ((user.get("auth-provider") or {}).get("config") or {}).get("id-token")
    if token := str(from_file or user.get("token") or issued or from_provider or "").strip():
        if not (token.isascii() and token.isprintable()):
            raise ValueError("its token is not one line of text")
        return [("Authorization", f"Bearer {token}")]
    if user.get("username"):
        pair = f"{user['username']}:{user.get('password', '')}"
        return [("Authorization", f"Basic {base64.b64encode(pair.encode()).decode()}")]
    return []


def _impersonation(user: Section) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    for name, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{name.replace('/', '%2F')}", value) for value in values]
    return [(name, str(value)) for name, value in headers if value]


def _run_plugin(plugin: Section, cluster: Section) -> Section:
    """https://kubernetes.io/docs/reference/access-authn-authz/authentication/#client-go-credential-plugins"""
    interactive = plugin.get("interactiveMode") != "Never" and bool(sys.stdin and sys.stdin.isatty())
    spec: Section = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        shared = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
        spec["cluster"] = {field: cluster[field] for field in shared if field in cluster}
        spec["cluster"]["certificate-authority-data"] = base64.b64encode(
            _content(cluster, "certificate-authority")
        ).decode()
        for extension in cluster.get("extensions") or ():
            if extension["name"] == "client.authentication.k8s.io/exec":
                spec["cluster"]["config"] = extension["extension"]
    request = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential", "spec": spec}
    variables = {each["name"]: str(each["value"]) for each in plugin.get("env") or ()}
    command = plugin["command"]
    try:
        answer = subprocess.run(
            [command, *map(str, plugin.get("args") or ())],
            env=os.environ | variables | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            check=True,
        )
        return dict(json.loads(answer.stdout)["status"])
    except FileNotFoundError:
        hint = plugin.get("installHint") or ""
        raise CannotConnect(f"the credential plugin {command} is not installed. {hint}".strip()) from None
    except subprocess.CalledProcessError as error:
        raise CannotConnect(f"the credential plugin {command} exited with {error.returncode}; log in again") from None
    except (ValueError, KeyError, TypeError):
        raise CannotConnect(f"the credential plugin {command} did not print an ExecCredential") from None
