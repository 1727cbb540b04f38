"""Finds a cycle among jobs that are to run after each other."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

Key = TypeVar("Key")


def find_cycle(after: Mapping[Key, Iterable[Key]]) -> list[Key]:
    """Returns one cycle, or an empty list. Each job in it runs after the next, and the first is also the last."""
    try:
        TopologicalSorter(after).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []
