"""Find what a user has built up in a kernel: variables, imports, settings and random state."""

from __future__ import annotations

import importlib
import os
import re
import sys
import types
from typing import Any

from .reader import RANDOM_STATE, environment_changes, process_state

_IPYTHON_NAME = re.compile(r"__\w+__|_i{1,3}|_i?\d+|_[iod]h|_exit_code")
_POD_VARIABLE = re.compile(
    r".*VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|HOSTNAME|(NVIDIA|KUBERNETES|JPY|JUPYTER|JUPYTERHUB|SUBLET|KMP|_+KMP)_.*"
    r"|.*_SERVICE_(HOST|PORT).*"
)


def shell() -> Any:
    return importlib.import_module("IPython").get_ipython()


def variables() -> dict[str, Any]:
    """Return the user's variables. Modules, functions and constants come first, as other objects need them to load."""
    hidden = shell().user_ns_hidden
    found = [
        (name, value)
        for name, value in list(shell().user_ns.items())
        if isinstance(name, str)
        and not _IPYTHON_NAME.fullmatch(name)
        and not (name in hidden and hidden[name] is value)
    ]
    early = (types.ModuleType, types.FunctionType, str, int, float)
    return dict(sorted(found, key=lambda item: not issubclass(type(item[1]), early)))


def count_variables() -> int:
    return len(variables())


def random_states() -> dict[str, Any]:
    states = {"random": importlib.import_module("random").getstate()}
    if "numpy.random" in sys.modules:
        states["numpy"] = sys.modules["numpy.random"].get_state(legacy=False)
    torch = sys.modules.get("torch")
    if torch:
        states["torch"] = torch.get_rng_state()
        live = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        cuda = live + process_state().get("cuda random state", [])[len(live) :]
        if cuda:
            states["torch.cuda"] = cuda
    return {RANDOM_STATE + library: state for library, state in states.items()}


def settings(values: dict[str, Any]) -> dict[str, Any]:
    packages = {value.__name__.partition(".")[0] for value in values.values() if type(value) is types.ModuleType}
    try:
        cwd = os.getcwd()
    except OSError:  # The working directory was deleted.
        cwd = ""
    return {
        "cwd": cwd,
        "sys_path": [entry for entry in sys.path if isinstance(entry, str)],
        "environ": {name: value for name, value in environment_changes().items() if not _POD_VARIABLE.fullmatch(name)},
        # `import xml.dom.minidom` binds only `xml`, so the submodules have to be recorded separately.
        "submodules": [
            name for name in list(sys.modules) if "." in name and "._" not in name and name.split(".")[0] in packages
        ],
    }
