"""Parses the API server's JSON into models. Any user can write an object, so parsing must be safe and cheap."""

import json
import logging
import re
from datetime import datetime
from typing import Any, TypeVar, cast

from pydantic import ValidationError
from pydantic_core import from_json

from sublet.api import GpuTrainingJob
from sublet.api.base import EPOCH, INT32_MAX, LATEST_TIME, CustomResource, Json, Metadata, Model, Resource
from sublet.api.limits import excess

log = logging.getLogger(__name__)
T = TypeVar("T", bound=Resource)
V = TypeVar("V")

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
    """Parses one object.

    For a built-in kind, a field that cannot be read is dropped, because a pod holds its GPUs whatever else is odd about
    it. ValidationError is raised only if the metadata is unreadable, or for Sublet's own kinds, whose CRDs reject such
    objects.
    """
    if kind is GpuTrainingJob:
        raw = _within_limits(raw)
    try:
        item = kind.model_validate(raw)
    except ValidationError as error:
        if issubclass(kind, CustomResource):
            raise
        paths = {tuple(map(str, problem["loc"][:2])) for problem in error.errors()}
        item = kind.model_validate(_without(raw, paths))
        fields = ", ".join(sorted(map(".".join, paths)))
        log.warning("Cannot read %s of %s %s/%s", fields, kind.KIND, item.namespace, item.name)
    return _within_range(item) if isinstance(item, CustomResource) else item


def _within_range(value: V) -> V:
    """Brings the times and counts of Sublet's own kinds into a range in which sums of them cannot overflow.

    The CRDs accept any year and any 64-bit integer in a status, and a status can be edited or restored from a backup.
    """
    changed: Any = value
    if isinstance(value, Model) and not isinstance(value, Metadata):
        fields = {name: new for name, old in vars(value).items() if old and (new := _within_range(old)) is not old}
        changed = value.replace(**fields) if fields else value
    elif isinstance(value, list) and value and isinstance(value[0], Model):
        changed = [*map(_within_range, value)]
    elif isinstance(value, datetime):
        changed = min(max(value, EPOCH), LATEST_TIME)
    elif isinstance(value, int):
        changed = min(max(value, -INT32_MAX - 1), INT32_MAX)
    return cast(V, changed)


def _within_limits(raw: Json) -> Json:
    """Drops the spec's fields that are too large or too deep. `excess` records the first, and the job then fails."""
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
