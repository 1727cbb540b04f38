"""The user's settings in IPython itself: its configuration, magics, hooks and formatters, and the cells' history."""

from __future__ import annotations

import contextlib
import linecache
from typing import Any

from ..anatomy import ATOMS, is_class
from ..module_rules import is_users_code
from ..process import process_state, shell
from ..settings import setting

# These describe the kernel's process, so a new kernel keeps its own.
_OWN_SECTIONS = (
    "IPKernelApp",
    "HistoryManager",
    "ProfileDir",
    "Session",
    "IPythonKernel",
    "Kernel",
    "InteractiveShellApp",
)
_HOOK_LISTS = ("input_transformers_post", "input_transformers_cleanup", "ast_transformers")
_AUTORELOAD = ("enabled", "check_all", "autoload_obj", "modules", "skip_modules")


def _is_plain(value: Any) -> bool:
    if type(value) is dict:
        return all(map(_is_plain, value.values()))
    return type(value) in ATOMS or (type(value) in (list, tuple, set) and all(map(_is_plain, value)))


def _configurables() -> dict[str, Any]:
    found = {type(each).__name__: each for each in shell().configurables}
    found.pop(type(shell()).__name__, None)
    return {"shell": shell(), **{name: each for name, each in found.items() if name not in _OWN_SECTIONS}}


def _configuration(_: object) -> Any:
    sections = {
        section: {name: value for name, value in values.items() if _is_plain(value)}
        for section, values in shell().config.items()
        if section not in _OWN_SECTIONS and isinstance(values, dict)
    }
    traits = {
        owner: {name: value for name in each.trait_names(config=True) if _is_plain(value := getattr(each, name))}
        for owner, each in _configurables().items()
    }
    return sections, traits


def _configure(_: object, saved: Any) -> None:
    sections, traits = saved
    for section, values in sections.items():
        shell().config[section].update(values)
    for owner, each in _configurables().items():
        for name, value in traits.get(owner, {}).items():
            with contextlib.suppress(Exception):  # A trial's shell lacks some of a kernel's traits.
                if getattr(each, name) != value:
                    setattr(each, name, value)


def _magics(_: object) -> Any:
    manager = shell().magics_manager
    own = [
        (kind, name, each)
        for kind, table in manager.magics.items()
        for name, each in table.items()
        if is_users_code(each)
    ]
    aliases = [(name, command) for name, command in shell().alias_manager.aliases]
    return own, aliases


def _register_magics(_: object, saved: Any) -> None:
    own, aliases = saved
    for kind, name, magic in own:
        shell().magics_manager.magics[kind][name] = magic
    for name, command in set(aliases) - set(shell().alias_manager.aliases):
        shell().alias_manager.soft_define_alias(name, command)


def _hook_lists() -> dict[str, list[Any]]:
    return {**shell().events.callbacks, **{name: getattr(shell(), name) for name in _HOOK_LISTS}}


def _hooks(_: object) -> Any:
    return {name: list(filter(is_users_code, hooks)) for name, hooks in _hook_lists().items()}


def _add_hooks(_: object, saved: dict[str, list[Any]]) -> None:
    for name, hooks in _hook_lists().items():
        # A startup file has added its own hooks again.
        present = {getattr(hook, "__qualname__", id(hook)) for hook in hooks}
        hooks.extend(hook for hook in saved.get(name, ()) if getattr(hook, "__qualname__", id(hook)) not in present)


def _formatters(_: object) -> Any:
    """The inline backend's choice of image format is such a formatter too."""
    return {
        media: {
            kind: printer
            for kind, printer in formatter.type_printers.items()
            if is_class(kind) and (is_users_code(printer) or kind.__name__ == "Figure")
        }
        for media, formatter in shell().display_formatter.formatters.items()
    }


def _set_formatters(_: object, saved: dict[str, dict[Any, Any]]) -> None:
    kinds = {kind for printers in saved.values() for kind in printers if kind.__name__ == "Figure"}
    for media, formatter in shell().display_formatter.formatters.items():
        for kind in kinds:
            formatter.type_printers.pop(kind, None)
        formatter.type_printers.update(saved.get(media, {}))


def _reloader() -> Any:
    return shell().magics_manager.registry["AutoreloadMagics"]._reloader


def _autoreload(_: object) -> Any:
    if "AutoreloadMagics" not in shell().magics_manager.registry:
        return None
    return {name: value for name, value in vars(_reloader()).items() if name in _AUTORELOAD}


def _sources(_: object) -> Any:
    """Return the cells' source code, which tracebacks, `inspect`, TorchScript and AutoGraph read."""
    cached = {name: entry for name, entry in linecache.cache.items() if len(entry) == 4 and entry[1] is None}
    own = {name: entry for name, entry in cached.items() if "ipykernel" in name or name.startswith("<ipython-input")}
    return own, dict(getattr(shell().compile, "_filename_map", {}))


def _set_sources(_: object, saved: Any) -> None:
    linecache.cache.update(saved[0])
    getattr(shell().compile, "_filename_map", {}).update(saved[1])


def _history(_: object) -> Any:
    history = shell().history_manager
    return shell().execution_count, list(history.input_hist_parsed), list(history.input_hist_raw)


def _set_history(_: object, saved: Any) -> None:
    ipython = shell()
    if ipython.execution_count == process_state().get("first cell", 1):
        ipython.execution_count = process_state()["first cell"] = saved[0]
        ipython.history_manager.input_hist_parsed[:], ipython.history_manager.input_hist_raw[:] = saved[1:]
        results = {
            int(name[1:]): value for name, value in ipython.user_ns.items() if name[:1] == "_" and name[1:].isdecimal()
        }
        ipython.history_manager.output_hist.update(results)


setting("IPython", "config", _configuration, _configure, early=True)
setting("IPython", "sources", _sources, _set_sources, early=True)
setting("IPython", "magics", _magics, _register_magics)
setting("IPython", "hooks", _hooks, _add_hooks)
setting("IPython", "formatters", _formatters, _set_formatters)
setting("IPython", "autoreload", _autoreload, lambda _, saved: vars(_reloader()).update(saved))
setting("IPython", "history", _history, _set_history)
