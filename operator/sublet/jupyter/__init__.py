"""Everything between the operator and a Jupyter server."""

from sublet.jupyter.activity import read_activity, unchanged
from sublet.jupyter.mailbox import exchange
from sublet.jupyter.model import (
    Activity,
    Exchanged,
    Inside,
    JupyterError,
    Marks,
    NotSaved,
    Policy,
    Requests,
    Restored,
    Saved,
    Server,
)
from sublet.jupyter.process_probe import look_inside
from sublet.jupyter.restoring import restore
from sublet.jupyter.revival import revival_environment
from sublet.jupyter.saving import discard, find_save, save

__all__ = [
    "Activity",
    "Exchanged",
    "Inside",
    "JupyterError",
    "Marks",
    "NotSaved",
    "Policy",
    "Requests",
    "Restored",
    "Saved",
    "Server",
    "discard",
    "exchange",
    "find_save",
    "look_inside",
    "read_activity",
    "restore",
    "revival_environment",
    "save",
    "unchanged",
]
