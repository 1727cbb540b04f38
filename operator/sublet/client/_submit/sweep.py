"""Turns one job into a job for each combination of a sweep's parameters."""

import copy
import itertools
import json
import math
import posixpath
import re
from collections.abc import Mapping, Sequence

from sublet.api import names
from sublet.api.base import Json
from sublet.api.job import MAX_AFTER
from sublet.client.errors import BadInput

MAX_JOBS = MAX_AFTER
"""A sweep has no more jobs than `spec.after` can list, so that another job can wait for all of them."""
_MAX_NAME = 63 - len(f"-{MAX_JOBS - 1}")

Combination = Mapping[str, str]


def combinations(parameters: Mapping[str, Sequence[object]], name: str) -> tuple[Combination, ...]:
    if len(name) > _MAX_NAME:
        raise BadInput(f"name: a sweep's name can have at most {_MAX_NAME} characters")
    if not parameters:
        raise BadInput("sweep: needs a parameter, as in lr=0.1,0.01")
    for key, values in parameters.items():
        if not re.fullmatch(r"[A-Za-z_][-.\w]*", key):
            raise BadInput(f"sweep: {key!r} is not a parameter's name, as in lr=0.1,0.01")
        if isinstance(values, str) or not len(values):
            raise BadInput(f"sweep: {key} needs a list of values")
    if (size := math.prod(map(len, parameters.values()))) > MAX_JOBS:
        raise BadInput(f"sweep: it has {size:,} combinations, and may have at most {MAX_JOBS:,}")
    if empty := [key for key, values in parameters.items() if "" in map(str, values)]:
        raise BadInput(f"sweep: {empty[0]} has an empty value")
    return tuple(
        dict(zip(parameters, map(str, values), strict=True)) for values in itertools.product(*parameters.values())
    )


def expand(job: Json, every: Sequence[Combination]) -> list[Json]:
    """Returns a job for each combination, or just `job` if there are none.

    The names sort in the order of creation, which is the order in which the jobs start.
    """
    width = len(str(len(every) - 1))
    return [_member(job, f"{index:0{width}}", values) for index, values in enumerate(every)] or [job]


def _member(template: Json, index: str, values: Combination) -> Json:
    job = copy.deepcopy(template)
    metadata, spec, used = job["metadata"], job["spec"], set[str]()
    escaped = {key: value.replace("$", "$$") for key, value in values.items()}

    def fill(text: str) -> str:
        used.update(key for key in values if f"{{{key}}}" in text)
        return re.sub(r"\{([-.\w]+)\}", lambda found: escaped.get(found[1], found[0]), text)

    for field in spec.keys() & {"command", "args"}:
        spec[field] = list(map(fill, spec[field]))
    for variable in spec.get("env", ()):
        variable.update({"value": fill(variable["value"])} if "value" in variable else {})
    if added := [word for key, value in escaped.items() if key not in used for word in (f"--{key}", value)]:
        spec["args"] = [*spec.get("args", ()), *added]
    metadata.setdefault("labels", {})[names.SWEEP_LABEL] = metadata["name"]
    metadata.setdefault("annotations", {})[names.PARAMETERS_ANNOTATION] = json.dumps(values)
    metadata["name"] += f"-{index}"
    # In one folder, the jobs would overwrite each other's files and resume each other's checkpoints.
    for place in (spec.get("checkpoint", {}), spec.get("output", {})):
        if "subPath" in place:
            place["subPath"] = posixpath.normpath(f"{place['subPath']}/{metadata['name']}")
    return job
