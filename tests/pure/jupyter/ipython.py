"""Run the code of `sublet.kernel` in a plain IPython process, which is much cheaper than a Jupyter server."""

import json
import subprocess
import sys
from unittest.mock import ANY

from sublet.jupyter.kernel_payload import expression

SHORT_OF_MEMORY = """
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
for is_call, code in json.load(sys.stdin):
    if is_call:
        print(json.dumps(eval(code, shell.user_ns)._repr_json_()))
    else:
        shell.run_cell(code, silent=True).raise_error()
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


def saving(volume, seconds=120):
    folder = str(volume / ".sublet" / "s.partial")
    return (
        ("store.prepare", {"volumes": [str(volume)], "name": "s"}),
        ("saver.save", {"folder": folder, "stem": "0", "strict": True, "seconds": seconds}),
        ("store.commit", {"folder": folder, "manifest": {"lost": []}}),
    )
