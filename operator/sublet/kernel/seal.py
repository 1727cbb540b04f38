"""Make a server's kernels refuse cells between the last check of a saved notebook and the end of its pod.

The seal is one file beside the kernels' connection files, which holds the time at which it expires. Each kernel gets a
guard that refuses cells while that file is in force, and that removes itself with the first request afterwards. Any
kernel can therefore lift the seal for all of them.

This file also runs as an IPython startup file, to guard the kernels that start during a seal. So it imports nothing
else of Sublet's.
"""

from __future__ import annotations

import asyncio
import contextlib
import glob
import hashlib
import importlib
import os
import socket
import sys
import time
from typing import Any

_PREFIX = "sublet-seal-"
_STARTUP_FILE = "00-sublet-seal.py"
_LEFTOVER_SECONDS = 24 * 3600  # Newer seals are kept, because another pod may share the folder.
_ERROR = "NotebookRestarting"
_MESSAGE = "Sublet is restarting this notebook, so this cell was not run. Run it again in a moment."


def _shell() -> Any:
    return importlib.import_module("IPython").get_ipython()


def _path() -> str:
    """Return the seal's path. It differs for each run of a server, because the folder may outlive the pod."""
    # The user's code may have changed os.environ, but not the environment that the process was started with.
    with open("/proc/self/environ", "rb") as environment:
        variables = dict(entry.partition(b"=")[::2] for entry in environment.read().split(b"\0"))
    server = int(variables.get(b"JPY_PARENT_PID", 1))
    with open(f"/proc/{server}/stat", "rb") as stat:
        started = stat.read().rpartition(b")")[2].split()[19]
    run = hashlib.sha256(repr((socket.gethostname(), server, started)).encode()).hexdigest()[:12]
    return os.path.join(os.path.dirname(_shell().kernel.parent.abs_connection_file), _PREFIX + run)


def _in_force(path: str) -> bool:
    with contextlib.suppress(OSError, ValueError), open(path, encoding="ascii") as file:
        return time.monotonic() < float(file.read())
    return False


def _write(path: str, text: str) -> None:
    temporary = f"{path}.{socket.gethostname()}.{os.getpid()}"
    with open(temporary, "w", encoding="utf-8") as file:
        file.write(text)
    os.replace(temporary, path)


def guard() -> None:
    """If the server is sealed, make this kernel refuse cells for as long as it stays so.

    The guard stands in front of IPython, so a refused cell runs no callback and leaves no history.
    """
    kernel, path = _shell().kernel, _path()
    execute, own = kernel.do_execute, vars(kernel).get("do_execute")
    if hasattr(execute, "sublet_guard") or not _in_force(path):
        return

    def guarded(code: str, *args: Any, **options: Any) -> Any:
        if not _in_force(path):
            if vars(kernel).pop("do_execute", None) and own:
                kernel.do_execute = own
        elif code.strip():  # Sublet's own calls have no code.
            return _refuse(kernel)
        return execute(code, *args, **options)

    vars(guarded)["sublet_guard"] = True
    kernel.do_execute = guarded


def _refuse(kernel: Any) -> asyncio.Future[dict[str, Any]]:
    """Show the error in the cell, and return the reply. It is a future, which every version of ipykernel can await."""
    error = {"ename": _ERROR, "evalue": _MESSAGE, "traceback": [_MESSAGE]}
    kernel.send_response(kernel.iopub_socket, "error", error)
    reply: asyncio.Future[dict[str, Any]] = asyncio.get_running_loop().create_future()
    reply.set_result({"status": "error", "execution_count": kernel.execution_count, **error})
    return reply


def _guard_new_kernels() -> None:
    importer: Any = sys.modules[__name__].__loader__
    source = importer.get_source(__name__) + "\nguard()\n"
    program = (
        "# Sublet wrote this file so that no cell starts while this notebook restarts. It is safe to delete.\n"
        f"try:\n    exec({source!r}, {{'__name__': 'sublet'}})\nexcept Exception:\n    pass\n"
    )
    with contextlib.suppress(OSError):
        _write(os.path.join(_shell().profile_dir.startup_dir, _STARTUP_FILE), program)


def _remove_leftovers(path: str) -> None:
    for other in glob.glob(os.path.join(glob.escape(os.path.dirname(path)), _PREFIX + "*")):
        with contextlib.suppress(OSError):
            if os.path.getmtime(other) < os.path.getmtime(path) - _LEFTOVER_SECONDS:
                os.remove(other)


def count_cells() -> int:
    return int(_shell().execution_count)


def apply(cells: int, seconds: float) -> bool:
    """Seal the server and guard this kernel, unless it has run a cell since `count_cells` returned `cells`.

    This call may have waited behind that cell for hours, and the restart has then long been called off.
    """
    if count_cells() != cells:
        return False
    path = _path()
    _write(path, repr(time.monotonic() + seconds))
    guard()
    _guard_new_kernels()
    _remove_leftovers(path)
    return True


def lift() -> None:
    with contextlib.suppress(FileNotFoundError):
        os.remove(_path())
