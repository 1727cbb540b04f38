"""The program that `verify_save` runs in a new process. It loads a save with the save's own loader.

It reports on a pipe, one JSON object a line. A later line's fields replace those of an earlier line, so the kernel
knows how far the load got even if this process dies.
"""

from __future__ import annotations

import importlib
import json
import os
import runpy
import signal
import sys
from typing import Any, TextIO


def _start_shell() -> dict[str, Any]:
    """Return the namespace of an IPython shell, since modules and objects may expect one when they are loaded."""
    base = importlib.import_module("IPython").InteractiveShell
    shell = type("TrialShell", (base,), {"enable_gui": lambda *_: None})
    config = importlib.import_module("traitlets.config").Config({"HistoryManager": {"enabled": False}})
    namespace: dict[str, Any] = shell.instance(config=config).user_ns  # type: ignore[attr-defined]
    return namespace


def _load(folder: str, stem: str, pipe: TextIO) -> None:
    def report(**fields: object) -> None:
        print(json.dumps(fields), file=pipe, flush=True)

    def describe(errors: dict[str, Exception]) -> dict[str, str]:
        if any(isinstance(error, MemoryError) for error in errors.values()):
            raise MemoryError
        return {name: reader["describe"](error) for name, error in errors.items()}

    def progress(name: str, error: Exception | None) -> None:
        report(loading=name, **({"failures": describe({name: error})} if error else {}))

    reader = runpy.run_path(os.path.join(folder, "load.py"))
    try:
        namespace, record = _start_shell(), reader["read_json"](folder, stem + ".json")
        reader["apply_settings"](record, untouched=True)
        _, errors = reader["read_values"](folder, stem, record["names"], namespace, trial=progress)
        report(finished=True, failures=describe(errors))
    except MemoryError:
        report(out_of_memory=True)
    except BaseException as error:
        report(error=reader["describe"](error))


def main(folder: str, stem: str, pipe: str, seconds: str) -> None:
    # Drop the working directory, as a starting kernel does, so that no user's file hides a standard module.
    sys.path[:] = filter(None, sys.path)
    signal.alarm(int(seconds))  # End this process even if the kernel dies and cannot kill it.
    try:
        _load(folder, stem, os.fdopen(int(pipe), "w"))
    finally:
        os._exit(0)  # Skip destructors, because a copy's destructor might delete the original's files.


if __name__ == "__main__":
    main(*sys.argv[1:])
