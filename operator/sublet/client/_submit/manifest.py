"""Builds a GpuTrainingJob and its code ConfigMap from a user's options. This module sends nothing."""

import base64
import dataclasses
import hashlib
import json
import os
import posixpath
import re
import secrets
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack, cast, get_args

from pydantic import ValidationError

from sublet.api import GpuTrainingJob, names
from sublet.api.base import Json
from sublet.api.job import MAX_GPUS_PER_WORKER, MAX_WORKERS
from sublet.api.limits import excess
from sublet.api.workloads import WORKLOADS, Framework
from sublet.client._submit import code_archive, secret_env, sweep, units
from sublet.client._submit.pod_template import NAME, with_volumes
from sublet.client.errors import BadInput
from sublet.gpus import QUANTITY
from sublet.launcher.delivery import check_command

if TYPE_CHECKING:
    from sublet.client.job import Job

File = str | os.PathLike[str]

_MAX_CONFIG_MAP_BYTES = 1_000_000  # A ConfigMap holds at most 1 MiB.
_FIELDS = {
    **{name: name for name in ("framework", "workload", "image", "workers")},
    "min_workers": "minWorkers",
    "gpus": "gpusPerWorker",
    "priority": "priorityClassName",
    "retries": "backoffLimit",
}


class Options(TypedDict, total=False):
    framework: Framework | None
    """Required for several workers, unless a workload is given. The default is plain."""
    workload: str | None
    image: str | None
    """For a script, the framework's bundled image is the default."""
    command: Sequence[str] | None
    args: Sequence[object]
    entry: str | None
    """The script to run, if the source is a folder."""
    module: str | None
    """The module to run, as with `python -m`. The source is then the current folder by default."""
    requirements: File | None
    name: str | None
    workers: int
    min_workers: int | None
    gpus: int
    """The number of GPUs for each worker."""
    gpu_type: str | None
    cpu: str | float | None
    memory: str | None
    mem: str | int | None
    """The memory in Slurm's units."""
    time: str | int | timedelta | None
    """A limit on the running time, such as 2h, or in one of Slurm's forms."""
    env: Mapping[str, object]
    """Variables that are written in the job's spec."""
    secret_env: Mapping[str, object]
    """Variables that are stored in a Secret, which is deleted with the job."""
    secrets: Sequence[str]
    """NAME sets a variable for each key of a Secret, and NAME:PATH mounts it."""
    mounts: Sequence[str]
    """CLAIM:PATH, or CLAIM:PATH:ro."""
    checkpoint: str | None
    """CLAIM, or CLAIM:FOLDER to choose the folder."""
    keep: bool | str | None
    """CLAIM or CLAIM:FOLDER, in which to keep logs and files. The default is the claim sublet-output."""
    after: Sequence["str | Job"]
    """Jobs or sweeps that must succeed first."""
    labels: Mapping[str, object]
    priority: str | None
    retries: int
    spec: Mapping[str, object]
    """Any other fields of the job's spec, as in YAML."""


@dataclasses.dataclass(frozen=True)
class Request:
    job: Json
    code: Json | None
    shipment: code_archive.Shipment | None = dataclasses.field(default=None, repr=False)
    secret_env: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)
    """The secret variables. They are added to the job later, because the Secret's name depends on the namespace."""

    combinations: tuple[sweep.Combination, ...] = ()
    """For a sweep, each job's parameters. `job` is then what the jobs have in common."""
    gpu_type: str | None = None
    keep_by_default: bool = False
    """Whether the job keeps its output in the namespace's default claim, if it has no other."""
    may_reuse_name: bool = False
    code_folder: str | None = None
    """For a rerun of large code, the folder of the output claim that already has it."""

    @property
    def files(self) -> tuple[str, ...]:
        return self.shipment.files if self.shipment else ()

    def swept(self, parameters: Mapping[str, Sequence[object]], parallel: int | None) -> "Request":
        if parallel is not None and not (isinstance(parallel, int) and parallel >= 1):
            raise BadInput(f"parallel: must be a whole number from 1, and not {parallel!r}")
        name = self.job["metadata"]["name"]
        limit = {"concurrency": {"group": name, "max": parallel}} if parallel else {}
        job = self.job | {"spec": self.job["spec"] | limit}
        return dataclasses.replace(self, job=job, combinations=sweep.combinations(parameters, name))


def build(source: File | None = None, earlier: Json | None = None, /, **options: Unpack[Options]) -> Request:
    """For a rerun, the options change the `earlier` job's spec."""
    options = cast("Options", {name: value for name, value in options.items() if value is not None})
    if source is None and earlier is None and options.get("module") and not options.get("image"):
        source = "."
    _check(source, earlier or {}, options)
    hidden = secret_env.validated(options.get("secret_env", {}))
    if both := sorted(hidden.keys() & options.get("env", {}).keys()):
        raise BadInput(f"env: {both[0]} is also in secret_env")
    name = options.get("name") or _name_for(source, options)
    defaults = {
        "framework": None if options.get("workload") else "plain",
        "workers": 1,
        "gpusPerWorker": 1,
        "backoffLimit": 0,
    }
    spec = _changed(earlier or defaults, options)
    code, shipment = None, None
    if source is not None:
        shipment = _pack(source, spec, options)
        if len(shipment.archive) <= _MAX_CONFIG_MAP_BYTES:
            code = code_config_map(name, shipment.archive)
        elif options.get("keep") is False:
            raise BadInput("keep: code of more than 1 MB travels through the claim that keeps the job's output")
        where = (
            {"configMapName": code["metadata"]["name"]}
            if code
            else {"sha256": hashlib.sha256(shipment.archive).hexdigest()}
        )
        spec["code"] = _present(
            where | {"requirements": shipment.requirements or spec.get("code", {}).get("requirements")}
        )
    if spec["template"] and "template" in options.get("spec", {}):
        raise BadInput("spec: its template would replace the mounts and secrets; put them in it")
    spec = _present(spec) | dict(options.get("spec", {}))
    _check_sendable(spec)
    _check_launcher(spec)
    metadata = _present({"name": name, "labels": {key: str(value) for key, value in options.get("labels", {}).items()}})
    job = {"apiVersion": names.API_VERSION, "kind": GpuTrainingJob.KIND, "metadata": metadata, "spec": spec}
    return Request(
        *(job, code, shipment, hidden),
        gpu_type=options.get("gpu_type"),
        keep_by_default=options.get("keep", True) is True,
        may_reuse_name="name" in options and not re.search("-[0-9a-f]{5}$", name),
    )


def _changed(spec: Json, options: Options) -> Json:
    """Returns the spec with all that the options set, apart from the code."""
    given: Mapping[str, object] = options
    spec = spec | {field: given[option] for option, field in _FIELDS.items() if option in given}
    if module := options.get("module"):
        spec["command"] = ["python3", "-m", module]
    for field in ("command", "args"):
        if words := cast("Sequence[object] | None", given.get(field)):
            spec[field] = list(map(_literal, words))
        elif field == "args" and field in given:
            spec[field] = []
    if "after" in options:
        spec["after"] = [each if isinstance(each, str) else each.name for each in options["after"]]
    if (time := options.get("time")) is not None:
        spec["activeDeadlineSeconds"] = units.time_limit(time)
    for option, field in (("checkpoint", "checkpoint"), ("keep", "output")):
        if isinstance(place := given.get(option), str) and place:
            spec[field] = _folder_of_claim(option, place)
    added = [{"name": key, "value": _literal(value)} for key, value in options.get("env", {}).items()]
    return spec | {
        "env": [*spec.get("env", ()), *added],
        "resources": _resources(spec.get("resources", {}), options),
        "template": with_volumes(spec.get("template"), options.get("mounts", ()), options.get("secrets", ())),
    }


def _pack(source: File, spec: Json, options: Options) -> code_archive.Shipment:
    """Packs the code, and gives the spec a command if it has none."""
    listed, folder = options.get("requirements"), Path(os.path.expanduser(source))
    shipment = code_archive.pack(
        folder,
        entry=options.get("entry"),
        requirements=Path(os.path.expanduser(listed)) if listed else None,
        needs_entry=not (spec.get("command") or spec.get("workload")),
    )
    if shipment.entry and not (options.get("command") or options.get("module")):
        spec["command"] = list(map(_literal, code_archive.command_for(shipment.entry)))
    elif module := options.get("module"):
        code_archive.check_module(module, shipment)
    elif "code" in spec and not options.get("command"):
        scripts = [
            word.replace("$$", "$").removeprefix("./")
            for word in spec.get("command", ())[:2]
            if word.endswith((".py", ".sh"))
        ]
        if scripts and scripts[0] not in shipment.files:
            raise BadInput(f"code: {source} has no {scripts[0]}, which the job runs; name the script with --entry")
    if (needed := spec.get("code", {}).get("requirements")) and not listed and needed not in shipment.files:
        raise BadInput(f"code: {source} does not include the job's requirements file; name it again with -r")
    return shipment


def _check(source: File | None, earlier: Json, options: Options) -> None:
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        raise BadInput(f"{unknown[0]}: there is no such option; fields of the job's spec go in spec={{...}}")
    given: Mapping[str, object] = options
    for field in ("args", "command", "mounts", "secrets", "after"):
        if isinstance(given.get(field), str):
            raise BadInput(f"{field}: must be a list, and not one string")
    for field, least, most in (("workers", 1, MAX_WORKERS), ("gpus", 0, MAX_GPUS_PER_WORKER), ("retries", 0, 1000)):
        if not isinstance(value := given.get(field, least), int) or not least <= value <= most:
            raise BadInput(f"{field}: must be a whole number from {least} to {most}, and not {value!r}")
    for field, choices in (("framework", get_args(Framework)), ("workload", tuple(WORKLOADS))):
        if given.get(field) not in (None, *choices):
            raise BadInput(f"{field}: there is no {given[field]!r}; choose from {', '.join(choices)}")
    if (name := options.get("name")) and not (len(name) <= 63 and NAME.fullmatch(name)):
        raise BadInput(f"name: {name!r} must be at most 63 lower-case letters, digits, dashes and dots")
    if source == "":  # An unset shell variable gives an empty name, which would mean the current folder.
        raise BadInput("the name of the script or folder is empty")
    if (module := options.get("module")) is not None:
        if not all(part.isidentifier() for part in module.split(".")):
            raise BadInput(f"module: {module!r} is not a module's name such as pkg.train")
        if clash := next((field for field in ("entry", "command", "workload") if given.get(field)), None):
            raise BadInput(f"module: give either module or {clash}")
    if source is None and not (earlier or options.get("workload") or options.get("image")):
        raise BadInput("there is nothing to run: give a script, a folder, a workload or an image")
    for field in ("requirements", "entry"):
        if source is None and given.get(field):
            raise BadInput(f"{field}: needs a script or a folder to ship")
    has_framework = (
        earlier.get("workers", 1) > 1 or earlier.get("framework", "plain") != "plain" or earlier.get("workload")
    )
    if options.get("workers", 1) > 1 and not (has_framework or options.get("framework") or options.get("workload")):
        raise BadInput(f"framework: several workers need one, to find each other: {', '.join(get_args(Framework))}")


def _check_sendable(spec: Json) -> None:
    if too_much := excess(spec):
        raise BadInput(too_much[1])
    for field, value in spec.items():
        try:
            json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
        except (TypeError, ValueError):
            raise BadInput(f"spec.{field}: can hold only UTF-8 text, numbers, lists and mappings") from None


def _check_launcher(spec: Json) -> None:
    """Refuses a command such as `torchrun --standalone` now, because the operator would fail the job later."""
    try:
        job = GpuTrainingJob.model_validate({"spec": spec})
    except ValidationError:  # The API server will refuse the job, and name the field.
        return
    try:
        check_command(
            job.spec.command or [],
            job.spec.args or [],
            job.spec.env or [],
            framework=job.framework,
            workers=job.spec.workers,
            gpus_per_worker=job.spec.gpus_per_worker,
            processes=job.spec.processes,
        )
    except ValueError as error:
        raise BadInput(f"command: {error}") from None


def _name_for(source: File | None, options: Options) -> str:
    base = Path(os.path.abspath(source)).stem if source is not None else options.get("workload") or ""
    return generated_name(
        base or re.split("[:@]", (options.get("image") or "").partition("@")[0].rpartition("/")[2])[0]
    )


def generated_name(base: str) -> str:
    stem = re.sub("[^a-z0-9]+", "-", base.lower())[:40].strip("-") or "job"
    return f"{stem}-{secrets.token_hex(3)[:5]}"


def _literal(value: object) -> str:
    """Escapes dollar signs, because Kubernetes expands $(NAME) and turns $$ into $."""
    return str(value).replace("$", "$$")


def _present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def _folder_of_claim(field: str, text: str) -> Json:
    claim, colon, folder = text.partition(":")
    if not (len(claim) <= 253 and NAME.fullmatch(claim)) or (colon and not folder):
        raise BadInput(f"{field}: {text!r} is not CLAIM or CLAIM:FOLDER, such as runs or runs:resnet")
    if folder.startswith("/") or ".." in folder.split("/") or len(folder) > 255 or not folder.isprintable():
        raise BadInput(
            f"{field}: {folder!r} must be a folder inside the claim, such as runs:resnet, with no leading /, no .."
            " and at most 255 characters" + ". The job finds it at $SUBLET_CHECKPOINT_DIR" * (field == "checkpoint")
        )
    return _present({"claimName": claim, "subPath": posixpath.normpath(folder) if folder else None})


def _resources(earlier: Json, options: Options) -> Json:
    if "mem" in options and "memory" in options:
        raise BadInput("mem: give either mem or memory")
    memory = units.slurm_memory(mem) if (mem := options.get("mem")) is not None else options.get("memory")
    amounts = {"cpu": options.get("cpu"), "memory": memory}
    requests = {name: str(amount) for name, amount in amounts.items() if amount is not None}
    for name, amount in requests.items():
        if not QUANTITY.fullmatch(amount) or amount.startswith("-"):
            raise BadInput(f"{name}: {amount!r} is not a quantity such as {'4 or 500m' if name == 'cpu' else '16Gi'}")
        if name == "memory" and not amount.endswith(("Mi", "Gi", "Ti", "M", "G", "T")) and len(amount) < 7:
            raise BadInput(f"memory: {amount!r} would be a few bytes; give a unit, as in 16Gi")
    limits = {
        name: amount for name, amount in requests.items() if name == "memory" or name in earlier.get("limits", ())
    }
    sides = {"requests": requests, "limits": limits}
    return earlier | _present({side: earlier.get(side, {}) | amounts for side, amounts in sides.items()})


def code_config_map(job_name: str, archive: bytes) -> Json:
    metadata, data = (
        {"name": f"{job_name}-code-{secrets.token_hex(3)}"},
        {names.CODE_KEY: base64.b64encode(archive).decode()},
    )
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": True, "binaryData": data}
