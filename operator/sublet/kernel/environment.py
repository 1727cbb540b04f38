"""What a process needs before any variable can be loaded: its paths, environment variables, extensions and imports."""

from __future__ import annotations

import contextlib
import importlib.machinery
import importlib.util
import os
import re
import sys
import zlib
from typing import Any, Callable

from . import survey
from .anatomy import instance_dict, is_library_file, is_users_module
from .process import Loading, describe, imported, initial_environment, shell

_POD_VARIABLE = re.compile(
    r"HOSTNAME|(NVIDIA|KUBERNETES|JPY|JUPYTER|JUPYTERHUB|SUBLET|_+KMP|PYDEVD)_.*|.*_SERVICE_(HOST|PORT).*"
)
_GPU_VARIABLE = re.compile(r".*VISIBLE_DEVICES|GPU_DEVICE_ORDINAL")
_MAX_SOURCE = 4 << 20


def capture() -> dict[str, Any]:
    try:
        cwd = os.getcwd()
    except OSError:  # The working directory was deleted.
        cwd = ""
    modules = survey.surveyed_modules()
    return {
        "cwd": cwd,
        "sys_path": [entry for entry in sys.path if isinstance(entry, str)],
        "environ": _changed_variables(),
        "extensions": sorted(shell().extension_manager.loaded),
        # A module without a spec was made by another module's code, and one that ends in __main__ would run a program.
        "modules": [
            name
            for name, module in modules.items()
            if (instance_dict(module).get("__spec__") or "." in name) and not name.endswith("__main__")
        ],
        "sources": dict(filter(None, (_source(name, each) for name, each in modules.items() if is_users_module(name)))),
    }


def digest(record: dict[str, Any]) -> int:
    """Return a number that changes if a clean import might give another result, as after installing a package."""
    folders = [
        entry for entry in record["sys_path"] if is_library_file(os.path.join(entry, "")) and os.path.isdir(entry)
    ]
    libraries = sorted({name.partition(".")[0] for name in record["modules"]})
    return zlib.crc32(repr(({**record, "modules": libraries}, list(map(os.path.getmtime, folders)))).encode())


def _changed_variables() -> dict[str, str | None]:
    """Return the variables that were set or deleted since the process started, unless they describe this process."""
    initial, own_pid = initial_environment(), re.compile(rf"(?<!\d){os.getpid()}[-_/.:]|[-_/]{os.getpid()}(?!\d)")
    changed: dict[str, str | None] = dict.fromkeys(initial.keys() - os.environ.keys())
    for name, value in os.environ.items():
        if initial.get(name) != value and not (own_pid.search(value) and "/" in value):
            changed[name] = value
    return {name: value for name, value in changed.items() if not _POD_VARIABLE.fullmatch(name)}


def _source(name: str, module: Any) -> tuple[str, tuple[str, str]] | None:
    path = instance_dict(module)["__file__"]
    with contextlib.suppress(OSError, SyntaxError, ValueError), open(path, "rb") as file:
        if os.path.getsize(path) <= _MAX_SOURCE:
            return name, (path, importlib.util.decode_source(file.read()))
    return None


class _SavedSource(importlib.machinery.SourceFileLoader):
    source: str

    def get_code(self, fullname: str) -> Any:
        return compile(self.source, self.path, "exec", dont_inherit=True)


class _SavedSources:
    """Imports the user's modules as they were at the save, even if their files have changed or gone since."""

    def __init__(self, sources: dict[str, Any]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> Any:
        if name not in self._sources:
            return None
        loader = _SavedSource(name, self._sources[name][0])
        loader.source = self._sources[name][1]
        return importlib.util.spec_from_file_location(name, loader.path, loader=loader)


def apply(record: dict[str, Any], progress: Callable[[str], None] = lambda name: None) -> dict[str, str]:
    """Prepare this process, and return what failed, with the cause. `progress` is told of each import first."""
    for index, entry in enumerate(record["sys_path"]):
        if entry not in sys.path:
            sys.path.insert(index, entry)
    _set_variables(record["environ"])
    problems = _change_directory(record["cwd"])
    finder = _SavedSources(record["sources"])
    sys.meta_path.insert(0, finder)
    try:
        for name in record["modules"]:
            if name not in sys.modules:
                progress(name)
                # If a variable needs this module, loading that variable reports the error.
                with contextlib.suppress(Exception, SystemExit):
                    imported(name)
    finally:
        sys.meta_path.remove(finder)
    for name in filter(sys.modules.__contains__, record["sources"]):
        module = sys.modules[name]
        if isinstance(getattr(module, "__loader__", None), _SavedSource) and module.__spec__:
            module.__loader__ = module.__spec__.loader = importlib.machinery.SourceFileLoader(
                name, str(module.__file__)
            )
    for name in sorted(set(record["extensions"]) - shell().extension_manager.loaded):
        try:
            shell().extension_manager.load_extension(name)
        except Exception as error:
            problems[f"the extension {name}"] = describe(error)
    return problems


def _set_variables(saved: dict[str, str | None]) -> None:
    initial = initial_environment()
    for name, value in saved.items():
        set_since = os.environ.get(name) != initial.get(name)
        if (set_since and not Loading.untouched) or (Loading.trial and _GPU_VARIABLE.fullmatch(name)):
            continue
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def _change_directory(cwd: str) -> dict[str, str]:
    try:
        if cwd and Loading.untouched:
            os.chdir(cwd)
        elif cwd and cwd != os.getcwd():
            return {"the working directory": f"a cell ran first; it was {cwd}"}
    except OSError as error:
        return {"the working directory": describe(error)}
    return {}
