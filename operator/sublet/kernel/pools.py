"""Save many plain objects together although several things hold each, as after `train, test = rows[:n], rows[n:]`.

Such objects are pickled once, as a list that is called a pool. Whatever holds one refers to its place in the pool.
"""

from __future__ import annotations

import array
import operator
from collections.abc import Collection
from typing import Any

from . import plain_data
from .plain_data import ITEM_CODES, PlainBlock
from .process import require_memory
from .recipe import Recipe

LONG = 32  # Fewer objects than this are not worth a pickle of their own.
_MAX_NESTING = 3
_BYTES_TO_GROW = 150  # For each pooled object, the table of places needs this much while it doubles.


class Pools:
    def __init__(self, numbered: Collection[int], reserved: set[int], wanted: Collection[int]) -> None:
        """Each argument has ids of objects that must not be pooled. The `wanted` ones must each get a recipe."""
        self._numbered, self._reserved, self._wanted = numbered, reserved, wanted
        self._places: dict[int, int] = {}
        self._pools: list[Recipe] = []
        self._walked: list[tuple[list[Any], bool, int]] = []

    def recipe_for(self, obj: Any) -> Recipe | None:
        if id(obj) not in self._places:
            return None
        index, position = divmod(self._places[id(obj)], ITEM_CODES)
        return Recipe(operator.getitem, self._pools[index], position - 1).trusted()

    def pickled(self, batch: list[Any]) -> tuple[Any, ...] | None:
        """Return the arguments with which `plain_data.load` makes the items, or None if they need a recipe each."""
        others = plain_data.outside(batch, self._wanted)
        if others is None:
            return None
        self._walked.append((batch, False, len(others)))
        return self._arguments(batch, others, set(), 0)

    def hides(self, ids: set[int]) -> bool:
        """Return whether an object with one of these ids is saved only as a part of a pickle."""
        return any(map(self._places.__contains__, ids)) or any(
            len(plain_data.outside(batch, ids, own=own) or ()) != count for batch, own, count in self._walked
        )

    def _arguments(self, batch: list[Any], others: dict[int, Any], unfinished: set[int], depth: int) -> tuple[Any, ...]:
        if len(others) > LONG and depth < _MAX_NESTING:
            self._pool(others, unfinished, depth)
        args: list[Any] = []
        indexes: dict[int, int] = {}
        codes = array.array("q")
        for key, obj in others.items():
            if key in self._places:
                pool, position = divmod(self._places[key], ITEM_CODES)
                if pool not in indexes:
                    indexes[pool] = len(args)
                    args.append(self._pools[pool])
                codes.append(indexes[pool] * ITEM_CODES + position)
            else:
                self._reserved.add(key)
                codes.append(len(args) * ITEM_CODES)
                args.append(obj)
        return PlainBlock(batch, list(others.values()), codes), *args

    def _pool(self, objects: dict[int, Any], unfinished: set[int], depth: int) -> None:
        """Pool those of the objects that can be. `unfinished` has the members of the pools that wait for this one."""
        plain = plain_data.plain_kinds(set(map(type, objects.values())))
        taken = (self._places, self._numbered, self._reserved, self._wanted, unfinished)
        members = {key: obj for key, obj in objects.items() if type(obj) in plain}
        for ids in filter(None, taken):
            members = {key: obj for key, obj in members.items() if key not in ids}
        while len(members) > LONG:
            batch = list(members.values())
            others = plain_data.outside(batch, self._wanted, own=True)
            if others is None or not unfinished.isdisjoint(others):  # Two pools cannot wait for each other.
                return
            if not members.keys().isdisjoint(others):  # Pickle would follow a chain of members by recursion.
                members = {key: obj for key, obj in members.items() if key not in others}
                continue
            require_memory(_BYTES_TO_GROW * len(self._places))
            self._walked.append((batch, True, len(others)))
            recipe = Recipe(plain_data.load, *self._arguments(batch, others, unfinished | members.keys(), depth + 1))
            first = len(self._pools) * ITEM_CODES + 1
            self._places.update(zip(members, range(first, first + len(members))))
            self._pools.append(recipe)
            return
