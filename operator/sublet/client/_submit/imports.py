"""Finds what a Python file imports, without running it."""

import ast
import re
import warnings
from collections.abc import Iterator

_MAX_PARSED_BYTES = 1_000_000  # A syntax tree takes hundreds of times the memory of its source.
_STATEMENT = re.compile(rb"^[ \t]*+((?:import|from)[ \t][\w., \t]{1,1000})", re.MULTILINE)


def imported_by(source: bytes) -> Iterator[list[str]]:
    """Yields each absolute import, split at its dots.

    `from a.b import c` gives a, b and c, although c may not be a module.
    """
    whole = _parsed(source) if len(source) <= _MAX_PARSED_BYTES and b"import" in source else None
    # If the file cannot be parsed, its import lines are parsed one by one. The image's Python may be newer than this
    # one, and accept the file.
    lines = () if whole else (re.sub(rb"\bimport\s*$", b"import *", each) for each in set(_STATEMENT.findall(source)))
    for tree in filter(None, [whole, *map(_parsed, lines)]):
        for node in ast.walk(tree):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield from ([*node.module.split("."), alias.name] for alias in node.names)


def _parsed(source: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    # The parser raises the last two errors for deeply nested code.
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
