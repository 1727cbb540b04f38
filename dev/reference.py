"""Builds docs/api.md from the CRDs, and docs/values.md from the chart's values and their schema."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from dev.paths import CHART, ROOT
from sublet.api import GpuTrainingJob, NotebookGpuQuota
from sublet.api.base import Json
from sublet.api.crds import KINDS, definition
from sublet.api.names import API_VERSION

_HEADER = "<!-- Written by `make generate`. Do not edit. -->\n\n"
# The objects whose fields get rows of their own. The others are Kubernetes's own types, or the operator's bookkeeping.
_EXPANDED = ("spec.code", "spec.checkpoint", "status.gpus", "status.failure", "status.notebooks", "status.blocked")


def pages() -> dict[Path, str]:
    return {ROOT / "docs" / "api.md": _HEADER + _api(), ROOT / "docs" / "values.md": _HEADER + _values()}


def _api() -> str:
    text = (
        f"# API reference\n\nAll kinds are in `{API_VERSION}`, and all but GpuCluster are namespaced.\n"
        "`kubectl explain` has the same text. It also has the nested fields that this page leaves out, and the fields\n"
        "of GpuLoan, GpuUsage and GpuCluster.\n"
    )
    for kind in KINDS:
        root = definition(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        short = "".join(f" Its short name is `{name}`." for name in kind.SHORT_NAMES)
        text += f"\n## {kind.KIND}\n\n{root['description']}{short}\n"
        if kind in (GpuTrainingJob, NotebookGpuQuota):
            text += _table(("Field", "Type", "Default", "Meaning"), _fields(root["properties"]["spec"], "spec"))
            status = _fields(root["properties"]["status"], "status")
            text += _table(("Field", "Type", "Meaning"), ((name, type_, meaning) for name, type_, _, meaning in status))
    return text


def _fields(schema: Json, path: str) -> Iterator[tuple[str, str, str, str]]:
    if "items" in schema:
        schema, path = schema["items"], f"{path}[]"
    for name, field in schema.get("properties", {}).items():
        default = _code(field["default"]) if "default" in field else "required" * (name in schema.get("required", ()))
        yield f"`{path}.{name}`", _type(field), default, field["description"]
        if f"{path}.{name}" in _EXPANDED:
            yield from _fields(field, f"{path}.{name}")


def _values() -> str:
    schema = json.loads((CHART / "values.schema.json").read_text())

    def rows(section: Json, defaults: Json, prefix: str) -> Iterator[tuple[str, ...]]:
        for name, default in defaults.items():
            field = section["properties"][name]
            if "description" in field:
                shape = schema["definitions"][field["$ref"].rpartition("/")[2]] if "$ref" in field else field
                yield f"`{prefix}{name}`", _type(shape), _code(default), field["description"]
            else:
                yield from rows(field, default, f"{prefix}{name}.")

    found = rows(schema, yaml.safe_load((CHART / "values.yaml").read_text()), "")
    heading = "# Helm values\n\nThe chart takes these values, and Helm refuses any other.\n"
    return heading + _table(("Value", "Type", "Default", "Meaning"), found)


def _type(field: Json) -> str:
    if "enum" in field:
        return ", ".join(map(_code, field["enum"]))
    if "items" in field:
        return f"list of {_type(field['items'])}"
    least, most = field.get("minimum"), field.get("maximum", 2**31)
    bounds = "" if least is None else f", {least} to {most}" if most < 2**31 - 1 else f", from {least}"
    return ("time" if field.get("format") == "date-time" else str(field["type"])) + bounds


def _code(value: Any) -> str:
    return f"`{value if isinstance(value, str) and value else json.dumps(value)}`"


def _table(headings: tuple[str, ...], rows: Iterator[tuple[str, ...]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (headings, *rows)]
    return "\n" + "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]]) + "\n"
