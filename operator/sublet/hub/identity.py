"""Check that a pod is the JupyterHub server that it claims to be.

The Hub's record gives a pod's namespace and name, but another pod can take those once the real one is gone. Only the
server's token tells the two apart. The token alone is not enough either, because its user can copy it to any pod.
"""

from sublet.hub.api import Identity, ServerRecord
from sublet.hub.model import HubError, HubPod

_NOT_ITS_POD = "JupyterHub does not list this pod as the server that its annotations name; start it from the Hub"
_NEEDED = ({"read:servers"}, {"admin:server_state"}, {"delete:servers"}, {"servers", "start:servers"})


def check_scopes(sublet: Identity) -> None:
    """Check Sublet's own token in advance. A missing scope that showed only later would leave a server stopped."""
    held = {scope.partition("!")[0] for scope in sublet.scopes}
    if not all(held & alternatives for alternatives in _NEEDED):
        raise HubError("Sublet's JupyterHub token allows too little; give its role the scope admin:servers")


def check_record(pod: HubPod, record: ServerRecord | None) -> ServerRecord:
    state = (record and record.state) or {}
    if record is None or (state.get("namespace"), state.get("pod_name")) != (pod.namespace, pod.name):
        raise HubError(_NOT_ITS_POD)
    if record.pending:
        raise HubError(f"JupyterHub is still {'stopping' if record.pending == 'stop' else 'starting'} it")
    if not record.ready:
        raise HubError(_NOT_ITS_POD)
    return record


def check_token(pod: HubPod, holder: Identity | None) -> None:
    if holder is None or (holder.kind, holder.name) != ("user", pod.user):
        raise HubError("JupyterHub does not accept this pod's token as its user's; log in and restart it from the Hub")
    sufficient = {"access:servers", f"access:servers!user={pod.user}", f"access:servers!server={pod.user}/{pod.server}"}
    if sufficient.isdisjoint(holder.scopes):
        raise HubError("this pod's token does not open its server; give the Hub's server role access:servers!server")
