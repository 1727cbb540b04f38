"""Chooses a kubeconfig context as kubectl does, and opens connections to its cluster with the `kubernetes` package.

The package logs in, runs credential plugins and applies the proxy settings. It is imported only when a connection is
opened, so commands that need no cluster start without it.

The package is not given any file to read, because it differs from kubectl there. It reads files of any size, lets
YAML aliases expand without limit, quotes the text of a broken kubeconfig in its errors, and lets the last of several
files set the current context where kubectl takes the first.
"""

import base64
import os
import ssl
import sys
import tempfile
import threading
from contextlib import nullcontext, redirect_stdout
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import urllib3

from sublet import clock
from sublet.api.base import Json
from sublet.client.errors import BadInput, CannotConnect
from sublet.files import MIB, read_file
from sublet.yaml_reader import MAX_BYTES, BadYaml, load_yaml

_SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PEM_FIELDS = ("certificate-authority", "client-certificate", "client-key")
_LOOPBACK = "localhost,127.0.0.0/8,::1"
_POOL_SIZE = 8
# The package shares its temporary files between all threads that load the same certificate.
_LOADING = threading.Lock()


@dataclass(frozen=True, repr=False)
class Context:
    """One kubeconfig context. `cluster` and `user` are as in a kubeconfig, with absolute paths."""

    name: str | None
    """None inside a pod that has no kubeconfig."""
    namespace: str
    cluster: Json
    user: Json

    @property
    def server(self) -> str:
        server: str = self.cluster["server"].rstrip("/")
        return server if "://" in server else f"https://{server}"


@dataclass(frozen=True, repr=False)
class Connection:
    """A connection pool, and the headers that identify the user."""

    pool: urllib3.PoolManager
    headers: list[tuple[str, str]]
    expires: datetime | None

    @property
    def expired(self) -> bool:
        return self.expires is not None and clock.now() >= self.expires


def context_names(kubeconfig: str | None) -> list[str]:
    return sorted(_merge(kubeconfig)[1]["context"])


def find_context(kubeconfig: str | None, name: str | None) -> Context:
    """Returns the named context, or else the current one. With no kubeconfig, uses the pod's service account."""
    current, entries = _merge(kubeconfig)
    name, contexts = name or current, entries["context"]
    if not name and not contexts:
        return _in_cluster()
    if name not in contexts:
        problem = f"there is no context {name!r}" if name else "the kubeconfig has no current context"
        raise BadInput(f"{problem}; choose with --context from: {', '.join(sorted(contexts)) or 'none'}")
    cluster, user = (entries[kind].get(str(contexts[name].get(kind)), {}) for kind in ("cluster", "user"))
    if not isinstance(cluster.get("server"), str):
        raise CannotConnect(f"the context {name!r} names no cluster with a server")
    for field in ("proxy-url", "tls-server-name"):
        if not isinstance(cluster.get(field) or "", str):
            raise CannotConnect(f"the cluster of the context {name!r} has a {field} that is not text")
    return Context(name, str(contexts[name].get("namespace") or "default"), cluster, user)


def connect(context: Context) -> Connection:
    """Loads the context's credentials afresh, and runs its credential plugin if it has one."""
    from kubernetes.client.configuration import Configuration
    from kubernetes.client.rest import RESTClientObject
    from kubernetes.config.config_exception import ConfigException

    try:
        cluster, user = _embed_files(context.cluster) | {"server": context.server}, _embed_files(context.user)
        issued, expires = _run_plugin(user.pop("exec"), cluster) if "exec" in user else ({}, None)
        # The package would refresh an auth-provider's token without verifying the issuer's certificate, and the new
        # refresh token would not reach the kubeconfig. So the stored token is used as it is.
        provided = user.pop("auth-provider", {}).get("config") or {}
        token = str(user.get("token") or issued.get("token") or provided.get("id-token") or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise ValueError("its token is not one line of text")
        configuration = Configuration()
        tls = _load(configuration, cluster, user | issued | {"token": token})
        _set_proxy(configuration, cluster)
        configuration.connection_pool_maxsize = _POOL_SIZE
        pool = RESTClientObject(configuration).pool_manager
        pool.connection_pool_kw["ssl_context"] = tls
        headers = [("Authorization", value) for value in configuration.api_key.values()]
        return Connection(pool, headers + _impersonation(user), expires)
    except (ConfigException, OSError, ValueError, TypeError, KeyError, AttributeError, OverflowError) as error:
        raise CannotConnect(f"the credentials of the context {context.name!r} cannot be used: {error}") from None


def _merge(kubeconfig: str | None) -> tuple[str | None, dict[str, dict[str, Json]]]:
    """Returns the current context's name, and the entries by kind and name. The first file to set a name wins."""
    if kubeconfig and not os.path.exists(kubeconfig):
        raise BadInput(f"the kubeconfig {kubeconfig} does not exist")
    ambient = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    current, entries = None, {kind: dict[str, Json]() for kind in ("context", "cluster", "user")}
    for path in map(Path, filter(os.path.exists, [kubeconfig] if kubeconfig else ambient.split(os.pathsep))):
        try:
            document = load_yaml(read_file(path, MAX_BYTES)) or {}
            current = current or document.get("current-context")
            for kind, named in entries.items():
                for entry in document.get(f"{kind}s") or ():
                    named.setdefault(str(entry["name"]), _resolve_paths(entry.get(kind) or {}, path.absolute().parent))
        except OSError as error:
            raise CannotConnect(f"cannot read the kubeconfig {path}: {error.strerror}") from None
        except BadYaml as error:
            raise CannotConnect(f"{path}:{error.line} is not a valid kubeconfig: {error.problem}") from None
        except (AttributeError, KeyError, TypeError):
            raise CannotConnect(f"{path} is not a valid kubeconfig") from None
    return str(current) if current else None, entries


def _resolve_paths(entry: Json, folder: Path) -> Json:
    """Makes an entry's paths absolute. They are relative to the kubeconfig that holds the entry."""
    entry = entry | {field: str(folder / entry[field]) for field in (*_PEM_FIELDS, "tokenFile") if entry.get(field)}
    if (plugin := entry.get("exec")) and os.sep in plugin["command"]:
        entry["exec"] = plugin | {"command": str(folder / plugin["command"])}
    return entry


def _in_cluster() -> Context:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host:
        raise CannotConnect("no cluster is configured: set KUBECONFIG, or pass --kubeconfig FILE")
    if not (token := _SERVICE_ACCOUNT / "token").exists():
        raise CannotConnect(
            "this pod has no service-account token. Its admin must give it an account that is bound to the role"
            " sublet-submit, and not set automountServiceAccountToken: false"
        )
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = {"server": server, "certificate-authority": str(_SERVICE_ACCOUNT / "ca.crt")}
    return Context(None, (_SERVICE_ACCOUNT / "namespace").read_text().strip(), cluster, {"tokenFile": str(token)})


def _embed_files(entry: Json) -> Json:
    """Replaces the files that an entry names with their content, like `kubectl config view --flatten`."""
    # The package would mistake an empty field for one that is set.
    entry = {field: value for field, value in entry.items() if value}
    if entry.get("insecure-skip-tls-verify"):
        entry.pop("certificate-authority", None)
    for field in _PEM_FIELDS:
        if (file := entry.pop(field, None)) and f"{field}-data" not in entry:
            entry[f"{field}-data"] = base64.b64encode(read_file(Path(file), MIB)).decode()
    if (file := entry.pop("tokenFile", None)) and (token := read_file(Path(file), MIB).decode()):
        entry["token"] = token
    return entry


def _run_plugin(plugin: Json, cluster: Json) -> tuple[Json, datetime | None]:
    """Returns what a credential plugin issues, as the fields of a kubeconfig's user, and when that expires.

    The package's loader could run the plugin too, but it only logs a failure, and then connects anonymously.
    """
    from kubernetes.config import exec_provider, kube_config
    from kubernetes.config.config_exception import ConfigException

    node: Any = kube_config.ConfigNode
    provider: Any = exec_provider.ExecProvider
    command, variables = plugin["command"], plugin.get("env") or ()
    plugin = plugin | {
        "args": [str(each) for each in plugin.get("args") or ()],
        "env": [each | {"value": str(each["value"])} for each in variables],
    }
    runner = provider(node("exec", plugin), None, node("cluster", dict(cluster)))
    # The package shows a plugin's login prompts only if standard output is a terminal. The prompts go to standard
    # error, so it is made to test that stream. Otherwise `sublet jobs | less` would hang on a prompt that nobody sees.
    on_main_thread = threading.current_thread() is threading.main_thread()
    try:
        with redirect_stdout(sys.stderr) if on_main_thread and sys.stderr and sys.stderr.isatty() else nullcontext():
            status = dict(runner.run())
    except FileNotFoundError:
        hint = plugin.get("installHint") or ""
        raise CannotConnect(f"the credential plugin {command} is not installed. {hint}".strip()) from None
    except ConfigException as error:
        problem = str(error).removeprefix("exec: ")
        raise CannotConnect(f"the credential plugin {command} failed ({problem}); log in again") from None
    except AttributeError:  # The package raises this if the plugin fails after it has written to the terminal.
        raise CannotConnect(f"the credential plugin {command} failed; log in again") from None
    except (TypeError, ValueError):
        raise CannotConnect(f"the credential plugin {command} did not print an ExecCredential") from None
    issued = {"token": status.get("token")}
    for field, key in (("client-certificate-data", "clientCertificateData"), ("client-key-data", "clientKeyData")):
        if status.get(key):
            issued[field] = base64.b64encode(status[key].encode()).decode()
    expires = status.get("expirationTimestamp")
    return issued, datetime.fromisoformat(expires).astimezone(UTC) if expires else None


def _load(configuration: Any, cluster: Json, user: Json) -> ssl.SSLContext:
    """Fills in the package's configuration, and returns a TLS context that holds the certificates.

    The package writes private keys to temporary files, and removes them only if the process exits normally. A
    notebook's kernel is often killed, so the files are loaded and removed at once.
    """
    from kubernetes.config import kube_config

    loader: Any = kube_config.KubeConfigLoader
    config = {
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": ({"password": ""} if "username" in user else {}) | user}],
    }
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # As with kubectl, the authority need not be a root.
    with _LOADING, tempfile.TemporaryDirectory() as folder:
        loader(config, "only", temp_file_path=folder).load_and_set(configuration)
        if not configuration.verify_ssl:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
            urllib3.disable_warnings(urllib3.exceptions.InsecureRequestWarning)
        elif configuration.ssl_ca_cert:
            tls.load_verify_locations(configuration.ssl_ca_cert)
        elif configuration.host.startswith("https"):
            tls.load_default_certs()
        if configuration.cert_file:
            tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    configuration.ssl_ca_cert = configuration.cert_file = configuration.key_file = None
    return tls


def _set_proxy(configuration: Any, cluster: Json) -> None:
    """Adjusts the package's proxy settings where they differ from kubectl's.

    kubectl ignores ALL_PROXY, never sends loopback to the environment's proxy, and always uses a `proxy-url`.
    """
    from urllib.request import getproxies

    from kubernetes.client.rest import should_bypass_proxies

    exempt = should_bypass_proxies(configuration.host, f"{_LOOPBACK},{configuration.no_proxy or ''}".replace("*.", "."))
    proxy = cluster.get("proxy-url") or (None if exempt else getproxies().get(configuration.host.partition(":")[0]))
    configuration.proxy = configuration.no_proxy = None
    if proxy:
        url = urllib3.util.parse_url(proxy if "://" in proxy else f"http://{proxy}")
        if url.scheme not in ("http", "https"):
            raise CannotConnect(
                f"a {url.scheme} proxy is not supported; run `kubectl proxy`, and use that as the server"
            )
        configuration.proxy = url.url
        configuration.proxy_headers = urllib3.make_headers(proxy_basic_auth=unquote(url.auth)) if url.auth else None


def _impersonation(user: Json) -> list[tuple[str, str]]:
    """Returns the impersonation headers. The package ignores these fields, and would act as the real user."""
    headers = [("Impersonate-User", user.get("as")), ("Impersonate-Uid", user.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in user.get("as-groups") or ()]
    for name, values in (user.get("as-user-extra") or {}).items():
        headers += [(f"Impersonate-Extra-{name.replace('/', '%2F')}", value) for value in values]
    return [(name, str(value)) for name, value in headers if value]
