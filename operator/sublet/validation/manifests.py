"""Checks each object of a file in the order in which the API server and then the operator would."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from sublet.api import GpuTrainingJob, names
from sublet.api.base import Json
from sublet.api.crds import KINDS, definition
from sublet.api.cycles import find_cycle
from sublet.api.limits import excess
from sublet.text import printable, some
from sublet.validation import rules
from sublet.validation.schema import MAX_PROBLEMS, SchemaChecker
from sublet.yaml_reader import BadYaml, Document, Path, read_documents

_KINDS = {kind.KIND: kind for kind in KINDS}
_TEXT: Json = {"type": "string"}
_TEXTS: Json = {"type": "object", "additionalProperties": _TEXT}
_OPEN: Json = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_METADATA: Json = {
    "type": "object",
    "properties": {
        **dict.fromkeys(("name", "generateName", "namespace", "uid", "resourceVersion", "selfLink"), _TEXT),
        **dict.fromkeys(("creationTimestamp", "deletionTimestamp"), _TEXT),
        **{name: {"type": "integer"} for name in ("generation", "deletionGracePeriodSeconds")},
        **dict.fromkeys(("labels", "annotations"), _TEXTS),
        **{name: {"type": "array", "items": _OPEN} for name in ("ownerReferences", "managedFields")},
        "finalizers": {"type": "array", "items": _TEXT},
    },
}
_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_WORD = "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"

Found = Iterator[tuple[Path, str]]


@dataclass(frozen=True)
class Problem:
    line: int
    field: str
    message: str


@dataclass
class Report:
    problems: list[Problem] = field(default_factory=list)
    checked: int = 0
    skipped: int = 0
    """The number of objects that were not checked, because they are not of Sublet's kinds."""
    ordered_jobs: list[tuple[Json, int]] = field(default_factory=list, repr=False, compare=False)


def check(content: bytes) -> Report:
    report = Report()
    try:
        for document in read_documents(content):
            value = document.value
            if isinstance(value, dict) and value.get("kind") == "List" and isinstance(value.get("items"), list):
                repeated = defaultdict(list)
                for path in document.repeated:
                    repeated[path[:2]].append(path[2:])
                for index, item in enumerate(value["items"]):
                    _add(report, document, item, ("items", index), repeated["items", index])
            else:
                _add(report, document, value, (), document.repeated)
    except BadYaml as error:
        report.problems.append(Problem(error.line, "", error.problem))
    report.problems += _cycle_problems(report.ordered_jobs)
    return report


def _add(report: Report, document: Document, value: Any, root: Path, repeated: list[Path]) -> None:
    if not isinstance(value, dict):
        found: list[tuple[Path, str]] = [((), "this is not a Kubernetes object")]
    elif missing := [name for name in ("apiVersion", "kind") if not isinstance(value.get(name), str)]:
        found = [((name,), "is required") for name in missing]
    elif value["kind"] not in _KINDS and not value["apiVersion"].startswith(names.GROUP):
        report.skipped += 1
        return
    else:
        report.checked += 1
        found = list(dict.fromkeys([*((path, "is set twice") for path in repeated), *_problems(value)]))
        if not found and value["kind"] == GpuTrainingJob.KIND and value["spec"].get("after"):
            report.ordered_jobs.append((value, document.line_of((*root, "spec", "after"))))
    shown = found[: MAX_PROBLEMS - len(report.problems)]
    problems = [Problem(document.line_of((*root, *path)), _dotted(path), message) for path, message in shown]
    report.problems += sorted(problems, key=lambda problem: problem.line)
    if len(report.problems) == MAX_PROBLEMS:
        raise BadYaml(report.problems[-1].line, f"checking stops here, after {MAX_PROBLEMS} problems")


def _problems(value: Json) -> Found:
    if value["kind"] not in _KINDS:
        yield ("kind",), f"{value['kind'][:80]!r} is not one of {', '.join(_KINDS)}"
        return
    if value["apiVersion"] != names.API_VERSION:
        yield ("apiVersion",), f"must be {names.API_VERSION}"
    checker = SchemaChecker()
    stored = checker.visit({"metadata": {}} | value, _schema(value["kind"]), ())
    if checker.problems:  # The CEL rules assume that every field has the right type.
        yield from checker.problems
        return
    if value["kind"] == GpuTrainingJob.KIND and (too_much := excess(stored["spec"])):
        yield ("spec", too_much[0]), too_much[1].partition(": ")[2]
        return
    metadata = stored.setdefault("metadata", {})
    if metadata.get("generateName"):
        metadata.setdefault("name", f"{metadata['generateName'][:58]}xxxxx")
    found = list(_metadata_problems(metadata))
    metadata.setdefault("name", "")
    for path, subject, rule in checker.rules:
        if not rules.holds(rule["rule"], subject):
            named = rule.get("fieldPath") or ("" if path else ".metadata.name")
            found.append(((*path, *named.split(".")[1:]), rule["message"].removeprefix("metadata.name ")))
    yield from found or (_operator_problems(stored) if value["kind"] == GpuTrainingJob.KIND else ())


@cache
def _schema(kind: str) -> Json:
    schema: Json = definition(_KINDS[kind])["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
    # The API server discards a new object's status, so any status is accepted.
    schema["properties"] |= {"metadata": _METADATA, "status": _OPEN}
    return schema


def _metadata_problems(metadata: Json) -> Found:
    if not (name := metadata.get("name")):
        yield ("metadata", "name"), "is required"
    elif len(name) > 253 or not re.fullmatch(_SUBDOMAIN, name):
        yield ("metadata", "name"), "must be lower-case letters and digits, with dashes or dots between them"
    if (namespace := metadata.get("namespace")) and not (re.fullmatch(_LABEL, namespace) and len(namespace) <= 63):
        yield ("metadata", "namespace"), "must be at most 63 lower-case letters, digits and dashes"
    for section in ("labels", "annotations"):
        for key, text in metadata.get(section, {}).items():
            if not re.fullmatch(f"({_SUBDOMAIN}/)?{_WORD}", key.lower() if section == "annotations" else key):
                yield ("metadata", section, key), "is not a name such as team or example.com/team"
            if section == "labels" and text and not re.fullmatch(_WORD, text):
                yield ("metadata", section, key), "must be at most 63 letters and digits, with -, _ or . between them"


def _operator_problems(stored: Json) -> Found:
    """Yields what the API server accepts in a job, but what would fail the job or its pods."""
    from sublet.jobs.builder.pods import Images, worker_pod
    from sublet.jobs.builder.template import InvalidJob
    from sublet.validation.pod_template import likely_mistakes, template_problems

    job = GpuTrainingJob.model_validate({"metadata": {"name": stored["metadata"]["name"]}, "spec": stored["spec"]})
    try:
        worker_pod(job, Images("sublet", "any"), attempt=1, worker=0, node=None, restricted=False)
    except InvalidJob as error:
        where, _, message = str(error).partition(": ")
        yield tuple(int(step) if step.isdecimal() else step for step in re.findall(r"[^.\[\]]+", where)), message
    else:
        yield from template_problems(stored["spec"].get("template", {})) or likely_mistakes(stored["spec"])


def _cycle_problems(jobs: list[tuple[Json, int]]) -> Iterator[Problem]:
    """`jobs` are the file's valid jobs that have `spec.after`, each with that field's line."""
    named = {(job["metadata"].get("namespace"), job["metadata"].get("name")): (job, line) for job, line in jobs}
    graph = {key: [(key[0], name) for name in job["spec"]["after"]] for key, (job, _) in named.items()}
    if members := find_cycle(graph):
        cycle = some([name for _, name in members], 8, " after ")
        yield Problem(named[members[0]][1], "spec.after", f"it is in a cycle: {cycle}")


def _dotted(path: Path) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{printable(step[:400], 320)}" for step in path)
    return "".join(steps).removeprefix(".")
