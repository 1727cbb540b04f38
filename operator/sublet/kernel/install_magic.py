"""Write the IPython startup file that gives every new kernel the %sublet magic."""

from __future__ import annotations

import contextlib
import glob
import os
import shutil
import time
from typing import Any

from . import magic
from .process import shell

_LEFTOVER_SECONDS = 30 * 24 * 3600


def _program() -> str:
    importer: Any = magic.__loader__
    source = importer.program() + "call('magic.register')\n"
    return (
        "# Sublet wrote this file to provide the %sublet magic. It is safe to delete.\n"
        f"try:\n    exec({source!r}, {{'__name__': 'sublet'}})\nexcept Exception:\n    pass\n"
    )


def _remove_leftovers() -> None:
    """Delete old mailboxes. A Deployment's pod gets a new name, and so a new mailbox, on every restart."""
    for folder in magic.folders():
        for path in glob.glob(os.path.join(glob.escape(folder), "sublet_" + "[0-9a-f]" * 12 + ".json")):
            with contextlib.suppress(OSError):
                if os.path.getmtime(path) < time.time() - _LEFTOVER_SECONDS:
                    os.remove(path)
                    shutil.rmtree(path.removesuffix(".json") + ".d")


def install(server_started: float) -> dict[str, str]:
    """Write the file. Return the mailbox's name, and which kernels lack the magic: "none", "running" or "all"."""
    _remove_leftovers()
    folder, program = shell().profile_dir.startup_dir, _program()
    path = os.path.join(folder, "00-sublet.py")
    with contextlib.suppress(OSError, ValueError), open(path, encoding="utf-8") as file:
        if file.read() == program:
            lacking = "none" if os.path.getmtime(path) < server_started else "running"
            return {"section": magic.section(), "lacking": lacking}
    try:
        temporary = f"{path}.{magic.section()}"
        with open(temporary, "w", encoding="utf-8") as output:
            output.write(program)
        os.replace(temporary, path)
    except OSError:
        return {"section": magic.section(), "lacking": "all"}
    # If IPython cannot write to its profile, it gives each kernel a temporary one, which no other kernel reads.
    profiles = os.path.join(os.path.expanduser(os.environ.get("IPYTHONDIR", "~/.ipython")), "")
    shared = os.path.realpath(folder).startswith(os.path.realpath(profiles))
    return {"section": magic.section(), "lacking": "running" if shared else "all"}
