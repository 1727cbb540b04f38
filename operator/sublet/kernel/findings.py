"""Say what a loan would change in each variable, and whether its user has to agree to that first."""

from __future__ import annotations

import types
from typing import Any, NamedTuple

from . import user_state
from .anatomy import COLLECTIONS, MAPPINGS, SEQUENCES, SETS, is_class, is_users_class, items
from .graph import Graph
from .recipe import OnlyCopy, Recipe
from .roots import Root

_MAX_HANDLES = 10_000


class Finding(NamedTuple):
    text: str
    """What would happen, as in "a socket"."""
    blocks: bool
    """Whether a loan has to wait until the user allows this."""
    omitted: bool = False
    """Whether the variable is left out altogether."""


def foreseen(graph: Graph, roots: list[Root], numbers: list[int]) -> dict[int, Finding]:
    """Return what is known without a trial, by the index of each root that it concerns."""
    unsavable = graph.unsavable
    irreplaceable = graph.holders(number for number, why in unsavable.items() if isinstance(why, OnlyCopy))
    unknown = graph.holders(number for number, why in unsavable.items() if not why.harmless)
    transient = graph.holders(number for number, why in unsavable.items() if why.harmless)
    # A library's object that has lost a connection or a thread is only reported. If the user's own object
    # would lose one, the loan waits until they allow it.
    exposed = graph.holders(
        (number for number, why in unsavable.items() if why.harmless), lambda each: _is_users(graph.objects[each])
    )
    noted = graph.holders((number for number, recipe in enumerate(graph.recipes) if recipe.note), optional=True)
    found = {}
    for index, (root, number) in enumerate(zip(roots, numbers)):
        culprit = next((each[number] for each in (irreplaceable, unknown, exposed, transient) if number in each), None)
        if culprit is None:
            if number in noted and root.kind == "variable":
                found[index] = Finding(graph.recipes[noted[number]].note, blocks=False)
            continue
        why, whole = unsavable[culprit], culprit == number or root.kind != "variable"
        if number in irreplaceable:
            blocks = root.promised
        elif _is_dispensable(root) or (why.harmless and (culprit == number or _is_only_handles(graph, root))):
            blocks, whole = False, True
        else:
            blocks = not why.harmless or number in exposed
        text = str(why) if whole else f"saved without a part of it: {why}"
        found[index] = Finding(text, blocks, omitted=whole)
    return found


def _is_dispensable(root: Root) -> bool:
    return not root.promised or (root.kind == "variable" and user_state.is_leftover(root.name))


def _is_users(obj: Any) -> bool:
    kind = type(obj)
    if kind in (Recipe, types.CellType, types.MethodType, types.SimpleNamespace) or kind in COLLECTIONS:
        return True
    if kind is types.FunctionType:
        return bool(obj.__module__ == "__main__")
    return is_users_class(obj if is_class(obj) else kind)


def _is_only_handles(graph: Graph, root: Root) -> bool:
    """Return whether a root is a library's own handle, or a collection of nothing else, such as a list of threads."""
    if root.kind == "setting" and not root.is_users:
        return True
    value = root.value
    if type(value) not in (*SEQUENCES, *SETS, *MAPPINGS) or len(value) > _MAX_HANDLES:
        return False
    held = items(value)[1::2] if type(value) in MAPPINGS else items(value)
    causes = [graph.unsavable.get(graph.numbers.get(id(each), -1)) for each in held]
    return all(why is not None and why.harmless for why in causes)
