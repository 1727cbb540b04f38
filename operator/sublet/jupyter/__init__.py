"""The operator's client for a user's Jupyter server: read its activity, save and restore it, and exchange messages.

`api` wraps the REST API, and `channel` calls the code of `sublet.kernel` inside a kernel. The rest builds on those two.
"""

from sublet.jupyter.activity import read_activity, unchanged
from sublet.jupyter.config_file import CONFIG_FILE, revival_environment, server_config
from sublet.jupyter.interrupting import interrupt_cells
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
    Sealed,
    Server,
)
from sublet.jupyter.open_tabs import has_open_tab
from sublet.jupyter.process_probe import look_inside
from sublet.jupyter.restoring import abandon_restore, restore
from sublet.jupyter.saving import discard, find_save, save
from sublet.jupyter.sealing import seal, unseal

__all__ = [
    "CONFIG_FILE",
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
    "Sealed",
    "Server",
    "abandon_restore",
    "discard",
    "exchange",
    "find_save",
    "has_open_tab",
    "interrupt_cells",
    "look_inside",
    "read_activity",
    "restore",
    "revival_environment",
    "save",
    "seal",
    "server_config",
    "unchanged",
    "unseal",
]
