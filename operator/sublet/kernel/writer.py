"""Write a graph as a list of calls that rebuild it, followed by what each rebuilt object should look like."""

from __future__ import annotations

import collections
import pickle
from collections.abc import Iterator
from typing import Any

from . import comparison
from .blocks import Block, Sink
from .graph import Graph, address_in, is_builder
from .loader import BLOCK, CYCLE, EXPECT, MAKE, OPTIONAL_STEP, ROOT, STEP
from .plain_data import PlainBlock
from .process import PACKAGE
from .recipe import IF_POSSIBLE, NOW, Recipe, is_inline

_BATCH = 2000


class Writer:
    def __init__(self, graph: Graph, records: Sink, blocks: Sink) -> None:
        self._graph, self._records, self._blocks = graph, records, blocks
        self._incomplete = graph.holders(graph.unsavable)
        self._batch: list[Any] = []
        self._needed = bytearray(len(graph.objects))
        self._made = bytearray(len(graph.objects))
        self._count = 0
        self._entered: dict[int, int] = {}
        """For each object whose arguments are being made, how many objects had been made when that began."""
        self._awaited: dict[int, list[int]] = {}
        """For each of those, the arguments that remain, in reverse."""
        self._late: collections.deque[tuple[int, Any]] = collections.deque()
        self._names: dict[int, str] = {}
        self.gpu_bytes = 0
        self.plain_bytes = 0
        """The size of the blocks that a trial cannot map, because they hold pickles."""

    def write(self, roots: list[int]) -> list[int]:
        """Write the objects, and return how many bytes each root took."""
        self._mark_needed(roots)
        # Find the new process's own objects first, before any change to its modules can move them.
        for number in sorted(self._graph.found):
            if self._needed[number]:
                self._build(number)
        sizes = []
        for index, root in enumerate(roots):
            before = self._records.size + self._blocks.size
            self._build(root)
            while self._late:
                number, (function, args, when) = self._late.popleft()
                for child in self._children(function, args):
                    self._build(child)
                self._call(OPTIONAL_STEP if when == IF_POSSIBLE else STEP, number, function, args)
            self._add((ROOT, root, index, ()))
            sizes.append(self._records.size + self._blocks.size - before)
        for number, expected in comparison.expectations(self._graph, roots, self):
            self._add((EXPECT, number, None, expected))
        self._flush()
        return sizes

    def keeps(self, step: tuple[Any, tuple[Any, ...], int]) -> bool:
        """Return whether a step is written. An optional one is not if it needs something that cannot be saved."""
        function, args, when = step
        return when != IF_POSSIBLE or not any(each in self._incomplete for each in self._graph.children(function, args))

    def wrote(self, number: int | None) -> bool:
        return number is not None and bool(self._needed[number])

    def _mark_needed(self, roots: list[int]) -> None:
        pending, graph = list(roots), self._graph
        while pending:
            number = pending.pop()
            if not self._needed[number]:
                self._needed[number] = True
                recipe = graph.recipes[number]
                pending += graph.children(recipe.make, recipe.args)
                for step in filter(self.keeps, recipe.steps):
                    pending += graph.children(*step[:2])

    def _children(self, function: Any, args: tuple[Any, ...]) -> list[int]:
        children = list(self._graph.children(function, args))
        if self._graph.addresses:
            children += (number for number in map(self._addressed, args) if number is not None)
        return children

    def _addressed(self, value: object) -> int | None:
        """Return the number of the saved object whose id the value holds."""
        number = self._graph.numbers.get(address_in(value) or 0)
        return number if self.wrote(number) else None

    def _build(self, root: int) -> None:
        """Write an object after all that it needs. A stack of generators replaces recursion, which has a limit."""
        stack = [] if self._made[root] else [self._visit(root)]
        while stack:
            child = next(stack[-1], None)
            if child is None:
                stack.pop()
            elif not self._made[child]:
                stack.append(self._visit(child))

    def _visit(self, number: int) -> Iterator[int]:
        """Write one object's calls, and yield each object that the next call needs.

        In a cycle, an object is visited again while its arguments are being made. The inner visit then makes it.
        """
        obj, recipe = self._graph.objects[number], self._graph.recipes[number]
        if self._entered.get(number) == self._count:  # Nothing was made since the last visit, so this would not end.
            self._add((CYCLE, number, None, ()))
            self._note_made(number)
            return
        self._entered[number] = self._count
        if number not in self._awaited:
            self._awaited[number] = self._children(recipe.make, recipe.args)[::-1]
        awaited = self._awaited[number]
        while awaited:
            if self._made[awaited[-1]]:
                awaited.pop()
            else:
                yield awaited[-1]
        if self._made[number]:
            return
        if recipe.make is None:
            self._write_block(number, obj)
        else:
            self._call(MAKE, number, recipe.make, recipe.args)
        self._note_made(number)
        yield from self._steps(number, recipe)

    def _steps(self, number: int, recipe: Recipe) -> Iterator[int]:
        for step in recipe.steps:
            function, args, when = step
            if when == NOW:
                yield from self._children(function, args)
                self._call(STEP, number, function, args)
        self._late += ((number, step) for step in recipe.steps if step[2] != NOW and self.keeps(step))

    def _note_made(self, number: int) -> None:
        self._made[number] = True
        self._count += 1
        del self._entered[number], self._awaited[number]

    def _write_block(self, number: int, block: Block) -> None:
        place = self._blocks.add(block)
        self.gpu_bytes += place[1] if block.for_gpu else 0
        self.plain_bytes += place[1] if type(block) is PlainBlock else 0
        self._add((BLOCK, number, None, place))

    def _call(self, operation: int, number: int, function: Any, args: tuple[Any, ...]) -> None:
        if id(function) not in self._names and is_builder(function):
            self._names[id(function)] = f"{function.__module__[len(PACKAGE) + 1 :]}.{function.__name__}"
        called = self._names.get(id(function)) or self._graph.numbers[id(function)]
        self._add((operation, number, called, tuple(map(self.encode, args))))

    def encode(self, value: Any) -> Any:
        """Return what is written for a value: itself, `(number,)` for an object, or `[number, text]` for its id."""
        if not is_inline(value):
            return (self._graph.numbers[id(value)],)
        if self._graph.addresses and (number := self._addressed(value)) is not None:
            return [number, value.lstrip("0123456789") if type(value) is str else None]
        return value

    def _add(self, record: tuple[Any, ...]) -> None:
        self._batch.append(record)
        if len(self._batch) >= _BATCH:
            self._flush()

    def _flush(self) -> None:
        pickle.dump(self._batch, self._records, 5)
        self._batch = []
