"""`sublet run` and `sublet rerun`."""

import shlex
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer
from typer.core import TyperCommand

from sublet.cli import completion, output
from sublet.cli.errors import BAD_INPUT, fail, note
from sublet.cli.following import follow_job, follow_sweep
from sublet.cli.options import Context, Format, Kubeconfig, Namespace, connect, in_panel, name_of
from sublet.cli.variables import variables
from sublet.text import count, strip_controls

if TYPE_CHECKING:
    from sublet.client import Client
    from sublet.client._submit.code_archive import Shipment
    from sublet.client._submit.manifest import Options, Request

_WHAT, _SIZE, _DATA, _HOW = "What to run", "Size", "Data", "How"
_AFTER_DASHES = "sublet.after_dashes"
_LISTING_WIDTH = 100


class Framework(StrEnum):
    pytorch = "pytorch"
    tensorflow = "tensorflow"
    horovod = "horovod"
    plain = "plain"


class RunCommand(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Sets aside the words after `--` for the job, even if no script comes before them."""
        cut = args.index("--") if "--" in args else len(args)
        ctx.meta[_AFTER_DASHES] = args[cut + 1 :]
        try:
            return super().parse_args(ctx, args[:cut])
        except typer.TyperException as error:
            if error.message.startswith(("No such option", "Got unexpected extra")):
                error.message += ". Put the script's own arguments after --"
            raise


Image = Annotated[str | None, in_panel(_WHAT, "Instead of the framework's bundled one.")]
Entry = Annotated[str | None, in_panel(_WHAT, "A folder's script, if not train.py or main.py.", "FILE")]
Module = Annotated[str | None, in_panel(_WHAT, "A module to run, as with python -m.", "NAME", "--module", "-m")]
Requirements = Annotated[
    str | None, in_panel(_WHAT, "For pip to install in each worker.", "FILE", "--requirements", "-r")
]
FrameworkName = Annotated[Framework | None, in_panel(_WHAT, "Needed for several workers.")]
Workers = Annotated[int | None, in_panel(_SIZE, "Pods in the gang. A new job has 1.")]
MinWorkers = Annotated[int | None, in_panel(_SIZE, "Start with this many, and grow. It needs --checkpoint.")]
Gpus = Annotated[int | None, in_panel(_SIZE, "For each worker. A new job has 1, and 0 runs on CPUs.")]
GpuType = Annotated[str | None, in_panel(_SIZE, "One that `sublet top` shows, or a part such as a100.", "TYPE")]
Cpu = Annotated[str | None, in_panel(_SIZE, "For each worker, such as 4.", "CORES")]
Memory = Annotated[str | None, in_panel(_SIZE, "For each worker, such as 16Gi.", "SIZE")]
Mem = Annotated[str | None, in_panel(_SIZE, "The same in Slurm's units, such as 16G or 4000.", "SIZE")]
Time = Annotated[
    str | None, in_panel(_SIZE, "A limit on its running time: 2h, or as in Slurm, 90 or 1-12:00:00.", "TIME")
]
Mount = Annotated[list[str] | None, in_panel(_DATA, "A volume for data.", "CLAIM:PATH[:ro]")]
Secret = Annotated[list[str] | None, in_panel(_DATA, "A Secret, as variables or as files.", "NAME[:PATH]")]
Env = Annotated[
    list[str] | None,
    in_panel(_DATA, "A variable. With no value, your shell's travels in a Secret.", "NAME[=VALUE]", "--env", "-e"),
]
EnvFile = Annotated[list[str] | None, in_panel(_DATA, "A .env file. Its variables travel in a Secret.", "FILE")]
Checkpoint = Annotated[
    str | None, in_panel(_DATA, "A volume at $SUBLET_CHECKPOINT_DIR. The job can then be preempted.", "CLAIM[:FOLDER]")
]
Keep = Annotated[
    str | None, in_panel(_DATA, "Where to keep its logs and files, if not in sublet-output.", "CLAIM[:FOLDER]")
]
NoKeep = Annotated[bool, in_panel(_DATA, "Keep no logs and no files.", None, "--no-keep")]
Name = Annotated[str | None, in_panel(_HOW, "Instead of a generated one.")]
Label = Annotated[list[str] | None, in_panel(_HOW, "A label, to select it by with -l.", "KEY=VALUE")]
After = Annotated[
    list[str] | None,
    in_panel(_HOW, "Start once this job or sweep has succeeded.", "JOB", autocompletion=completion.jobs),
]
Priority = Annotated[str | None, in_panel(_HOW, "A PriorityClass.", "CLASS")]
Retries = Annotated[int | None, in_panel(_HOW, "Restarts after its own failures. A new job has 0.")]
Detach = Annotated[bool, in_panel(_HOW, "Print its name, and do not wait.", None, "--detach", "-d")]
JobFormat = Annotated[Format, in_panel(_HOW, "json or yaml prints the job, and no logs.", None, "--output", "-o")]

# The options that the client takes under the same name, and with the same value.
_AS_GIVEN = (
    *("workload", "image", "entry", "module", "requirements", "workers", "min_workers", "gpus", "gpu_type"),
    *("cpu", "memory", "mem", "time", "checkpoint", "name", "priority", "retries"),
)


def run(
    ctx: typer.Context,
    source: Annotated[str | None, typer.Argument(metavar="[SCRIPT|FOLDER] [-- ARGS]", show_default=False)] = None,
    framework: FrameworkName = None,
    workload: Annotated[
        str | None, in_panel(_WHAT, "A bundled workload.", "NAME", autocompletion=completion.workloads)
    ] = None,
    image: Image = None,
    entry: Entry = None,
    module: Module = None,
    requirements: Requirements = None,
    workers: Workers = None,
    min_workers: MinWorkers = None,
    gpus: Gpus = None,
    gpu_type: GpuType = None,
    cpu: Cpu = None,
    memory: Memory = None,
    mem: Mem = None,
    time: Time = None,
    mount: Mount = None,
    secret: Secret = None,
    env: Env = None,
    env_file: EnvFile = None,
    checkpoint: Checkpoint = None,
    keep: Keep = None,
    no_keep: NoKeep = False,
    name: Name = None,
    label: Label = None,
    after: After = None,
    priority: Priority = None,
    retries: Retries = None,
    detach: Detach = False,
    gpu_device_class: Annotated[str | None, in_panel(_SIZE, "Take GPUs from this DRA DeviceClass.", "NAME")] = None,
    gpu_resource: Annotated[str | None, in_panel(_SIZE, "Instead of nvidia.com/gpu.", "NAME")] = None,
    sweep: Annotated[
        list[str] | None,
        in_panel(_HOW, "A job for each value. It replaces {NAME}, or is added as --NAME VALUE.", "NAME=A,B"),
    ] = None,
    parallel: Annotated[int | None, in_panel(_HOW, "The most jobs of the sweep that run at once.")] = None,
    lend: Annotated[
        bool, in_panel(_HOW, "In a notebook: lend it this notebook's GPUs, and detach.", None, "--lend")
    ] = False,
    dry_run: Annotated[bool, in_panel(_HOW, "Print the manifests, and send nothing.", None, "--dry-run")] = False,
    form: JobFormat = Format.table,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Run a local script or folder as a job, stream its logs, keep its files, and exit with its exit code.

    sublet run train.py --framework pytorch --workers 2 --gpus 2 -- --epochs 3

    sublet run -m pkg.train --sweep lr=0.1,0.01 --parallel 1

    sublet run --image my/image --framework horovod -- python train.py
    """
    from sublet.client._submit.manifest import build

    options = _options(ctx, "command" if source is None and workload is None and module is None else "args")
    if gpu_resource or gpu_device_class:
        kinds = {"gpuResource": gpu_resource, "gpuDeviceClass": gpu_device_class}
        options["spec"] = {field: name for field, name in kinds.items() if name}
    if parallel is not None and not sweep:
        fail("--parallel: it limits a sweep, so it needs --sweep", BAD_INPUT)
    request = build(source, **options)
    if sweep:
        parameters = {
            key: [value.strip() for value in values.split(",")] for key, values in _pairs("sweep", sweep).items()
        }
        request = request.swept(parameters, parallel)
    if request.shipment:
        _list_files(request.shipment, "it would ship" if dry_run else "shipping")
    client = connect(namespace, context, kubeconfig)
    if dry_run:
        _print_manifests(request, client, namespace, form)
    else:
        _submit(ctx, client, request, form, lend=lend)


def rerun(
    ctx: typer.Context,
    job: Annotated[str, typer.Argument(metavar="JOB [-- ARGS]", autocompletion=completion.jobs, show_default=False)],
    code: Annotated[
        str | None, in_panel(_WHAT, "Ship this script or folder in place of the job's code.", "PATH")
    ] = None,
    resume: Annotated[bool, in_panel(_WHAT, "Go on from the job's checkpoints.", None, "--resume")] = False,
    framework: FrameworkName = None,
    image: Image = None,
    entry: Entry = None,
    module: Module = None,
    requirements: Requirements = None,
    workers: Workers = None,
    min_workers: MinWorkers = None,
    gpus: Gpus = None,
    gpu_type: GpuType = None,
    cpu: Cpu = None,
    memory: Memory = None,
    mem: Mem = None,
    time: Time = None,
    mount: Mount = None,
    secret: Secret = None,
    env: Env = None,
    env_file: EnvFile = None,
    checkpoint: Checkpoint = None,
    keep: Keep = None,
    no_keep: NoKeep = False,
    name: Name = None,
    label: Label = None,
    after: After = None,
    priority: Priority = None,
    retries: Retries = None,
    detach: Detach = False,
    form: JobFormat = Format.table,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Run a job again, as a new job with the same code and settings. Options and ARGS replace the job's own."""
    from sublet.client._submit.rerun import rerun_request

    earlier = (client := connect(namespace, context, kubeconfig)).job(name_of("job", job))
    request = rerun_request(client, earlier.manifest, code, resume, _options(ctx, "args"))
    if request.shipment:
        _list_files(request.shipment, "shipping")
    _submit(ctx, client, request, form, lend=False)


def _options(ctx: typer.Context, words_are: str) -> "Options":
    """Converts the options that `run` and `rerun` share to the client's."""
    given = ctx.params
    if given["keep"] and given["no_keep"]:
        fail("--keep: give either --keep or --no-keep", BAD_INPUT)
    env, secret_env = variables(given["env"] or [], given["env_file"] or [])
    options = {name: given.get(name) for name in _AS_GIVEN} | {
        words_are: ctx.meta[_AFTER_DASHES] or None,
        "framework": given["framework"] and Framework(given["framework"]).value,
        "env": env,
        "secret_env": secret_env,
        "secrets": given["secret"],
        "mounts": given["mount"],
        "keep": False if given["no_keep"] else given["keep"],
        "labels": _pairs("label", given["label"] or []),
        "after": [name_of("job", name) for each in given["after"] or () for name in each.split(",")] or None,
    }
    return cast("Options", options)


def _pairs(option: str, texts: list[str]) -> dict[str, str]:
    found = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not (key and equals) or key in found:
            fail(f"--{option}: {text!r} {'repeats a name' if key in found else 'is not NAME=VALUE'}", BAD_INPUT)
        found[key] = value
    return found


def _submit(ctx: typer.Context, client: "Client", request: "Request", form: Format, *, lend: bool) -> None:
    with output.progress_bar("uploading") as progress:
        jobs = client.create(request, lend=lend, progress=progress)
    name = request.job["metadata"]["name"]
    note(f"submitted the sweep {name}, of {count(len(jobs), 'job')}" if request.combinations else f"submitted {name}")
    flags = "".join(
        f" {flag} {shlex.quote(ctx.params[key])}"
        for flag, key in (("-n", "namespace"), ("--context", "context"))
        if ctx.params[key]
    )
    if lend:
        note("this notebook lends its GPUs, and restarts with its variables, once nothing is running in it")
    follows = not (ctx.params["detach"] or lend)
    if follows and request.combinations:
        follow_sweep(jobs, name, form, flags)
    elif follows:
        follow_job(jobs[0], form, flags)
    elif form == "table":
        if "output" in jobs[0].manifest["spec"]:
            note(f"logs and files are kept. See `sublet logs JOB{flags}` and `sublet ls job/JOB:{flags}`")
        typer.echo("\n".join(job.name for job in jobs))
    else:
        every = {"apiVersion": "v1", "kind": "List", "items": [job.manifest for job in jobs]}
        output.data(form, every if request.combinations else jobs[0].manifest)


def _list_files(shipment: "Shipment", verb: str) -> None:
    rest = f", without {shipment.left_out} ignored or hidden" if shipment.left_out else ""
    note(f"{verb} {count(len(shipment.files), 'file')}{rest}:")
    lines = [" "]
    for name in shipment.files:
        shown = shlex.quote(name) if name.isprintable() else ascii(name)
        if len(lines[-1]) + len(shown) > _LISTING_WIDTH and lines[-1].strip():
            lines.append(" ")
        lines[-1] += f" {strip_controls(shown)}"
    typer.echo("\n".join(lines), err=True)
    for warning in shipment.warnings:
        note(f"warning: {warning}")


def _print_manifests(request: "Request", client: "Client", namespace: str | None, form: Format) -> None:
    from sublet.client import CannotConnect
    from sublet.client._submit import secret_env, sweep
    from sublet.client._submit.pod_template import with_gpu_type

    target = namespace or "default"
    if request.secret_env:
        with suppress(CannotConnect):  # A dry run must work without a cluster.
            target = client.namespace
    job, secret = secret_env.attach(request.job, request.secret_env, target)
    placed = {"namespace": namespace} if namespace else {}
    if request.gpu_type:
        job["spec"]["template"] = with_gpu_type(job["spec"].get("template"), request.gpu_type, None)
    parts = request.code, *sweep.expand(job, request.combinations)
    documents = [each | {"metadata": each["metadata"] | placed} for each in parts if each]
    as_one = [{"apiVersion": "v1", "kind": "List", "items": documents}] if len(documents) > 1 else documents
    output.data(form, *(as_one if form == "json" else documents))
    if request.shipment and not request.code:
        note("the code is not printed, because it is more than 1 MB. Only `sublet run` can ship it")
    if secret:
        values = " ".join(f'--from-literal={key}="${key}"' for key in secret["data"])
        command = f"kubectl -n {target} create secret generic {secret['metadata']['name']} {values}"
        note(f"the job's Secret is not printed. If you apply this yourself, first run: {command}")
