"""`sublet logs`, and how every command that follows a job prints it."""

import itertools
import shutil
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated

import typer

from sublet.cli import output
from sublet.cli.errors import fail, note
from sublet.cli.jobs import JobName, exit_code_of
from sublet.cli.options import Context, Kubeconfig, Namespace, connect, name_of

if TYPE_CHECKING:
    from sublet.api.job import JobStatus
    from sublet.client import Job, LogLine

_RANK_COLOURS = ("cyan", "green", "magenta", "yellow", "blue")
_CLEAR_LINE = "\r\x1b[K"


def logs(
    name: JobName,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on, through restarts, until it ends, and exit with its outcome.")
    ] = False,
    worker: Annotated[int | None, typer.Option(min=0, help="Only this worker's.")] = None,
    attempt: Annotated[int | None, typer.Option(help="Only this gang's. The first is 1.")] = None,
    tail: Annotated[int | None, typer.Option(min=-1, help="Only the last lines; with -f, of each worker.")] = None,
    timestamps: Annotated[bool, typer.Option("--timestamps", help="Put the time on each line.")] = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print a job's output, with all ranks merged and labelled."""
    from sublet.api.job import BEFORE_OUTPUT

    job = connect(namespace, context, kubeconfig).job(name_of("job", name))
    tail = None if tail == -1 else tail
    lines = job.logs(follow=follow, worker=worker, tail=tail, attempt=attempt, on_change=status_printer(job))
    printed, status = print_lines(lines, timestamps=timestamps), job.status()
    if not printed and tail != 0:
        note(f"job {job.name} has no output. It is {status.phase or 'Queued'}: {status.message}".rstrip(": "))
    if follow and (code := exit_code_of(status)):
        fail(f"job {job.name} failed: {status.message.partition(BEFORE_OUTPUT)[0]}", code)


def print_lines(lines: Iterable["LogLine"], *, timestamps: bool = False) -> bool:
    """Prints log lines with their labels. Returns False if there were none.

    In a terminal, the latest unfinished progress bar stays below the other lines, and is redrawn in place.
    """
    attempt, printed = 1, False
    bar: LogLine | None = None
    for line in lines:
        if bar:
            typer.echo(_CLEAR_LINE, nl=False)
            if line.replaces and (line.worker, line.rank) == (bar.worker, bar.rank):
                bar = None
        if line.attempt > attempt:
            attempt, bar = line.attempt, None
            typer.echo(f"--- attempt {attempt} ---")
        if line.passing and sys.stdout.isatty():
            bar = line if line.text.strip() else None  # A bar erases itself with spaces.
        else:
            typer.echo(_labelled(line, timestamps))
        if bar:
            typer.echo(_labelled(bar, timestamps, shutil.get_terminal_size().columns), nl=False)
        printed = True
    if bar:
        typer.echo()
    return printed


def _labelled(line: "LogLine", timestamps: bool, width: int | None = None) -> str:
    label = output.painted(f"[{line.label}]", None if line.rank is None else _RANK_COLOURS[line.rank % 5])
    time = f"{line.time.isoformat(timespec='milliseconds')} " if timestamps else ""
    room = None if width is None else width - len(f"{time}[{line.label}]  ")
    return f"{time}{label} {line.text[:room]}"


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
