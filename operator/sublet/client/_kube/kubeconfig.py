"""Finds the cluster and the user as kubectl does. Importing the Kubernetes package would double a command's start."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sublet.client.errors import BadInput, CannotConnect
from sublet.files import read_file
from sublet.yaml_reader import MAX_BYTES, BadYaml, load_yaml

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")

Section = dict[str, Any]


@dataclass(frozen=True, repr=False)
class Target:
    """One context. `cluster` and `user` are as in a kubeconfig, with absolute paths."""

    context: str | None
    """None inside a pod that has no kubeconfig."""
    namespace: str
    cluster: Section
    user: Section


@dataclass(frozen=True, repr=False)
class Kubeconfig:
    current: str | None
    contexts: dict[str, Section]
    clusters: dict[str, Section]
    users: dict[str, Section]


def read(kubeconfig: str | None) -> Kubeconfig:
    """Of several files, the first to define a name wins."""
    if kubeconfig:
        if not os.path.exists(kubeconfig):
            raise BadInput(f"the kubeconfig {kubeconfig} does not exist")
        paths = [kubeconfig]
    else:
        paths = (os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")).split(os.pathsep)
    current, found = None, {kind: dict[str, Section]() for kind in ("context", "cluster", "user")}
    for path in (Path(each) for each in paths if os.path.exists(each)):
        try:
            document = load_yaml(read_file(path, MAX_BYTES)) or {}
            current = current or document.get("current-context")
            for kind, named in found.items():
                for entry in document.get(f"{kind}s") or ():
                    named.setdefault(str(entry["name"]), _anchored(entry.get(kind) or {}, path.absolute().parent))
        except OSError as error:
            raise CannotConnect(f"cannot read the kubeconfig {path}: {error.strerror}") from None
        except BadYaml as error:
            raise CannotConnect(f"{path}:{error.line} is not a valid kubeconfig: {error.problem}") from None
        except (AttributeError, KeyError, TypeError):
            raise CannotConnect(f"{path} is not a valid kubeconfig") from None
    return Kubeconfig(str(current) if current else None, found["context"], found["cluster"], found["user"])


def find(kubeconfig: str | None, context: str | None) -> Target:
    config = read(kubeconfig)
    name = context or config.current
    if not name and not config.contexts:
        return _in_pod()
    if name not in config.contexts:
        problem = f"there is no context {name!r}" if name else "the kubeconfig has no current context"
        raise BadInput(f"{problem}; choose with --context from: {', '.join(sorted(config.contexts)) or 'none'}")
    chosen = config.contexts[name]
    cluster = config.clusters.get(str(chosen.get("cluster")), {})
    if not isinstance(cluster.get("server"), str):
        raise CannotConnect(f"the context {name!r} names no cluster with a server")
    for field in ("proxy-url", "tls-server-name"):
        if not isinstance(cluster.get(field) or "", str):
            raise CannotConnect(f"the cluster of the context {name!r} has a {field} that is not text")
    return Target(
        name, str(chosen.get("namespace") or "default"), cluster, config.users.get(str(chosen.get("user")), {})
    )


def _anchored(section: Section, folder: Path) -> Section:
    section = section | {field: str(folder / section[field]) for field in _FILE_FIELDS if section.get(field)}
    if (plugin := section.get("exec")) and os.sep in plugin["command"]:
        section["exec"] = plugin | {"command": str(folder / plugin["command"])}
    return section


def _in_pod() -> Target:
    host, port = os.environ.get("KUBERNETES_SERVICE_HOST"), os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    if not host:
        raise CannotConnect("no cluster is configured: set KUBECONFIG, or pass --kubeconfig FILE")
    if not (_ACCOUNT / "token").exists():
        raise CannotConnect(
            "this pod has no service-account token. Its admin must give it an account that is bound to the role"
            " sublet-submit, and not set automountServiceAccountToken: false"
        )
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = {"server": server, "certificate-authority": str(_ACCOUNT / "ca.crt")}
    return Target(None, (_ACCOUNT / "namespace").read_text().strip(), cluster, {"tokenFile": str(_ACCOUNT / "token")})
