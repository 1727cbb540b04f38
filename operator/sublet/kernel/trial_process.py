"""The program that `trial` runs in a new process.

It reads its instructions from standard input, and reports on a pipe. A later report's fields replace those of an
earlier one, so the kernel knows how far the process got even if it dies.
"""

from __future__ import annotations

import gc
import json
import os
import pickle
import signal
import sys
import zlib
from typing import BinaryIO

from . import environment, survey
from .loader import Loader
from .process import Loading, describe, imported
from .store import read_json


def _start_shell() -> dict[str, object]:
    """Return the namespace of an IPython shell, since modules and objects may expect one when they are loaded."""
    shell = type("TrialShell", (imported("IPython").InteractiveShell,), {"enable_gui": lambda *_: None})
    config = imported("traitlets.config").Config({"HistoryManager": {"enabled": False}})
    namespace: dict[str, object] = shell.instance(config=config).user_ns  # type: ignore[attr-defined]
    return namespace


def _run(pipe: BinaryIO) -> None:
    def report(**fields: object) -> None:
        data = pickle.dumps(fields)
        pipe.write(len(data).to_bytes(8, "big") + data)
        pipe.flush()

    # A module that asks for input when it is imported must not take the instructions, or wait for ever.
    instructions = os.fdopen(os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    Loading.trial = Loading.low_memory = True
    try:
        record = json.loads(instructions.readline())
        gc.disable()  # This makes the imports a tenth faster.
        namespace = _start_shell()
        problems = environment.apply(record, lambda name: report(importing=name))
        report(importing=None, problems=problems)
        report(table=zlib.compress(pickle.dumps(survey.make()), 1))
        folder, stem = json.loads(instructions.readline())
        loader = Loader(folder, stem, read_json(folder, stem + ".json"), namespace)
        report(**loader.load(lambda index: report(loading=index))._asdict())
    except MemoryError:
        report(out_of_memory=True)
    except BaseException as error:
        report(error=describe(error))
    os._exit(0)  # Skip destructors, because a copy's destructor might delete the original's files.


def main(pipe: str, seconds: str) -> None:
    signal.alarm(int(seconds))  # End this process even if the kernel dies and cannot kill it.
    del sys.argv[1:]
    _run(os.fdopen(int(pipe), "wb"))
