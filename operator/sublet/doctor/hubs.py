"""Checks that open tabs stay logged in when JupyterHub restarts their server."""

from sublet.api import names
from sublet.doctor.context import Context, Results
from sublet.hub.logins import CURE, why_tabs_are_logged_out
from sublet.text import count


def open_tabs(context: Context) -> Results:
    servers = [pod for pod in context.pods if names.HUB_USER_ANNOTATION in pod["metadata"].get("annotations", {})]
    causes = {(pod["metadata"]["namespace"], why_tabs_are_logged_out(pod["spec"]["containers"])) for pod in servers}
    faults = sorted((namespace, why) for namespace, why in causes if why)
    for namespace, why in faults:
        yield "fault", f"in {namespace}, a server with an open tab does not lend, because {why}", CURE
    if servers and not faults:
        yield "ok", f"open tabs of {count(len(servers), 'server')} stay logged in through a loan", ""
