"""Builds a GpuTrainingJob and its code ConfigMap from a user's options. This module sends nothing."""

import base64
import dataclasses
import json
import os
import posixpath
import re
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict, Unpack, cast, get_args

from pydantic import ValidationError

from sublet.api import GpuTrainingJob, names
from sublet.api.base import Json
from sublet.api.job import MAX_GPUS_PER_WORKER, MAX_WORKERS
from sublet.api.limits import excess
from sublet.api.workloads import WORKLOADS, Framework
from sublet.client._submit import code_archive, secret_env
from sublet.client.errors import BadInput
from sublet.gpus import QUANTITY
from sublet.launcher.delivery import check_command

File = str | os.PathLike[str]

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")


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
    requirements: File | None
    name: str | None
    workers: int
    gpus: int
    """The number of GPUs for each worker."""
    cpu: str | float | None
    memory: str | None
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

    @property
    def files(self) -> tuple[str, ...]:
        return self.shipment.files if self.shipment else ()


def build(source: File | None = None, **options: Unpack[Options]) -> Request:
    options = cast("Options", {name: value for name, value in options.items() if value is not None})
    _check(source, options)
    hidden = secret_env.validated(options.get("secret_env", {}))
    if both := sorted(hidden.keys() & options.get("env", {}).keys()):
        raise BadInput(f"env: {both[0]} is also in secret_env")
    workload, workers = options.get("workload"), options.get("workers", 1)
    name = options.get("name") or _name_for(source, workload, options.get("image"))
    spec: Json = {
        "framework": options.get("framework") or (None if workload else "plain"),
        "workload": workload,
        "image": options.get("image"),
        "command": list(options.get("command") or ()),
        "args": [_literal(each) for each in options.get("args", ())],
        "env": [{"name": key, "value": _literal(value)} for key, value in options.get("env", {}).items()],
        "workers": workers,
        "gpusPerWorker": options.get("gpus", 1),
        "resources": _resources(options),
        "template": _template(options.get("mounts", ()), options.get("secrets", ())),
        "checkpoint": _checkpoint(place) if (place := options.get("checkpoint")) else None,
        "priorityClassName": options.get("priority"),
        "backoffLimit": options.get("retries", 0),
    }
    code, shipment = None, None
    if source is not None:
        listed = options.get("requirements")
        shipment = code_archive.pack(
            Path(os.path.expanduser(source)),
            entry=options.get("entry"),
            requirements=Path(os.path.expanduser(listed)) if listed else None,
            needs_entry=not (spec["command"] or workload),
        )
        code = _config_map(f"{name}-code-{secrets.token_hex(3)}", shipment.archive)
        spec["code"] = _present({"configMapName": code["metadata"]["name"], "requirements": shipment.requirements})
        spec["command"] = spec["command"] or (code_archive.command_for(shipment.entry) if shipment.entry else [])
    spec["command"] = [_literal(word) for word in spec["command"]]
    if spec["template"] and "template" in options.get("spec", {}):
        raise BadInput("spec: its template would replace the mounts and secrets; put them in it")
    spec = _present(spec) | dict(options.get("spec", {}))
    _check_sendable(spec)
    _check_launcher(spec)
    job = {"apiVersion": names.API_VERSION, "kind": GpuTrainingJob.KIND, "metadata": {"name": name}, "spec": spec}
    return Request(job, code, shipment, hidden)


def _check(source: File | None, options: Options) -> None:
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        raise BadInput(f"{unknown[0]}: there is no such option; fields of the job's spec go in spec={{...}}")
    given: Mapping[str, object] = options
    for field in ("args", "command", "mounts", "secrets"):
        if isinstance(given.get(field), str):
            raise BadInput(f"{field}: must be a list, and not one string")
    for field, least, most in (("workers", 1, MAX_WORKERS), ("gpus", 0, MAX_GPUS_PER_WORKER), ("retries", 0, 1000)):
        if not isinstance(value := given.get(field, least), int) or not least <= value <= most:
            raise BadInput(f"{field}: must be a whole number from {least} to {most}, and not {value!r}")
    for field, choices in (("framework", get_args(Framework)), ("workload", tuple(WORKLOADS))):
        if given.get(field) not in (None, *choices):
            raise BadInput(f"{field}: there is no {given[field]!r}; choose from {', '.join(choices)}")
    if (name := options.get("name")) and not (len(name) <= 63 and _NAME.fullmatch(name)):
        raise BadInput(f"name: {name!r} must be at most 63 lower-case letters, digits, dashes and dots")
    if source == "":  # An unset shell variable gives an empty name, which would mean the current folder.
        raise BadInput("the name of the script or folder is empty")
    if source is None and not (options.get("workload") or options.get("image")):
        raise BadInput("there is nothing to run: give a script, a folder, a workload or an image")
    for field in ("requirements", "entry"):
        if source is None and given.get(field):
            raise BadInput(f"{field}: needs a script or a folder to ship")
    if options.get("workers", 1) > 1 and not (options.get("framework") or options.get("workload")):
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


def _name_for(source: File | None, workload: str | None, image: str | None) -> str:
    base = Path(os.path.abspath(source)).stem if source is not None else workload or ""
    base = base or re.split("[:@]", (image or "").partition("@")[0].rpartition("/")[2])[0]
    stem = re.sub("[^a-z0-9]+", "-", base.lower())[:40].strip("-") or "job"
    return f"{stem}-{secrets.token_hex(3)[:5]}"


def _literal(value: object) -> str:
    """Escapes dollar signs, because Kubernetes expands $(NAME) and turns $$ into $."""
    return str(value).replace("$", "$$")


def _present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, [], {})}


def _checkpoint(text: str) -> Json:
    claim, colon, folder = text.partition(":")
    if not (len(claim) <= 253 and _NAME.fullmatch(claim)) or (colon and not folder):
        raise BadInput(f"checkpoint: {text!r} is not CLAIM or CLAIM:FOLDER, such as runs or runs:resnet")
    if folder.startswith("/") or ".." in folder.split("/") or len(folder) > 255 or not folder.isprintable():
        raise BadInput(
            f"checkpoint: {folder!r} must be a folder inside the claim, such as runs:resnet, with no leading /, no .."
            " and at most 255 characters. The job finds it at $SUBLET_CHECKPOINT_DIR"
        )
    return _present({"claimName": claim, "subPath": posixpath.normpath(folder) if folder else None})


def _resources(options: Options) -> Json:
    amounts = {"cpu": options.get("cpu"), "memory": options.get("memory")}
    requests = {name: str(amount) for name, amount in amounts.items() if amount is not None}
    for name, amount in requests.items():
        if not QUANTITY.fullmatch(amount) or amount.startswith("-"):
            raise BadInput(f"{name}: {amount!r} is not a quantity such as {'4 or 500m' if name == 'cpu' else '16Gi'}")
        if name == "memory" and not amount.endswith(("Mi", "Gi", "Ti", "M", "G", "T")) and len(amount) < 7:
            raise BadInput(f"memory: {amount!r} would be a few bytes; give a unit, as in 16Gi")
    return _present({"requests": requests, "limits": _present({"memory": requests.get("memory")})})


def _template(mounts: Sequence[str], secret_names: Sequence[str]) -> Json | None:
    volumes: dict[str, Json] = {}
    trainer: Json = {"name": names.TRAINER_CONTAINER, "volumeMounts": [], "envFrom": []}

    def mount(field: str, source: Json, path: str, read_only: bool) -> None:
        path = posixpath.normpath(path)
        if any(each["mountPath"] == path for each in trainer["volumeMounts"]):
            raise BadInput(f"{field}: two volumes cannot both be at {path}")
        volume = volumes.setdefault(repr(source), {"name": f"volume-{len(volumes)}"} | source)
        trainer["volumeMounts"].append(
            _present({"name": volume["name"], "mountPath": path, "readOnly": read_only or None})
        )

    for text in mounts:
        if not (found := re.fullmatch(rf"(?P<claim>{_NAME.pattern}):(?P<path>/[^:]+)(:(?P<mode>ro|rw))?", text)):
            raise BadInput(f"mount: {text!r} is not CLAIM:PATH with an absolute path, such as datasets:/data")
        mount("mount", {"persistentVolumeClaim": {"claimName": found["claim"]}}, found["path"], found["mode"] == "ro")
    for text in secret_names:
        if not (found := re.fullmatch(rf"(?P<secret>{_NAME.pattern})(:(?P<path>/[^:]+))?", text)):
            # The message does not quote the text, because the user may have passed the secret value itself.
            raise BadInput("secret: must be the name of a Secret, or NAME:PATH with an absolute path")
        if found["path"]:
            mount("secret", {"secret": {"secretName": found["secret"]}}, found["path"], True)
        else:
            trainer["envFrom"].append({"secretRef": {"name": found["secret"]}})
    if not (mounts or secret_names):
        return None
    return {"spec": _present({"containers": [_present(trainer)], "volumes": list(volumes.values())})}


def _config_map(name: str, archive: bytes) -> Json:
    data = {names.CODE_KEY: base64.b64encode(archive).decode()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "immutable": True, "binaryData": data}
