"""`sublet run`."""

import json
import os
import shlex
from contextlib import suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any, cast

import typer
from typer.core import TyperCommand

from sublet.cli import completion, output
from sublet.cli.errors import BAD_INPUT, FAILED, INTERRUPTED, fail, note
from sublet.cli.jobs import print_lines, status_printer
from sublet.cli.options import Context, Format, Kubeconfig, Namespace, connect, in_panel
from sublet.text import count, strip_controls

if TYPE_CHECKING:
    from sublet.client import Client, Job
    from sublet.client._submit.code_archive import Shipment
    from sublet.client._submit.manifest import Request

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


def run(
    ctx: typer.Context,
    source: Annotated[str | None, typer.Argument(metavar="[SCRIPT|FOLDER] [-- ARGS]", show_default=False)] = None,
    framework: Annotated[Framework | None, in_panel(_WHAT, "Needed for several workers.")] = None,
    workload: Annotated[
        str | None, in_panel(_WHAT, "A bundled workload.", "NAME", autocompletion=completion.workloads)
    ] = None,
    image: Annotated[str | None, in_panel(_WHAT, "Instead of the framework's bundled one.")] = None,
    entry: Annotated[str | None, in_panel(_WHAT, "A folder's script, if not train.py or main.py.", "FILE")] = None,
    requirements: Annotated[
        str | None, in_panel(_WHAT, "For pip to install in each worker.", "FILE", "--requirements", "-r")
    ] = None,
    workers: Annotated[int, in_panel(_SIZE, "Pods in the gang.")] = 1,
    gpus: Annotated[int, in_panel(_SIZE, "For each worker. 0 runs on CPUs.")] = 1,
    gpu_resource: Annotated[str | None, in_panel(_SIZE, "Instead of nvidia.com/gpu.", "NAME")] = None,
    cpu: Annotated[str | None, in_panel(_SIZE, "For each worker, such as 4.", "CORES")] = None,
    memory: Annotated[str | None, in_panel(_SIZE, "For each worker, such as 16Gi.", "SIZE")] = None,
    mount: Annotated[list[str] | None, in_panel(_DATA, "A volume for data or outputs.", "CLAIM:PATH[:ro]")] = None,
    secret: Annotated[list[str] | None, in_panel(_DATA, "A Secret, as variables or as files.", "NAME[:PATH]")] = None,
    env: Annotated[
        list[str] | None,
        in_panel(_DATA, "A variable. With no value, your shell's travels in a Secret.", "NAME[=VALUE]", "--env", "-e"),
    ] = None,
    checkpoint: Annotated[
        str | None,
        in_panel(_DATA, "A volume at $SUBLET_CHECKPOINT_DIR. The job can then be preempted.", "CLAIM[:FOLDER]"),
    ] = None,
    name: Annotated[str | None, in_panel(_HOW, "Instead of a generated one.")] = None,
    priority: Annotated[str | None, in_panel(_HOW, "A PriorityClass.", "CLASS")] = None,
    retries: Annotated[int, in_panel(_HOW, "Restarts after its own failures.")] = 0,
    detach: Annotated[bool, in_panel(_HOW, "Print its name, and do not wait.", None, "--detach", "-d")] = False,
    lend: Annotated[
        bool, in_panel(_HOW, "In a notebook: lend it this notebook's GPUs, and detach.", None, "--lend")
    ] = False,
    dry_run: Annotated[bool, in_panel(_HOW, "Print the manifests, and send nothing.", None, "--dry-run")] = False,
    form: Annotated[
        Format, in_panel(_HOW, "json or yaml prints the job, and no logs.", None, "--output", "-o")
    ] = Format.table,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Run a local script or folder as a job, stream its logs, and exit with its exit code.

    sublet run train.py --framework pytorch --workers 2 --gpus 2 -- --epochs 3

    sublet run --workload pytorch-images

    sublet run --image my/image --framework horovod -- python train.py
    """
    from sublet.client._submit.manifest import build

    rest: list[str] = ctx.meta[_AFTER_DASHES]
    is_command = source is None and workload is None
    variables = dict(map(_variable, env or ()))
    request = build(
        source,
        framework=cast("Any", framework and framework.value),
        workload=workload,
        image=image,
        command=rest if is_command else None,
        args=[] if is_command else rest,
        entry=entry,
        requirements=requirements,
        name=name,
        workers=workers,
        gpus=gpus,
        cpu=cpu,
        memory=memory,
        env={key: value for key, value in variables.items() if value is not None},
        secret_env={key: os.environ[key] for key, value in variables.items() if value is None},
        secrets=secret or (),
        mounts=mount or (),
        checkpoint=checkpoint,
        priority=priority,
        retries=retries,
        spec={"gpuResource": gpu_resource} if gpu_resource else {},
    )
    if request.shipment:
        _list_files(request.shipment, "it would ship" if dry_run else "shipping")
    client = connect(namespace, context, kubeconfig)
    if dry_run:
        _print_manifests(request, client, namespace, form)
        return
    job = client.create(request, lend=lend)
    note(f"submitted {job.name}")
    if lend:
        note("this notebook lends its GPUs, and restarts with its variables, once nothing is running in it")
    if not (detach or lend):
        _follow_to_the_end(
            job, form, f" -n {job.namespace}" * bool(namespace) + f" --context {context}" * bool(context)
        )
    elif form == "table":
        typer.echo(job.name)
    else:
        output.data(form, job.manifest)


def _follow_to_the_end(job: "Job", form: Format, flags: str) -> None:
    from sublet.api.job import BEFORE_OUTPUT
    from sublet.client import JobFailed

    print_status = status_printer(job)
    try:
        if form == "table":
            print_lines(job.logs(follow=True, on_change=print_status))
        status = job.wait(on_change=print_status)
    except KeyboardInterrupt:
        note(f"{job.name} goes on. Follow it with `sublet logs -f {job.name}{flags}`, or `sublet cancel` it")
        raise typer.Exit(INTERRUPTED) from None
    if form != "table":
        output.data(form, job.manifest)
    try:
        result = job.result()
    except JobFailed as failure:
        headline = str(failure).partition(BEFORE_OUTPUT)[0] if form == "table" else str(failure)
        fail(headline, failure.exit_code if failure.exit_code and 0 < failure.exit_code < 256 else FAILED)
    note(f"{job.name} succeeded: {status.message}")
    if result is not None and form == "table":
        typer.echo(json.dumps(result))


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
    from sublet.client._submit import secret_env

    target = namespace or "default"
    if request.secret_env:
        with suppress(CannotConnect):  # A dry run must work without a cluster.
            target = client.namespace
    job, secret = secret_env.attach(request.job, request.secret_env, target)
    placed = {"namespace": namespace} if namespace else {}
    documents = [each | {"metadata": each["metadata"] | placed} for each in (request.code, job) if each]
    as_one = [{"apiVersion": "v1", "kind": "List", "items": documents}] if request.code else documents
    output.data(form, *(as_one if form == "json" else documents))
    if secret:
        values = " ".join(f'--from-literal={key}="${key}"' for key in secret["data"])
        command = f"kubectl -n {target} create secret generic {secret['metadata']['name']} {values}"
        note(f"the job's Secret is not printed. If you apply this yourself, first run: {command}")


def _variable(text: str) -> tuple[str, str | None]:
    """Parses one `--env` option. The value is None if it is to be taken from the shell."""
    name, equals, value = text.partition("=")
    if not name or not (equals or name in os.environ):
        fail("--env: must be NAME=VALUE, or the name of a variable that is set here", BAD_INPUT)
    return name, value if equals else None
