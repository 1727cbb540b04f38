"""List what a save holds: settings, variables and changes in modules, in the order in which they are loaded."""

from __future__ import annotations

import re
from typing import Any, Literal, NamedTuple

from . import module_rules, settings, user_state
from .anatomy import is_module, is_users_module
from .module_changes import Comparison, register_module
from .process import Loading, shell
from .recipe import Recipe, is_inline, same
from .references import References


class Root(NamedTuple):
    kind: Literal["variable", "hidden", "setting"]
    name: str
    value: Any
    """The object, or for a setting the recipe that applies it."""
    promised: bool = True
    """Whether it must come back as it is. If not, it is saved if it can be."""
    is_users: bool = False
    """Whether the user made it, although it is not a variable, so that they are told if it is lost."""


def collect(comparison: Comparison | None, references: References) -> tuple[list[Root], dict[str, str]]:
    """Return the roots, and the libraries that can be told to differ without a trial, each with the cause."""
    variables = user_state.variables()
    early = [Root("setting", *each) for each in settings.current(early=True)]
    late = [Root("setting", *each) for each in settings.current(early=False)]
    early += [
        Root("setting", name, Recipe(register_module, name, each)) for name, each in references.unimportable.items()
    ]
    early += [_variable(name, value) for name, value in variables.items() if user_state.comes_first(value)]
    changes, upgraded = _changes(comparison, {*map(id, variables.values())}) if comparison else ([], {})
    rest = [_variable(name, value) for name, value in variables.items() if not user_state.comes_first(value)]
    rest += [
        Root("hidden", name, _boxed(value), False, name[1:].isdecimal())
        for name, value in user_state.hidden_variables().items()
    ]
    for name in ("_", "__", "___"):
        if name in shell().user_ns:
            value, hidden = shell().user_ns[name], shell().user_ns_hidden
            rest.append(Root("setting", name, Recipe(_set_underscores, name, value, hidden.get(name) is value), False))
    return early + changes + rest + late, upgraded


def _variable(name: str, value: Any) -> Root:
    return Root("variable", name, _boxed(value))


def _boxed(value: Any) -> Any:
    """Give a plain value a recipe, because only those get a number."""
    return Recipe(same, value) if is_inline(value) else value


def _changes(comparison: Comparison, variables: set[int]) -> tuple[list[Root], dict[str, str]]:
    upgraded = {
        change.holder.owner: f"it was upgraded after version {change.value} was imported; restart the kernel"
        for change in comparison.changes
        if change.label == "__version__" and not change.is_new and is_module(change.holder.obj)
        if re.fullmatch(r"\w+", change.holder.owner) and not is_users_module(change.holder.owner)
        if isinstance(change.value, str)
    }
    roots = [
        Root("setting", change.name, change.recipe(), users or module_rules.is_public(change), users)
        for change in comparison.changes
        if change.holder.owner.partition(".")[0] not in upgraded and module_rules.is_carried(change, variables)
        for users in [module_rules.is_users(change)]
    ]
    return roots, upgraded


def _set_underscores(name: str, value: Any, is_result: bool) -> None:
    """Set `_`, `__` or `___`. IPython keeps the last results in them, unless the user has assigned one."""
    ipython = shell()
    if Loading.untouched:
        ipython.user_ns[name] = value
        if is_result:
            ipython.user_ns_hidden[name] = value
            setattr(ipython.displayhook, name, value)
