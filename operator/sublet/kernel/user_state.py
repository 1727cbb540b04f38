"""Find the user's variables, and what the cells that they ran say about them."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
import types
from typing import Any

from .process import process_state, shell

_IPYTHON_NAME = re.compile(r"__\w+__|_i{1,3}|_i\d+|_[iod]h|_exit_code|_{1,3}")
_IPYTHON_VALUES = ("In", "Out", "get_ipython", "exit", "quit", "open")
_OUTPUT = re.compile(r"_\d+")


def variables() -> dict[str, Any]:
    """Return the user's variables. Modules, functions and constants come first, as other objects need them to load."""
    found = [(name, value) for name, value in _named().items() if not _is_hidden(name, value)]
    return dict(sorted(found, key=lambda item: not comes_first(item[1])))


def comes_first(value: object) -> bool:
    return issubclass(type(value), (types.ModuleType, types.FunctionType, str, int, float))


def hidden_variables() -> dict[str, Any]:
    """Return what IPython set for the user: cells' results, and names from `%pylab` or startup files."""
    return {name: value for name, value in _named().items() if _is_hidden(name, value) and name not in _IPYTHON_VALUES}


def _named() -> dict[str, Any]:
    # Tools such as torch.compile put names of their own in the namespace. Those begin with two underscores.
    return {
        name: value
        for name, value in list(shell().user_ns.items())
        if isinstance(name, str)
        and not _IPYTHON_NAME.fullmatch(name)
        and (not name.startswith("__") or any(name in cell for cell in cells()))
    }


def _is_hidden(name: str, value: object) -> bool:
    hidden = shell().user_ns_hidden
    return bool(_OUTPUT.fullmatch(name)) or (name in hidden and hidden[name] is value)


def count_variables() -> int:
    return len(variables())


def cells() -> list[str]:
    """Return the cells that the user has run, with magics translated to Python."""
    return list(shell().history_manager.input_hist_parsed)


def is_leftover(name: str) -> bool:
    """Return whether the variable was last set as the target of a `for` or a `with` statement."""
    return bool(re.fullmatch("_{1,3}", name)) or _last_bindings().get(name, False)


@functools.cache
def _last_bindings() -> dict[str, bool]:
    found: dict[str, bool] = {}
    for cell in cells():
        with contextlib.suppress(SyntaxError, ValueError, RecursionError):
            _note_bindings(ast.parse(cell), found)
    return found


def _note_bindings(node: ast.AST, found: dict[str, bool], in_target: bool = False) -> None:
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
        found[node.id] = in_target
    elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        found[node.name] = False
    elif not isinstance(node, (ast.Lambda, ast.comprehension)):
        target = node.target if isinstance(node, (ast.For, ast.AsyncFor)) else getattr(node, "optional_vars", None)
        for child in ast.iter_child_nodes(node):
            _note_bindings(child, found, in_target or child is target)


def allowed() -> list[str]:
    """Return the names that the user has allowed to differ, with `%sublet allow`."""
    names: list[str] = process_state().setdefault("allowed", [])
    return names


def is_allowed(name: str) -> bool:
    """A module's name allows everything in that module."""
    return any(name == each or name.startswith((each + ".", each + "[")) for each in allowed())
