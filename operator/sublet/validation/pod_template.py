"""Checks a job's pod template against Kubernetes' own schema, and finds mistakes that Kubernetes would accept."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from kubernetes.client import models

from sublet.api.base import Json
from sublet.gpus import parse_quantity
from sublet.validation.schema import SchemaChecker
from sublet.yaml_reader import Path

_SCALARS = {"str": "string", "datetime": "string", "int": "integer", "bool": "boolean"}
_LEAST_MEMORY = 2**20


def template_problems(template: Json) -> list[tuple[Path, str]]:
    checker = SchemaChecker()
    checker.visit(template, _schema("V1PodTemplateSpec"), ("spec", "template"))
    return checker.problems


@cache
def _schema(kind: str) -> Json:
    """Converts one of the `kubernetes` package's types. Quantities are strings there, but may be written as numbers."""
    if kind in _SCALARS:
        return {"type": _SCALARS[kind]}
    if inner := re.fullmatch(r"List\[(.*)\]", kind):
        return {"type": "array", "items": _schema(inner[1])}
    if kind.startswith("Dict["):
        return {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    model: Any = getattr(models, kind, None)
    if model is None:
        return {"type": "any"}
    fields = {model.attribute_map[name]: _schema(each) for name, each in model.openapi_types.items()}
    fields |= {name: {"type": "any"} for name in fields.keys() & {"sizeLimit", "divisor"}}
    required = [model.attribute_map[name] for name, field in model.model_fields.items() if field.is_required()]
    # Sublet adds the trainer.
    return {"type": "object", "properties": fields, "required": [name for name in required if name != "containers"]}


def likely_mistakes(spec: Json) -> Iterator[tuple[Path, str]]:
    """The spec must already be known to be valid."""
    pod = spec.get("template", {}).get("spec") or {}
    places: list[tuple[Path, Json]] = [(("spec",), spec)]
    for kind in ("containers", "initContainers"):
        places += [(("spec", "template", "spec", kind, index), each) for index, each in enumerate(pod.get(kind) or ())]
    for where, container in places:
        for side in ("requests", "limits"):
            memory = ((container.get("resources") or {}).get(side) or {}).get("memory")
            if memory is not None and 0 < (parse_quantity(str(memory)) or 0) < _LEAST_MEMORY:
                number = re.sub(r"[^\d.]", "", str(memory))
                meaning = (
                    "m means thousandths of a byte" if str(memory).endswith("m") else "that is less than a megabyte"
                )
                yield (*where, "resources", side, "memory"), f"{meaning}; write {number}Mi or {number}Gi"
        program = next(iter(container.get("command") or ()), "")
        if re.match(r"[^\s/]+\s+\S|\S+\s+(-|\S+\.(py|sh)\b)", program):
            yield (
                (*where, "command"),
                "has a whole command line in one string; write each word as an item, as in [python, train.py]",
            )
