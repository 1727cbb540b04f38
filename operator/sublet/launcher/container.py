"""The environment that the user's processes inherit."""

from __future__ import annotations

import os
import pwd
from contextlib import suppress

from .gang import GANG_VARIABLE
from .keeping.remote import KEY_VARIABLE, OUTPUT_VARIABLE

CODE_VARIABLE = "SUBLET_CODE_DIR"
_TEMPORARY_DIRECTORIES = ("/tmp", "/var/tmp")
_SHARED_MEMORY = "/dev/shm"


def training_environment() -> dict[str, str]:
    """Return the container's variables, plus those needed to run as any uid on a read-only root filesystem."""
    environment = _initial_environment()
    for name in (GANG_VARIABLE, OUTPUT_VARIABLE, KEY_VARIABLE):
        environment.pop(name, None)
    # The job's code comes after the user's own entries, so that a script in a subfolder can import its project.
    code = [code_dir, f"{code_dir}/src"] if (code_dir := environment.pop(CODE_VARIABLE, None)) else []
    path = [
        os.path.join(os.path.dirname(__file__), "site"),
        environment.get("PYTHONPATH"),
        *filter(os.path.isdir, code),
    ]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    environment.setdefault("PYTHONUNBUFFERED", "1")  # Python would otherwise buffer what it prints to a pipe.

    # PyTorch names its cache after getpass.getuser(), which raises for a uid with no name.
    if not _has_passwd_entry() and not any(map(environment.get, ("LOGNAME", "USER", "LNAME", "USERNAME"))):
        environment["USER"] = f"uid{os.getuid()}"

    candidates = (environment.get("TMPDIR", ""), *_TEMPORARY_DIRECTORIES, _SHARED_MEMORY)
    temporary = next(filter(_writable, candidates), None)
    if temporary == _SHARED_MEMORY:
        environment.setdefault("TMPDIR", temporary)
    # Container runtimes set HOME to "/" for an unknown uid. Any other home is kept even if it is read-only, because
    # packages may be installed there.
    home = environment.get("HOME", "")
    if temporary and home in ("", "/") and not _writable(home):
        environment["HOME"] = temporary
    return environment


def process_environment(pid: int | str) -> dict[str, str]:
    """Return the environment with which a process started its current program."""
    with open(f"/proc/{pid}/environ", "rb") as file:
        entries = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
        return {name: value for name, _, value in entries if name}


def _initial_environment() -> dict[str, str]:
    """Return the container's exact environment. In an image with no locale, Python adds LC_CTYPE to `os.environ`."""
    with suppress(OSError):
        return process_environment("self")
    return dict(os.environ)


def _has_passwd_entry() -> bool:
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:
        return False
    return True


def _writable(directory: str) -> bool:
    return os.path.isdir(directory) and os.access(directory, os.W_OK | os.X_OK)
