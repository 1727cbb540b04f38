"""Tell whether an open browser tab stays logged in when the Hub restarts its server.

Normally `sublet.kernel.renew_login` logs the tab in again. Where it cannot, the Hub must keep the tab's token, which
the setting in manifests/jupyterhub/keep_logins.py makes it do.
"""

from collections.abc import Iterable
from urllib.parse import urlsplit

from sublet.api.base import Json

CURE = "add manifests/jupyterhub/keep_logins.py to the Hub's configuration, and restart the server"


def why_tabs_are_logged_out(containers: Iterable[Json]) -> str | None:
    """Return why a restart would log a tab out, if it would. The variables that the Hub gave the pod show that."""
    env = {each["name"]: each.get("value", "") for container in containers for each in container.get("env") or ()}
    if env.get("JUPYTERHUB_KEEPS_LOGINS"):
        return None
    hub, server = env.get("JUPYTERHUB_HOST"), env.get("JUPYTERHUB_PUBLIC_URL", "")
    # A browser sends no cookies when a script's request is redirected to another host.
    if hub and urlsplit(hub).netloc != urlsplit(server).netloc:
        return "JupyterHub gives each user a subdomain"
    if env.get("JUPYTERHUB_SINGLEUSER_EXTENSION") == "0":
        return "JupyterHub's server extension is turned off"
    return None
