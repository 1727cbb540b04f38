"""Limits on the size and depth of a job's spec. A CRD cannot limit a pod template, so the operator checks these."""

from dataclasses import dataclass
from typing import Any

from sublet.api.base import Json

MAX_DEPTH = 32
MAX_VALUES = 20_000
MAX_CHARACTERS = 2**20
# The planner checks these against every node in every cycle, so one job with thousands would slow down all the others.
MAX_NODE_REQUIREMENTS = MAX_TOLERATIONS = 256
MAX_INIT_CONTAINERS = MAX_RESOURCE_NAMES = 64


@dataclass(frozen=True)
class _Size:
    depth: int
    values: int
    characters: int


def excess(spec: Json) -> tuple[str, str] | None:
    """Returns the field that contributes most to exceeding a limit, and a message.

    Returns None if no limit is exceeded.
    """
    sizes = {field: _measure(value) for field, value in spec.items()}
    for measure, total, limit, words in (
        ("depth", max, MAX_DEPTH, "is nested more than {} levels deep"),
        ("values", sum, MAX_VALUES, "takes the spec past {:,} values; put long lists in a file"),
        ("characters", sum, MAX_CHARACTERS, "takes the spec past {:,} characters; put long texts in a file"),
    ):
        amounts: dict[str, int] = {field: getattr(size, measure) for field, size in sizes.items()}
        if amounts and total(amounts.values()) > limit:
            field = max(amounts, key=amounts.__getitem__)
            return field, f"spec.{field}: {words.format(limit)}"
    return None


def _measure(value: Any) -> _Size:
    """Measures a value level by level, without recursion, and stops soon after it has exceeded a limit."""
    level, depth, values, characters = [value], 0, 1, 0
    while level and depth <= MAX_DEPTH and values <= MAX_VALUES:
        below: list[Any] = []
        for item in level:
            if isinstance(item, str):
                characters += len(item)
            elif isinstance(item, dict):
                characters += sum(map(len, item))
                below += item.values()
            elif isinstance(item, list):
                below += item
        level, depth, values = below, depth + bool(below), values + len(below)
    return _Size(depth, values, characters)
