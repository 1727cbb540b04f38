"""Save long runs of plain data with pickle's C code, which is ten times faster than a recipe for each object.

Plain data consists of built-in collections, simple values, and instances that pickle in the default way, so pickling
can lose nothing. A part of it that is not plain, or that something else holds too, is left **outside** the pickle and
saved in its own right.
"""

from __future__ import annotations

import datetime
import gc
import io
import pickle
import re
import sys
import weakref
from collections.abc import Collection, Sequence
from typing import Any

from .anatomy import ATOMS, add_items, class_dict, instance_dict, layout_of
from .blocks import Block, Sink, StoredBlock
from .recipe import Recipe, adapter_for

# Python's objects lie at such addresses on 64-bit Linux. A number in this range may be the `id` of one.
ADDRESSES = range(1 << 46, 1 << 48)
ADDRESS_IN_TEXT = re.compile(r"(?:[7-9]|[12][0-9])[0-9]{13}(?=_)")

ITEM_CODES = 1 << 32

_BUILT_IN = frozenset({list, tuple, dict, set, frozenset})
_VALUES = (datetime.date, datetime.datetime, datetime.time, datetime.timedelta)
_MAX_DEPTH = 12
_MAX_ITEMS = 1 << 18
_INTERFERING = ("__getattr__", "__getattribute__", "__del__", "__getnewargs_ex__")


def _is_value(kind: Any) -> bool:
    layout = layout_of(kind)
    number = "numpy.number" in layout.ancestry or layout.name in ("numpy.bool", "numpy.bool_", "decimal.Decimal")
    return kind in _VALUES or (number and kind is layout.native)


def _pickles_by_default(kind: Any) -> bool:
    layout = layout_of(kind)
    defined = {name for base in kind.__mro__ if base not in (object, tuple) for name in class_dict(base)}
    named_tuple = layout.native is tuple and "_fields" in class_dict(kind)
    simple = layout.native is object and "__new__" not in defined and not (layout.slots and "__setattr__" in defined)
    return (simple or named_tuple) and not (
        layout.own_pickling or adapter_for(kind) or kind is object or defined.intersection(_INTERFERING)
    )


def plain_kinds(kinds: set[Any]) -> set[Any]:
    return {kind for kind in kinds if kind in _BUILT_IN or _pickles_by_default(kind)}


def _reference_counts(objects: list[Any]) -> list[int]:
    return list(map(sys.getrefcount, objects))


def _count_when_unshared() -> int:
    """Return the reference count of an object that only its owner and two lists of this module's hold."""
    owner: list[Any] = [[]]
    level = list(owner)
    return _reference_counts(list(level))[0]


_UNSHARED = _count_when_unshared()


def outside(level: list[Any], wanted: Collection[int] = (), *, own: bool = False) -> dict[int, Any] | None:
    """Return, by id, what a pickle of these items must leave out. Return None if they cannot be pickled together.

    Objects whose ids are `wanted` are left out. With `own`, the items themselves are pickled whoever else holds them.
    """
    found: dict[int, Any] = {}
    instances: list[Any] = []
    for depth in range(_MAX_DEPTH + 1):
        kinds = set(map(type, level))
        if _has_addresses(level, kinds):
            return None
        kinds = {kind for kind in kinds - ATOMS if not _is_value(kind)}
        plain = plain_kinds(kinds) if depth < _MAX_DEPTH else set()
        if kinds - plain:
            found.update((id(each), each) for each in level if type(each) in kinds and type(each) not in plain)
        holders = [each for each in level if type(each) in plain] if plain else []
        if holders and not (own and depth == 0):
            holders = _unshared(holders, wanted, found)
        if not holders:
            break
        if sum(len(each) for each in holders if type(each) in _BUILT_IN) > _MAX_ITEMS:
            return None
        if plain - _BUILT_IN:
            instances += (each for each in holders if layout_of(type(each)).has_dict)
        level = gc.get_referents(*holders)
    # Pickle would give an instance a copy of a dictionary that it shares.
    if instances and dict in map(type, found.values()) and any(id(instance_dict(each)) in found for each in instances):
        return None
    return found


def _unshared(objects: list[Any], wanted: Collection[int], shared: dict[int, Any]) -> list[Any]:
    """Return the objects that have a single owner, and add the others to `shared`."""
    counts = _reference_counts(objects)
    if max(counts) <= _UNSHARED and not wanted and not any(map(weakref.getweakrefcount, objects)):
        return objects
    alone = []
    for each, count in zip(objects, counts):
        if count <= _UNSHARED and not weakref.getweakrefcount(each) and id(each) not in wanted:
            alone.append(each)
        else:
            shared[id(each)] = each
    return alone


def _has_addresses(level: list[Any], kinds: set[Any]) -> bool:
    if int in kinds and any(each in ADDRESSES for each in level if type(each) is int and each >= ADDRESSES.start):
        return True
    return str in kinds and any(map(ADDRESS_IN_TEXT.match, [each for each in level if type(each) is str]))


class _Pickler(pickle.Pickler):
    """Only an instance of a subclass can be given a `persistent_id` in every version of Python."""


class _Unpickler(pickle.Unpickler):
    pass


class PlainBlock(Block):
    """A pickle that refers to each of the `others` by the matching one of the `codes`.

    A code's high bits choose one of the loader's arguments. If its low bits are set, they choose an item of that.
    """

    def __init__(self, value: Any, others: Sequence[Any] = (), codes: Sequence[int] = (), size: int = 0) -> None:
        def write(sink: Sink) -> None:
            pickler: Any = _Pickler(sink, 5)
            if others:
                table = dict(zip(map(id, others), codes))
                pickler.persistent_id = lambda obj: table.get(id(obj))
            pickler.dump(value)

        super().__init__(size, write)


def load(block: StoredBlock, *args: Any) -> Any:
    def find(code: int) -> Any:
        index, position = divmod(code, ITEM_CODES)
        return args[index][position - 1] if position else args[index]

    unpickler: Any = _Unpickler(io.BytesIO(block.read()))
    unpickler.persistent_load = find
    return unpickler.load()


def add_plain_items(obj: Any, block: StoredBlock, *args: Any) -> None:
    add_items(obj, *load(block, *args))


def fills(recipe: Recipe) -> bool:
    return any(function is add_plain_items for function, _, _ in recipe.steps)


def for_long_text(text: Any) -> Recipe:
    """Return the recipe for a long string or bytes object, which is saved once however many objects hold it."""
    if type(text) is bytes:
        return Recipe(_bytes, Block.of(len(text), lambda: [text]))
    return Recipe(load, PlainBlock(text, size=len(text)))


def _bytes(block: StoredBlock) -> bytes:
    return bytes(block.view())
