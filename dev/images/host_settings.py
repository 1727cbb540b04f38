"""The host's pip settings and trust store, as read-only mounts that last only as long as a build step."""

import ast
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlparse

from dev.shell import run

_TRUST_STORE = "/run/host-ca.crt"
_LOCATIONS = ("index-url", "extra-index-url", "find-links", "constraint", "client-cert")
# Only settings about where packages come from are forwarded. `user` or `require-virtualenv` would break a build.
_FORWARDED = (*_LOCATIONS, "cert", "no-index", "trusted-host", "proxy", "timeout", "default-timeout", "retries")


def mounts(scratch: Path) -> dict[str, Path]:
    """Map each path in the build to the host file to mount there. The result is empty if pip uses its defaults."""
    settings = parse_pip_config(run(sys.executable, "-m", "pip", "config", "list"))
    if bundle := os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("SSL_CERT_FILE"):
        settings.setdefault("cert", bundle)
    return mounts_for(settings, scratch)


def parse_pip_config(listing: str) -> dict[str, str]:
    """The settings that `pip install` would use, from the output of `pip config list`."""
    entries = dict(line.split("=", 1) for line in listing.splitlines() if "=" in line)
    return {
        name: ast.literal_eval(entries[f"{section}.{name}"])
        for section in ("global", "install", ":env:")
        for name in _FORWARDED
        if f"{section}.{name}" in entries
    }


def mounts_for(settings: Mapping[str, str], scratch: Path) -> dict[str, Path]:
    if not settings:
        return {}
    found = {str(path): path for path in _local_paths(settings)}
    if "cert" in settings:
        found[_TRUST_STORE] = Path(settings["cert"]).resolve()
        settings = {**settings, "cert": _TRUST_STORE}
    config = found["/etc/pip.conf"] = scratch / "pip.conf"
    lines = [f"{name} = {' '.join(value.split())}\n" for name, value in settings.items()]
    config.write_text("".join(["[global]\n", *lines]))
    config.chmod(0o644)
    return found


def _local_paths(settings: Mapping[str, str]) -> Iterator[Path]:
    for name in _LOCATIONS:
        for location in settings.get(name, "").split():
            path = Path(unquote(urlparse(location).path) if location.startswith("file:") else location)
            if path.is_absolute() and path.exists():
                # The pages of an index on disk link to files beside its `simple` folder.
                yield path.parent if path.name == "simple" and len(path.parts) > 2 else path
