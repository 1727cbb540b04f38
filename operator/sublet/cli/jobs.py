"""`sublet jobs`, `logs`, `suspend`, `resume`, `cancel` and `workloads`."""

import itertools
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from sublet import clock
from sublet.cli import completion, output
from sublet.cli.errors import FAILED, note
from sublet.cli.options import (
    AllNamespaces,
    Context,
    Format,
    Kubeconfig,
    ListFormat,
    ListOutput,
    Namespace,
    Output,
    connect,
    name_of,
)

if TYPE_CHECKING:
    from sublet.api.job import JobStatus
    from sublet.client import Client, Job, LogLine

JobName = Annotated[str, typer.Argument(metavar="JOB", autocompletion=completion.jobs, show_default=False)]
JobNames = Annotated[list[str], typer.Argument(metavar="JOB", autocompletion=completion.jobs, show_default=False)]

_RANK_COLOURS = ("cyan", "green", "magenta", "yellow", "blue")


def jobs(
    names: Annotated[list[str] | None, typer.Argument(metavar="JOB", autocompletion=completion.jobs)] = None,
    selector: Annotated[str, typer.Option("--selector", "-l", help="Only those with these labels.")] = "",
    form: ListOutput = ListFormat.table,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """List training jobs."""
    from sublet.views.explain import format_checkpoint, format_position, format_start

    client = connect(namespace, context, kubeconfig)
    named = [client.job(name_of("job", name)) for name in names or ()]
    found = named or client.jobs(all_namespaces=all_namespaces, selector=selector)
    if form in ("json", "yaml"):
        items = [job.manifest | {"metadata": job.manifest["metadata"] | {"managedFields": None}} for job in found]
        for item in items:
            del item["metadata"]["managedFields"]
        output.data(form, items[0] if len(named) == 1 else {"apiVersion": "v1", "kind": "List", "items": items})
    elif not found:
        place = "any namespace" if all_namespaces else client.namespace
        note(f"no jobs in {place}; try `sublet run --workload gpu-check`")
    elif form == "name":
        typer.echo("\n".join(f"job/{job.name}" for job in found))
    else:
        shown = slice(0 if all_namespaces else 1, None if form == "wide" else -2)
        headings = (
            *("NAMESPACE", "NAME", "PHASE", "WORKERS", "GPUS", "RESTARTS", "POSITION", "STARTS", "REASON", "AGE"),
            *("CHECKPOINT", "MESSAGE"),
        )
        rows = []
        for job in found:
            spec, status = job.manifest["spec"], job.manifest.get("status", {})
            created = datetime.fromisoformat(job.manifest["metadata"]["creationTimestamp"])
            start = datetime.fromisoformat(status["estimatedStart"]) if "estimatedStart" in status else None
            workers = status.get("workers", spec["workers"])
            row: tuple[object, ...] = (
                *(job.namespace, job.name, output.State(status.get("phase", "Queued"))),
                workers if workers == spec["workers"] else f"{workers}/{spec['workers']}",
                *(workers * spec["gpusPerWorker"], status.get("restarts", 0)),
                *(
                    format_position(status.get("position")),
                    format_start(start, clock.now()),
                    status.get("reason"),
                    output.age(created),
                ),
                *(format_checkpoint(status.get("checkpoint")), status.get("message")),
            )
            rows.append(list(row)[shown])
        output.table(headings[shown], rows)


def logs(
    name: JobName,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on, through restarts, until it ends.")] = False,
    worker: Annotated[int | None, typer.Option(min=0, help="Only this worker's.")] = None,
    tail: Annotated[int | None, typer.Option(min=-1, help="Only the last lines; with -f, of each worker.")] = None,
    timestamps: Annotated[bool, typer.Option("--timestamps", help="Put the time on each line.")] = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print a job's output, with all ranks merged and labelled."""
    job = connect(namespace, context, kubeconfig).job(name_of("job", name))
    lines = job.logs(follow=follow, worker=worker, tail=None if tail == -1 else tail, on_change=status_printer(job))
    if not print_lines(lines, timestamps=timestamps) and tail != 0:
        status = job.status()
        note(f"job {job.name} has no output. It is {status.phase or 'Queued'}: {status.message}".rstrip(": "))


def print_lines(lines: Iterable["LogLine"], *, timestamps: bool = False) -> bool:
    """Prints log lines with their labels. Returns False if there were none."""
    attempt, printed = 1, False
    for line in lines:
        if line.attempt > attempt:
            attempt = line.attempt
            typer.echo(f"--- attempt {attempt} ---")
        label = output.painted(f"[{line.label}]", None if line.rank is None else _RANK_COLOURS[line.rank % 5])
        time = f"{line.time.isoformat(timespec='milliseconds')} " if timestamps else ""
        typer.echo(f"{time}{label} {line.text}")
        printed = True
    return printed


def status_printer(job: "Job") -> Callable[["JobStatus"], None]:
    """Returns a callback that prints each change in a job's status once."""
    from sublet.views.explain import format_checkpoint

    last: list[str] = []

    def print_status(status: "JobStatus") -> None:
        messages = (
            [f"{job.name} is {status.phase}: {status.message}"] if status.phase and not status.completion_time else []
        )
        if status.checkpoint:
            messages.append(f"its checkpoints are in {format_checkpoint(status.checkpoint.dump())}")
        messages += [
            f"warning: {c.message}" for c in status.conditions if (c.type, c.status) == ("GpusUsable", "False")
        ]
        for message in itertools.filterfalse(last.__contains__, messages):
            note(message)
        last[:] = messages

    return print_status


def suspend(
    names: JobNames, namespace: Namespace = None, context: Context = None, kubeconfig: Kubeconfig = None
) -> None:
    """Stop a job's workers and free its GPUs, until it is resumed."""
    _each(connect(namespace, context, kubeconfig), names, lambda job: job.suspend(), "suspended")


def resume(
    names: JobNames, namespace: Namespace = None, context: Context = None, kubeconfig: Kubeconfig = None
) -> None:
    """Put a suspended job back in the queue."""
    _each(connect(namespace, context, kubeconfig), names, lambda job: job.resume(), "resumed")


def cancel(
    names: JobNames, namespace: Namespace = None, context: Context = None, kubeconfig: Kubeconfig = None
) -> None:
    """Delete a job, with its pods and their logs. Its volumes stay."""
    _each(connect(namespace, context, kubeconfig), names, lambda job: job.cancel(), "cancelled")


def _each(client: "Client", names: list[str], action: Callable[["Job"], None], done: str) -> None:
    """Applies `action` to each named job.

    A name that is not found is reported, and the other jobs are still handled.
    """
    from sublet.client import NotFound

    missed = False
    for name in names:
        try:
            action(job := client.job(name_of("job", name)))
            typer.echo(f"job/{job.name} {done}")
        except NotFound as error:
            note(str(error))
            missed = True
    if missed:
        raise typer.Exit(FAILED)


def workloads(form: Output = Format.table) -> None:
    """List the bundled workloads, for `run --workload`."""
    from sublet.api.workloads import WORKLOADS

    rows = [(name, each.framework, each.image, each.summary) for name, each in WORKLOADS.items()]
    if form == "table":
        output.table(("NAME", "FRAMEWORK", "IMAGE", "WHAT IT DOES"), rows)
    else:
        output.data(
            form, {"items": [dict(zip(("name", "framework", "image", "summary"), r, strict=True)) for r in rows]}
        )
