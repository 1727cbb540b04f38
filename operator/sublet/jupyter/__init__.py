"""The operator's client for a user's Jupyter server: read its activity, save and restore it, and exchange messages.

`api` wraps the REST API, and `channel` calls the code of `sublet.kernel` inside a kernel. The rest builds on those two.
"""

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
from sublet.jupyter.restoring import restore, revival_environment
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
