"""Run the code of `sublet.kernel` in a plain IPython process, which is much cheaper than a Jupyter server."""

import json
import subprocess
import sys
from unittest.mock import ANY

from sublet.jupyter.kernel_payload import expression

# A cell that begins with a comment only prepares the process, and is kept out of the history.
SHORT_OF_MEMORY = """# Little memory is free.
import builtins, io
def open_meminfo(path, *args, real=open, io=io, **options):
    return io.StringIO("MemAvailable: 30000 kB") if path == "/proc/meminfo" else real(path, *args, **options)
builtins.open = open_meminfo
del open_meminfo, builtins, io
"""
FINE = {"result": {"problems": [], "repeated": False, "ran_cells": False, "pid": ANY}}


def in_ipython(folder, *steps, python=sys.executable):
    """Run cells, and calls given as (function, arguments); return what the calls answered."""
    program = """
import json, sys
from IPython import InteractiveShell
shell = InteractiveShell.instance()
answers, sys.stdout = sys.stdout, sys.stderr
for is_call, code in json.load(sys.stdin):
    if is_call:
        print(json.dumps(eval(code, shell.user_ns)._repr_json_()), file=answers, flush=True)
    else:
        shell.run_cell(code, store_history=not code.startswith('#')).raise_error()
"""
    script = [(False, step) if isinstance(step, str) else (True, expression(*step)) for step in steps]
    done = subprocess.run(
        [python, "-c", program],
        input=json.dumps(script),
        cwd=folder,
        env={"HOME": str(folder)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


SAVED = {"result": {"skipped": [], "files": []}}


def restoring(volume):
    folder = str(volume / ".sublet" / "s")
    return "restorer.restore", {"folder": folder, "stem": "0", "notebook": "a.ipynb", "notice": ""}


def through_a_loan(volume, before, after, python=sys.executable):
    """Save, restore, save and restore, each time in a new process, and then run `after`. Return what was skipped."""
    saved = in_ipython(volume, *([before] if isinstance(before, str) else before), *saving(volume), python=python)[1]
    assert "skipped" in saved.get("result", ()), saved
    lent, _, again, _ = in_ipython(volume, restoring(volume), *saving(volume), python=python)
    assert lent == FINE
    assert "skipped" in again.get("result", ()), again
    assert in_ipython(volume, restoring(volume), after, python=python) == [FINE]
    return saved["result"]["skipped"]


def saving(volume, seconds=120):
    folder = str(volume / ".sublet" / "s.partial")
    return (
        ("store.prepare", {"volumes": [str(volume)], "name": "s"}),
        ("saver.save", {"folder": folder, "stem": "0", "strict": True, "seconds": seconds}),
        ("store.commit", {"folder": folder, "manifest": {"lost": []}}),
    )
