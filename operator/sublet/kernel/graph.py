"""Find every object that a save needs, and give each a number and a recipe."""

from __future__ import annotations

import collections
import types
from collections.abc import Iterable, Iterator
from typing import Any, Callable

from . import definitions, instances, plain_data
from .adapters import rapids
from .anatomy import is_class, is_module
from .blocks import Block
from .plain_data import ADDRESS_IN_TEXT, ADDRESSES
from .pools import Pools
from .process import PACKAGE, describe, require_memory
from .recipe import IF_POSSIBLE, OnlyCopy, Recipe, Unsavable, adapter_for, is_inline
from .references import References
from .stand_ins import for_missing, for_stand_in, stand_in_ids

_CHECK_EVERY = 50_000
_BYTES_TO_WRITE = 500  # This is for each object, besides its recipe.


def is_builder(function: object) -> bool:
    """Return whether a function is one of this package's, which a save refers to by name."""
    return type(function) is types.FunctionType and function.__globals__.get("__package__", "").startswith(PACKAGE)


def address_in(value: object) -> int | None:
    """Return the number if the value may be an object's id, alone or at the start of a text."""
    if type(value) is int:
        return value if value in ADDRESSES else None
    match = ADDRESS_IN_TEXT.match(value) if type(value) is str else None
    return int(match[0]) if match else None


class Graph:
    def __init__(self, references: References, options: instances.Options, failures: dict[int, Unsavable]) -> None:
        """`failures` has the ids of the objects that an earlier trial could not load."""
        self._references, self._options, self._failures = references, options, failures
        self.objects: list[Any] = []
        self.recipes: list[Recipe] = []
        self.numbers: dict[int, int] = {}
        """The number of each object, by its id."""
        self.unsavable: dict[int, Unsavable] = {}
        """The objects that are replaced by a placeholder."""
        self.found: set[int] = set()
        """The objects that a new process already has."""
        self.addresses: set[int] = set()
        self.paths: dict[int, list[str]] = collections.defaultdict(list)
        """The absolute paths that each object holds."""
        self._parents: list[list[int]] = []
        self._optional_parents: dict[int, list[int]] = collections.defaultdict(list)
        self._adapters: dict[int, Any] = {}
        reserved = {*references.ids(), *stand_in_ids(), *failures}
        self._pools = Pools(self.numbers, reserved, options.addresses) if options.in_bulk else None

    def add(self, root: Any) -> int:
        """Add an object and all that it needs. Return its number."""
        number = self._number(root)
        while len(self.recipes) < len(self.objects):
            parent = len(self.recipes)
            if parent % _CHECK_EVERY == _CHECK_EVERY - 1:
                require_memory(_BYTES_TO_WRITE * parent)
            recipe = self._recipe(parent, self.objects[parent])
            self.recipes.append(recipe)
            self._link(parent, recipe.make, recipe.args, self._parents)
            for function, args, when in recipe.steps:
                self._link(parent, function, args, self._optional_parents if when == IF_POSSIBLE else self._parents)
        return number

    def _number(self, obj: Any) -> int:
        number = self.numbers.setdefault(id(obj), len(self.objects))
        if number == len(self.objects):
            self.objects.append(obj)
            self._parents.append([])
        return number

    def _link(self, parent: int, function: Any, args: tuple[Any, ...], parents: Any) -> None:
        for value in args if function is None or is_builder(function) else (function, *args):
            if not is_inline(value):
                parents[self._number(value)].append(parent)
            elif address := address_in(value):
                self.addresses.add(address)
            elif type(value) is str and value.startswith("/"):
                self.paths[parent].append(value)

    def _recipe(self, number: int, obj: Any) -> Recipe:
        kind = type(obj)
        if kind is Recipe:
            return obj  # type: ignore[no-any-return]
        if issubclass(kind, Block):
            return Recipe(None).trusted()  # The writer knows what to do with a block.
        try:
            if id(obj) in self._failures:
                raise self._failures[id(obj)]
            if recipe := (self._pools and self._pools.recipe_for(obj)) or for_stand_in(obj) or rapids.recipe_for(obj):
                return recipe
            if recipe := self._references.recipe_for(obj):
                self.found.add(number)
                return recipe
            return self._by_value(obj)
        except MemoryError:
            raise
        except Exception as error:
            why = (
                error.with_traceback(None)
                if isinstance(error, Unsavable)
                else Unsavable(f"a {kind.__name__}: {describe(error)}")
            )
        if not isinstance(why, OnlyCopy) and (recipe := self._references.counterpart_of(obj)):
            self.found.add(number)
            return recipe
        self.unsavable[number] = why
        return for_missing(str(why))

    def _by_value(self, obj: Any) -> Recipe:
        kind = type(obj)
        if kind in (str, bytes):
            return plain_data.for_long_text(obj)
        if id(kind) not in self._adapters:
            self._adapters[id(kind)] = adapter_for(kind)
        adapter = self._adapters[id(kind)]
        if adapter and (recipe := adapter(obj)):
            return recipe  # type: ignore[no-any-return]
        if kind is types.FunctionType:
            return definitions.for_function(obj)
        if is_class(obj):
            return definitions.for_class(obj)
        if is_module(obj):
            return definitions.for_module(obj)
        return instances.recipe_for(obj, self._options, self._pools)

    def hides_addressed_objects(self) -> bool:
        """Return whether something holds the id of an object that is saved as plain data, and so has no number."""
        wanted = self.addresses - self.numbers.keys()
        return bool(wanted and self._pools and self._pools.hides(wanted))

    def is_held_by_pool(self, numbers: Iterable[int]) -> bool:
        return any(self.recipes[number].make is plain_data.load for number in self.holders(numbers))

    def children(self, function: Any, args: tuple[Any, ...]) -> Iterator[int]:
        for value in args if function is None or is_builder(function) else (function, *args):
            if not is_inline(value):
                yield self.numbers[id(value)]

    def holders(
        self, starts: Iterable[int], through: Callable[[int], bool] | None = None, optional: bool = False
    ) -> dict[int, int]:
        """Return every object that holds one of `starts`, directly or not, with the nearest one that it holds."""
        reached = {start: start for start in starts}
        queue = collections.deque(reached)
        while queue:
            child = queue.popleft()
            for parent in self._parents[child] + (self._optional_parents.get(child, []) if optional else []):
                if parent not in reached and (through is None or through(parent)):
                    reached[parent] = reached[child]
                    queue.append(parent)
        return reached
