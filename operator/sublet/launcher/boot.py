"""The script that the container runs. Every Python must be able to parse it, so that one that is too old can say so."""

import os
import sys

PACKAGE = "sublet_launcher"


def boot():  # type: () -> int  # noqa: ANN201
    # Python puts this directory and PYTHONPATH before the standard library, so a user's `queue.py` would shadow it.
    ahead = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    sys.path[:] = sorted(sys.path, key=lambda entry: os.path.abspath(entry) in ahead)
    # Do not resolve links. In a ConfigMap volume they stay valid while the directory behind them is replaced.
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [
        entry for entry in sys.path if os.path.realpath(entry) != os.path.dirname(os.path.realpath(__file__))
    ]

    if sys.hexversion < 0x03090000:
        return refuse_old_python()

    import importlib

    package = type(sys)(PACKAGE)
    package.__path__ = [here]
    sys.modules[PACKAGE] = package
    return int(importlib.import_module(PACKAGE + ".main").main(sys.argv[1:]))


def refuse_old_python():  # type: () -> int  # noqa: ANN201
    import json
    import time

    message = (
        "Sublet starts training through a launcher that needs Python 3.9 or later, and this image has "
        + sys.version.split()[0]
        + ". Use a newer image, or framework: plain."
    )
    sys.stderr.write("sublet: " + message + "\n")
    failure = {"time": time.time(), "rank": None, "exitCode": 127, "output": message}
    with open(os.environ.get("SUBLET_TERMINATION_LOG", "/dev/termination-log"), "w") as log:
        json.dump(
            {"sublet": 1, "visible": None, "used": None, "problem": None, "refused": False, "failure": failure}, log
        )
    return 127


if __name__ == "__main__":
    sys.exit(boot())
