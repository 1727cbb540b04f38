"""The general recipes for instances: copy one's state directly, or use its own pickling and put back what it drops."""

from __future__ import annotations

import collections
import copyreg
import os
import re
import sys
import types
from collections.abc import Collection
from typing import Any

from . import plain_data
from .anatomy import (
    ATOMS,
    COLLECTIONS,
    MAPPINGS,
    SCALARS,
    add_items,
    attributes,
    batches,
    clear_items,
    flat,
    instance_dict,
    is_users_class,
    items,
    layout_of,
    pairs,
    replace_dict,
    set_attributes,
)
from .definitions import find_by_name
from .pools import LONG, Pools
from .process import describe
from .recipe import IF_POSSIBLE, LATE, Recipe, Unsavable, pack

_BATCH = 4096
# What a library leaves out of its pickles under such a name, it computes again. A string's hash differs by process.
_DERIVED = re.compile(r"_.*cache.*|.*hash.*|_abc_impl", re.IGNORECASE)
_DESCRIPTOR = re.compile(r"(.*_)?(fd|fileno)")


class Options:
    """What earlier attempts at the same save have found out."""

    def __init__(self) -> None:
        self.copied_classes: set[int] = set()
        """The ids of the classes whose own pickling fails or changes them."""
        self.addresses: set[int] = set()
        """Numbers that may be the ids of objects. Those objects need recipes of their own."""
        self.in_bulk = True
        """Whether long collections are saved as plain data."""


def recipe_for(obj: Any, options: Options, pools: Pools | None) -> Recipe:
    layout = layout_of(type(obj))
    if layout.transparent and (not layout.own_pickling or id(layout.kind) in options.copied_classes):
        return copy_directly(obj, pools)
    try:
        return by_own_pickling(obj)
    except MemoryError:
        raise
    except Exception as error:
        if not can_be_copied(layout.kind):
            raise Unsavable(f"a {layout.kind.__name__}: {describe(error)}") from None
    return copy_directly(obj, pools)


def can_be_copied(kind: Any) -> bool:
    """A class that has its own pickling and a destructor probably owns something outside the process."""
    return layout_of(kind).transparent and not hasattr(kind, "__del__")


def copy_directly(obj: Any, pools: Pools | None = None, /, **replaced: Any) -> Recipe:
    """Return a recipe that runs none of the object's code. `replaced` gives other values for some attributes."""
    layout = layout_of(type(obj))
    kind, native = layout.kind, layout.native
    if kind is tuple and len(obj) <= LONG:
        return Recipe(pack, *obj)
    if native in (tuple, frozenset):
        recipe = Recipe(new, native, kind, _with_items(Recipe(list), obj, pools))
    elif native in SCALARS:
        recipe = Recipe(new, native, kind, native.__getnewargs__(obj)[0] if native is not complex else obj + 0)
    else:
        recipe = Recipe(new, native, kind)
        if native is collections.defaultdict:
            recipe.then(_initialise, vars(native)["default_factory"].__get__(obj))
        elif native is collections.deque:
            recipe.then(_initialise, (), vars(native)["maxlen"].__get__(obj))
    with_attributes(recipe, obj, **replaced)
    return _with_items(recipe, obj, pools) if native in COLLECTIONS - {tuple, frozenset} else recipe


def with_attributes(recipe: Recipe, obj: Any, /, **replaced: Any) -> Recipe:
    """Add the steps that give the new object the attributes of `obj`, apart from those that are `replaced`."""
    layout = layout_of(type(obj))
    if layout.has_dict or layout.slots:
        state = attributes(obj)
        if not replaced and _shares_its_dict(obj):
            recipe.then(replace_dict, instance_dict(obj))
            state = {name: value for name, value in state.items() if name in layout.slots}
        state.update((name, value) for name, value in replaced.items() if name in state)
        recipe.unchecked = tuple(replaced)
        if state:
            recipe.then(set_attributes, *flat(state.items()))
    return recipe


def _shares_its_dict(obj: Any) -> bool:
    """Return whether something else holds the object's dictionary, as after `settings = vars(args)`."""
    return layout_of(type(obj)).has_dict and sys.getrefcount(instance_dict(obj)) > 2


def _with_items(recipe: Recipe, obj: Any, pools: Pools | None) -> Recipe:
    native = layout_of(type(obj)).native
    long, hashes_objects = native.__len__(obj) > LONG, False
    for batch in batches(obj, _BATCH):
        kinds = set(map(type, batch[::2] if native in MAPPINGS else batch if native is set else ()))
        hashed_by_code = any(type(kind.__hash__) is types.FunctionType for kind in kinds)
        if long and pools and not hashed_by_code and (pickled := pools.pickled(batch)):
            recipe.then(plain_data.add_plain_items, *pickled)
        else:
            recipe.then(add_items, *batch)
            hashes_objects = hashes_objects or not ATOMS.issuperset(kinds)
    if hashes_objects:
        # In a cycle, a key may be too incomplete to have its final hash. So fill the collection again at the end.
        filling = [step for step in recipe.steps if step[0] in (add_items, plain_data.add_plain_items)]
        recipe.steps = [(_add_if_hashable, *step[1:]) if step[0] is add_items else step for step in recipe.steps]
        recipe.then(clear_items, when=LATE)
        recipe.steps += [(function, args, LATE) for function, args, _ in filling]
    return recipe


def by_own_pickling(obj: Any, leave: Collection[str] = ()) -> Recipe:
    shares_dict = _shares_its_dict(obj)  # This comes first, because the pickled state often is that dictionary.
    reducer = copyreg.dispatch_table.get(type(obj))
    reduced: Any = reducer(obj) if reducer else layout_of(type(obj)).kind.__reduce_ex__(obj, 5)
    if isinstance(reduced, str):
        if named := find_by_name(obj, reduced):
            return named
        raise TypeError(f"it pickles as the name {reduced}, which a new kernel lacks")
    parts: list[Any] = [*reduced, None, None, None, None]
    make, args, state, appended, entries, set_state = parts[:6]
    recipe = Recipe(make, *args)
    recipe.uses_own_pickling = True
    if appended is not None:
        recipe.then(_append, *appended)
    if entries is not None:
        recipe.then(_set_items, *flat(entries))
    if state is not None:
        # Many classes change the dictionary that they are given, or adopt it.
        recipe.then(set_state or _set_state, dict(state) if type(state) is dict and not shares_dict else state)
    return put_back(recipe, obj, shares_dict, leave=leave)


def put_back(recipe: Recipe, obj: Any, shares_dict: bool = False, *, leave: Collection[str] = ()) -> Recipe:
    """Add steps that set the object's class, attributes and items again, in case the recipe drops or copies them.

    An attribute that cannot be saved stays as the recipe made it. That is how a library gets a new handle.
    """
    layout = layout_of(type(obj))
    if layout.kind is not layout.native:
        recipe.then(_set_class, layout.kind, when=IF_POSSIBLE)
    if shares_dict:
        recipe.then(replace_dict, instance_dict(obj), when=IF_POSSIBLE)
    unchecked, users = [], is_users_class(layout.kind)
    for name, value in attributes(obj).items():
        derived = _DERIVED.fullmatch(str(name)) and (not users or type(value) is int)
        if name in leave or derived or _belongs_to_process(str(name), value):
            unchecked.append(name)
        else:
            recipe.then(set_attributes, name, value, when=IF_POSSIBLE)
    recipe.unchecked = tuple(unchecked)
    if layout.native in COLLECTIONS - {tuple, frozenset} and layout.native.__len__(obj) <= _BATCH:
        recipe.then(_replace_items, *items(obj), when=IF_POSSIBLE)
    return recipe


def _belongs_to_process(name: str, value: object) -> bool:
    """Return whether a number is a pointer, a file descriptor or this process's id."""
    return type(value) is int and (
        (value in plain_data.ADDRESSES and not name.endswith("id"))
        or (value == os.getpid() and "pid" in name.lower())
        or bool(_DESCRIPTOR.fullmatch(name))
    )


def new(native: Any, kind: Any, *args: Any) -> Any:
    return native.__new__(kind, *args)


def _initialise(obj: Any, *args: Any) -> None:
    layout_of(type(obj)).native.__init__(obj, *args)


def _add_if_hashable(obj: Any, *added: Any) -> None:
    try:
        add_items(obj, *added)
    except Exception:
        return  # The late step that fills the collection again reports any error that remains.


def _replace_items(obj: Any, *added: Any) -> None:
    clear_items(obj)
    add_items(obj, *added)


def _set_class(obj: Any, kind: Any) -> None:
    if type(obj) is not kind:
        vars(object)["__class__"].__set__(obj, kind)


def _append(obj: Any, *added: Any) -> None:
    for item in added:
        obj.append(item)


def _set_items(obj: Any, *added: Any) -> None:
    for key, value in pairs(added):
        obj[key] = value


def _set_state(obj: Any, state: Any) -> None:
    """Do what pickle does with an object's state."""
    if hasattr(type(obj), "__setstate__"):
        obj.__setstate__(state)
        return
    for part in state if isinstance(state, tuple) else (state,):
        set_attributes(obj, *flat((part or {}).items()))
