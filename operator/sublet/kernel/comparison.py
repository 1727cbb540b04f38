"""Describe each live object without its pickling or its `__eq__`, and compare a loaded object with that description.

A description is shallow: a class, attributes and items. Where one of those is another object, the loaded object must
hold that very object's loaded copy. So sharing is compared too.
"""

from __future__ import annotations

import contextlib
import gc
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Callable

from .anatomy import (
    ATOMS,
    COLLECTIONS,
    SCALARS,
    SETS,
    attributes,
    class_name,
    is_users_class,
    items,
    layout_of,
    set_attributes,
)
from .graph import Graph
from .pools import LONG
from .recipe import Recipe, describer_for, is_inline

if TYPE_CHECKING:
    from .writer import Writer

# The class's name, the attributes, the names of the classes of attributes that are not saved, the items, and the rest.
Expected = tuple[str, dict[Any, Any], dict[Any, str], Any, str]
FAILED = object()  # What the loader has in place of an object that it could not build.


def expectations(graph: Graph, roots: list[int], writer: Writer) -> Iterator[tuple[int, Expected]]:
    """Describe every object that the roots hold. What only an object's own pickling holds is temporary, and skipped."""
    seen, pending = bytearray(len(graph.objects)), list(roots)
    while pending:
        number = pending.pop()
        if seen[number] or not writer.wrote(number):
            continue
        seen[number] = True
        obj, recipe = graph.objects[number], graph.recipes[number]
        if recipe.uses_own_pickling:
            held = [*gc.get_referents(obj), *attributes(obj).values()]
            pending += (graph.numbers[id(each)] for each in held if id(each) in graph.numbers)
        else:
            pending += graph.children(recipe.make, recipe.args)
            for function, args, _ in recipe.steps:
                pending += graph.children(function, args)
        if type(obj) is not Recipe and recipe.unchecked is not True:
            yield number, _describe(obj, recipe, graph, writer)


def _describe(obj: Any, recipe: Recipe, graph: Graph, writer: Writer) -> Expected:
    def saved(value: Any) -> bool:
        return is_inline(value) or writer.wrote(graph.numbers.get(id(value)))

    dropped = [step[1][0] for step in recipe.steps if step[0] is set_attributes and not writer.keeps(step)]
    state, unsaved = {}, {}
    for name, value in attributes(obj).items():
        if name in recipe.unchecked or type(name) not in ATOMS:
            continue
        if saved(value) and name not in dropped:
            state[name] = writer.encode(value)
        elif _matters(obj, name):
            unsaved[name] = type(value).__name__
    held = _items(obj)
    if isinstance(held, list):
        held = list(map(writer.encode, held)) if all(map(saved, held)) else len(held)
    return class_name(type(obj)), state, unsaved, held, _content(obj)


def _matters(obj: Any, name: object) -> bool:
    """A library may drop a private attribute that cannot be saved, because it makes another when it needs one."""
    return not str(name).startswith("_") or is_users_class(type(obj))


def _items(obj: Any) -> list[Any] | int | None:
    """Return what a collection or a closure holds. For a long collection, return only its length."""
    native = layout_of(type(obj)).native
    if native is types.CellType:
        return gc.get_referents(obj)
    if type(native) is not type or native not in COLLECTIONS:
        return None
    size: int = layout_of(type(obj)).native.__len__(obj)
    return items(obj) if size <= LONG else size


def _content(obj: Any) -> str:
    native, describe = layout_of(type(obj)).native, describer_for(type(obj))
    if describe:
        with contextlib.suppress(Exception):
            return repr(describe(obj))
    if type(native) is type and native in SCALARS:
        return str(native.__len__(obj) if native in (str, bytes) else native.__repr__(obj))
    return ""


def difference(obj: Any, expected: Expected, decode: Callable[[Any], Any]) -> str:
    """Return how a loaded object differs from its description, or "" if it does not."""
    name, state, unsaved, held, content = expected
    kind = name.rpartition(".")[2]
    if class_name(type(obj)) != name:
        return f"a {kind} becomes a {type(obj).__name__}"
    found = attributes(obj)
    for label, value in state.items():
        wanted = decode(value)
        if (label not in found or not _same(found[label], wanted)) and (wanted is not FAILED or _matters(obj, label)):
            return f"a {kind}'s attribute {label} {'changes' if label in found else 'is lost'}"
    for label, type_name in unsaved.items():
        if type(found.get(label)).__name__ != type_name:
            return f"a {kind}'s attribute {label}, a {type_name}, is lost"
    if not _same_items(obj, held, decode):
        return f"a {kind}'s items change"
    return "" if _content(obj) == content else f"a {kind} changes from {content[:60]} to {_content(obj)[:60]}"


def _same_items(obj: Any, held: Any, decode: Callable[[Any], Any]) -> bool:
    found = _items(obj)
    if not (isinstance(found, list) and isinstance(held, list)):
        return bool((len(found) if isinstance(found, list) else found) == held)
    wanted = list(map(decode, held))
    if layout_of(type(obj)).native in SETS:
        return len(found) == len(wanted) and all(any(_same(one, other) for other in found) for one in wanted)
    return len(found) == len(wanted) and all(map(_same, found, wanted))


def _same(found: Any, wanted: Any) -> bool:
    kind = type(wanted)
    return found is wanted or (kind in ATOMS and type(found) is kind and (found == wanted or repr(found) == "nan"))
