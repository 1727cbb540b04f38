"""Upstream Kubernetes programs and Prometheus from conda-forge, and the commands in `.local/bin`."""

import hashlib
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from dev import apt
from dev.console import DevError, step
from dev.locking import locked
from dev.paths import BIN, CACHE, KUBECONFIG, LOCAL
from dev.shell import run, which

_KUBERNETES = "1.34.3"
_PACKAGES = (
    f"kubernetes-server={_KUBERNETES}",
    f"kubernetes-node={_KUBERNETES}",
    f"kubernetes-client={_KUBERNETES}",
    "kubernetes-helm=4.2.0",
    "etcd=3.4.16",
    "coredns=1.8.4",
    "cni-plugins=1.3.0",
    "runc=1.4.1",
)
_PROMETHEUS = ("prometheus=2.34.0",)


def _prefix(packages: Sequence[str]) -> Path:
    return CACHE / f"tools-{hashlib.sha256(' '.join(packages).encode()).hexdigest()[:12]}"


PREFIX = _prefix(_PACKAGES)


def path(program: str) -> Path:
    return PREFIX / "bin" / program


def ensure() -> None:
    """Fetch the programs unless they are cached, and write the commands. Needs no root."""
    _require(_PACKAGES)
    _write_command("kubectl", path("kubectl"))
    _write_command("helm", path("helm"))
    for name in ("sublet", "kubectl-sublet"):
        _write_command(name, Path(sys.executable).with_name(name))


def prometheus() -> Path:
    """Return the path of the Prometheus server, and fetch it if needed. Only tests use it. Needs no root."""
    return _require(_PROMETHEUS) / "bin/prometheus"


def promtool() -> Path:
    """Return the path of promtool. conda-forge lacks it, so it is unpacked from an apt package, without installing."""
    program = CACHE / "promtool"
    with locked(CACHE / "locks/promtool", "promtool"):
        if not program.exists():
            with step("Fetching promtool with apt"), tempfile.TemporaryDirectory(dir=CACHE) as folder:
                try:
                    apt.unpack("promtool", Path(folder))
                except DevError:  # Before Debian 13, promtool was part of the server's package.
                    apt.unpack("prometheus", Path(folder))
                Path(folder, "usr/bin/promtool").rename(program)
    return program


def conda_client() -> str:
    if sys.platform != "linux":
        raise DevError("The Kubernetes programs run only on Linux. Use a Debian or Ubuntu virtual machine.")
    for name in ("micromamba", "mamba", "conda"):
        if client := which(name):
            return client
    raise DevError(
        "Kubernetes comes from conda-forge, and no conda client is on PATH. Install micromamba, mamba or conda: "
        "https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
    )


def _require(packages: Sequence[str]) -> Path:
    prefix = _prefix(packages)
    complete = prefix / "complete"
    if not complete.exists():
        with locked(CACHE / "locks/tools", "programs from conda-forge"):
            if not complete.exists():
                _fetch(packages, prefix)
                complete.touch()
    return prefix


def _fetch(packages: Sequence[str], prefix: Path) -> None:
    client = conda_client()
    with step(f"Fetching from conda-forge: {' '.join(packages)}"):
        shutil.rmtree(prefix, ignore_errors=True)
        (home := CACHE / "conda").mkdir(exist_ok=True)
        settings = {
            "MAMBA_ROOT_PREFIX": str(home),
            "CONDA_PKGS_DIRS": str(home / "pkgs"),
            "HOME": str(home),  # Without this, the conda client lists this folder among the user's own environments.
        }
        for variable, file in (("CONDARC", Path.home() / ".condarc"), ("MAMBARC", Path.home() / ".mambarc")):
            if variable not in os.environ and os.path.exists(file):
                settings[variable] = str(file)
        channel = ("--override-channels", "--channel", "conda-forge")
        run(client, "create", "--yes", "--quiet", "--prefix", prefix, *channel, *packages, env=settings)
        shutil.rmtree(home, ignore_errors=True)


def _write_command(name: str, program: Path) -> None:
    """Write a wrapper script that never falls back to ~/.kube/config, and keeps its caches in the checkout."""
    script = f"""#!/bin/sh
[ -n "$KUBECONFIG" ] || export KUBECONFIG={shlex.quote(str(KUBECONFIG))}
export KUBECACHEDIR={shlex.quote(str(LOCAL / "tmp/kube"))} HELM_CACHE_HOME={shlex.quote(str(LOCAL / "tmp/helm"))}
unset HELM_KUBEAPISERVER HELM_KUBECONTEXT HELM_KUBETOKEN
exec {shlex.quote(str(program))} "$@"
"""
    command = BIN / name
    if not command.exists() or command.read_text() != script:
        BIN.mkdir(parents=True, exist_ok=True)
        partial = BIN / f".{name}.{os.getpid()}"
        partial.write_text(script)
        partial.chmod(0o755)
        partial.rename(command)
