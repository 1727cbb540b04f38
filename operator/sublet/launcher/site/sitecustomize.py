"""Runs at the start of each of the training's Python processes, so that `sublet stacks` can ask for its stacks.

Any version of Python may import this, and nothing that goes wrong here may affect the training.
"""

import os
import sys

try:
    import faulthandler
    import signal

    # faulthandler writes from the signal handler itself, so it works while the process hangs in C code.
    faulthandler.register(signal.SIGRTMIN + 9, os.memfd_create("sublet-stacks"), all_threads=True)
except Exception:
    pass

# Step aside, so that the image's or the user's own sitecustomize runs as it would have.
_here = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _here]
_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as error:
    sys.modules["sitecustomize"] = _this
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
