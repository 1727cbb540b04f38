"""Applies a structural schema as the API server does: drops nulls, fills in defaults, and validates."""

import difflib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from sublet.api.base import Json
from sublet.yaml_reader import Path

MAX_PROBLEMS = 100
_TYPES: dict[str, tuple[tuple[type, ...], str]] = {
    "object": ((dict,), "a mapping of fields"),
    "array": ((list,), "a list"),
    "string": ((str,), "a string"),
    "integer": ((int,), "a whole number"),
    "number": ((int, float), "a number"),
    "boolean": ((bool,), "true or false"),
    "": ((int, str), "a whole number or a string"),
}
_SIZES = {"Length": "characters", "Items": "items", "Properties": "entries"}


@dataclass
class SchemaChecker:
    problems: list[tuple[Path, str]] = field(default_factory=list)
    rules: list[tuple[Path, Any, Json]] = field(default_factory=list)
    """The CEL rules that are still to be evaluated, each with the path and the value that it applies to."""

    def visit(self, value: Any, schema: Json, path: Path) -> Any:
        """Records the value's problems, and returns the value as the API server would store it."""
        if schema.get("type") == "any":
            return value
        accepted, wanted = _TYPES[schema.get("type", "")]
        if type(value) not in accepted:
            quotable = str in accepted and isinstance(value, int | float)
            cure = "; put it in quotes" if quotable else ""
            self.problems.append((path, f"must be {wanted}, and not {_shown(value)}{cure}"))
            return value
        if isinstance(value, dict):
            value = self._fields(value, schema, path)
        elif isinstance(value, list):
            value = [self.visit(item, schema["items"], (*path, index)) for index, item in enumerate(value)]
        self.problems += [(path, problem) for problem in _beyond_limits(value, schema)]
        self.rules += [(path, value, rule) for rule in schema.get("x-kubernetes-validations", ())]
        return value

    def _fields(self, given: Json, schema: Json, path: Path) -> Json:
        known = schema.get("properties", {})
        defaults = {name: each["default"] for name, each in known.items() if "default" in each}
        stored = {}
        for name, value in (defaults | {k: v for k, v in given.items() if v is not None}).items():
            if inner := known.get(name) or schema.get("additionalProperties"):
                stored[name] = self.visit(value, inner, (*path, name))
            elif schema.get("x-kubernetes-preserve-unknown-fields"):
                stored[name] = value
            elif len(self.problems) < MAX_PROBLEMS:  # Searching for a similar name is slow, so stop at the limit.
                close = [each for each in known if name.lower() in each.lower()] or difflib.get_close_matches(
                    name, known
                )
                self.problems.append(
                    ((*path, name), "unknown field" + (f"; did you mean {close[0]}?" if close else ""))
                )
        self.problems += [((*path, name), "is required") for name in schema.get("required", ()) if name not in stored]
        return stored


def _beyond_limits(value: Any, schema: Json) -> Iterator[str]:
    if "enum" in schema and value not in schema["enum"]:
        yield f"{_shown(value)} is not one of {', '.join(schema['enum'])}"
    if "pattern" in schema and not re.search(schema["pattern"], value):
        yield f"{_shown(value)} does not match {schema['pattern']}"
    if "minimum" in schema and value < schema["minimum"]:
        yield f"must be at least {schema['minimum']}, and not {value}"
    if "maximum" in schema and value > schema["maximum"]:
        yield f"must be at most {schema['maximum']}, and not {value}"
    for size, unit in _SIZES.items():
        if f"min{size}" in schema and len(value) < schema[f"min{size}"]:
            yield "cannot be empty" if not value else f"must have at least {schema[f'min{size}']} {unit}"
        if f"max{size}" in schema and len(value) > schema[f"max{size}"]:
            yield f"must have at most {schema[f'max{size}']} {unit}, and not {len(value)}"


def _shown(value: Any) -> str:
    if isinstance(value, dict | list):
        return "a list" if isinstance(value, list) else "a mapping"
    return json.dumps(value, default=str)[:80]
