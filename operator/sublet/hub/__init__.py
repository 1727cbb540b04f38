"""The operator's client for a JupyterHub."""

from sublet.hub.client import Hub
from sublet.hub.model import HubError, HubPod, HubServer, State

__all__ = ["Hub", "HubError", "HubPod", "HubServer", "State"]
