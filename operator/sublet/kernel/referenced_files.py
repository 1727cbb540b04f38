"""Find the files in caches that variables point at. Other files in caches are not carried over a restart."""

from __future__ import annotations

import os
import pathlib

from . import user_state
from .ephemeral_files import is_in_cache
from .graph import Graph
from .process import shell
from .roots import Root

_MAX_PATHS = 10_000


def find(graph: Graph, roots: list[Root], numbers: list[int]) -> list[str]:
    """Return the files that any part of a variable names, and the folders that a variable itself names."""
    held = {number: list(filter(is_in_cache, paths)) for number, paths in graph.paths.items()}
    held = {number: paths for number, paths in held.items() if paths}
    found: set[str] = set()
    pending, seen = [], set()
    for root, number in zip(roots, numbers):
        if root.kind == "variable" and not user_state.is_allowed(root.name):
            pending.append(number)
            value = shell().user_ns[root.name]
            if issubclass(type(value), (str, pathlib.PurePath)) and os.path.isabs(value) and is_in_cache(str(value)):
                found.add(str(value))
    while held and pending:
        number = pending.pop()
        if number not in seen:
            seen.add(number)
            found.update(filter(os.path.isfile, held.get(number, ())))
            recipe = graph.recipes[number]
            for function, args, _ in [(recipe.make, recipe.args, 0), *recipe.steps]:
                pending += graph.children(function, args)
    return sorted(filter(os.path.exists, found))[:_MAX_PATHS]
