"""Turns what the API server sends into models. Anybody can write an object, so none of it may raise or cost much."""

import json
import logging
import re
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import from_json

from sublet.api import GpuTrainingJob
from sublet.api.base import CustomResource, Json, Resource
from sublet.api.limits import excess

log = logging.getLogger(__name__)
T = TypeVar("T", bound=Resource)

_KEPT_DEPTH = 100
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|([\[{]++)|([\]}]++)', re.DOTALL)


def loads(content: bytes) -> Any:
    """Parses JSON of any depth, and raises only ValueError.

    The API server stores up to 10,000 levels, which no parser here can follow. One such object would make a whole list
    unreadable, so in that case whatever lies below the 100th level becomes null. Nothing that Sublet reads is there.
    """
    try:
        return from_json(content)
    except ValueError:
        return json.loads(_without_depths(content), parse_int=lambda text: int(text) if len(text) < 40 else None)


def _without_depths(content: bytes) -> bytes:
    kept, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(content):
        before = depth
        depth += len(token[1] or b"") - len(token[2] or b"")
        if before <= _KEPT_DEPTH < depth:
            kept += [content[start : token.start() + _KEPT_DEPTH - before], b"null"]
        elif depth <= _KEPT_DEPTH < before:
            start = token.start() + before - _KEPT_DEPTH
    if depth:
        raise ValueError("the JSON is incomplete")
    return b"".join([*kept, content[start:]])


def read(kind: type[T], raw: Json) -> T:
    """Raises ValidationError only for Sublet's own kinds, whose CRDs accept nothing that would, or without metadata.

    Of a built-in kind, a field that cannot be read is left out. A pod holds its GPUs whatever else is odd about it.
    """
    if kind is GpuTrainingJob:
        raw = _within_limits(raw)
    try:
        return kind.model_validate(raw)
    except ValidationError as error:
        if issubclass(kind, CustomResource):
            raise
        paths = {tuple(map(str, problem["loc"][:2])) for problem in error.errors()}
        item = kind.model_validate(_without(raw, paths))
        fields = ", ".join(sorted(map(".".join, paths)))
        log.warning("Cannot read %s of %s %s/%s", fields, kind.KIND, item.namespace, item.name)
        return item


def _within_limits(raw: Json) -> Json:
    """Keeps none of the fields that are too large or too deep, and notes the first, for which the job will fail."""
    spec = raw.get("spec")
    while isinstance(spec, dict) and (found := excess(spec)):
        field, message = found
        spec = {name: value for name, value in spec.items() if name != field}
        raw = {"excess": message} | raw | {"spec": spec}
    return raw


def _without(raw: Json, paths: set[tuple[str, ...]]) -> Json:
    return {
        part: {k: v for k, v in fields.items() if (part, k) not in paths} if isinstance(fields, dict) else fields
        for part, fields in raw.items()
        if (part,) not in paths
    }
