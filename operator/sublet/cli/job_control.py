"""`sublet suspend`, `resume`, `cancel`, `delete` and `wait`, which take jobs by name, by label or all."""

import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from sublet.cli.errors import BAD_INPUT, FAILED, fail, note
from sublet.cli.jobs import JobNames, Selector, exit_code_of, jobs_called
from sublet.cli.options import Context, Kubeconfig, Namespace, connect
from sublet.text import count, some

if TYPE_CHECKING:
    from sublet.client import Client, Job

All = Annotated[bool, typer.Option("--all", help="Every job in the namespace.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="With -l or --all in a terminal, do not ask first.")]


def suspend(
    names: JobNames = None,
    selector: Selector = "",
    every: All = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Stop a job's workers and free its GPUs, until it is resumed."""
    client = connect(namespace, context, kubeconfig)
    chosen = _Chosen(client, names, selector, every, with_ended=False, newest_first=True)
    chosen.apply(lambda job: job.suspend(), "suspended")


def resume(
    names: JobNames = None,
    selector: Selector = "",
    every: All = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Put a suspended job back in the queue."""
    chosen = _Chosen(connect(namespace, context, kubeconfig), names, selector, every, with_ended=False)
    chosen.apply(lambda job: job.resume(), "resumed")


def cancel(
    names: JobNames = None,
    selector: Selector = "",
    every: All = False,
    yes: Yes = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Stop a job for good. It keeps its record, logs and files."""
    client = connect(namespace, context, kubeconfig)
    chosen = _Chosen(client, names, selector, every, with_ended=False, newest_first=True)
    chosen.confirm("Cancel", yes)
    for job in chosen.jobs:
        if job.ended:
            note(f"job {job.name} has already ended; `sublet delete {job.name}` removes it")
    chosen.jobs = [job for job in chosen.jobs if not job.ended]
    chosen.apply(lambda job: job.cancel(), "cancelled")


def delete(
    names: JobNames = None,
    selector: Selector = "",
    every: All = False,
    yes: Yes = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Delete a job, with its code, logs and files. Its checkpoints and the volumes that it mounted stay."""
    chosen = _Chosen(client := connect(namespace, context, kubeconfig), names, selector, every, with_ended=True)
    chosen.confirm("Delete the record, logs and files of", yes)
    client.delete(reversed(chosen.jobs))
    chosen.apply(lambda job: None, "deleted")


def wait(
    names: JobNames = None,
    selector: Selector = "",
    every: All = False,
    timeout: Annotated[
        str | None, typer.Option(metavar="TIME", help="Give up after this long, such as 2h. 0s checks once.")
    ] = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Wait until jobs have ended. Exits with 0 if all succeeded, and otherwise with the first failure's exit code."""
    from sublet.client._submit.units import seconds_in

    if timeout and timeout.isdecimal():
        fail(f"--timeout: give a unit, as in {timeout}s or {timeout}m", BAD_INPUT)
    seconds = seconds_in(timeout, "--timeout") if timeout else None
    chosen = _Chosen(connect(namespace, context, kubeconfig), names, selector, every, with_ended=True)
    raise typer.Exit(FAILED if chosen.missed or not chosen.jobs else wait_for_all(chosen.jobs, seconds))


def wait_for_all(jobs: list["Job"], seconds: float | None = None) -> int:
    """Prints each job's outcome, and returns the exit code."""
    deadline, codes = time.monotonic() + (seconds or 0), []
    for job in jobs:
        status = job.wait(max(0, round(deadline - time.monotonic(), 1)) if seconds is not None else None)
        typer.echo(f"job/{job.name} {status.phase}" + f" ({status.reason})" * (status.phase == "Failed"))
        codes.append(exit_code_of(status))
    return next(filter(None, codes), 0)


class _Chosen:
    """The jobs that a command acts on. A name that is not found is reported, and the other jobs are still handled.

    Names keep their order. `newest_first` applies within a sweep, and to the jobs that -l or --all selects. The
    commands that stop jobs use it, so that no queued job starts in the place of one that has just been stopped.
    """

    def __init__(
        self,
        client: "Client",
        names: list[str] | None,
        selector: str,
        every: bool,
        *,
        with_ended: bool,
        newest_first: bool = False,
    ) -> None:
        from sublet.client import NotFound

        if [bool(names), bool(selector), every].count(True) != 1:
            fail("choose jobs in one way: by name, with -l KEY=VALUE, or with --all", BAD_INPUT)
        self.jobs: list[Job] = []
        self.missed, self._named = False, bool(names)
        step = -1 if newest_first else 1
        for name in names or ():
            try:
                self.jobs += jobs_called(client, name, with_ended=with_ended)[::step]
            except NotFound as error:
                note(str(error))
                self.missed = True
        self.jobs = list({job.name: job for job in self.jobs}.values())
        if not names:
            self.jobs = [job for job in client.jobs(selector=selector)[::step] if with_ended or not job.ended]
            if not self.jobs:
                note(f"no {'' if with_ended else 'unfinished '}job in {client.namespace} matches")

    def confirm(self, action: str, yes: bool) -> None:
        if self.jobs and not (yes or self._named) and sys.stdin and sys.stdin.isatty():
            listed = some([job.name for job in self.jobs], 10, ", ")
            typer.confirm(f"{action} {count(len(self.jobs), 'job')} ({listed})?", abort=True, err=True)

    def apply(self, action: Callable[["Job"], None], done: str) -> None:
        from sublet.client import CannotConnect, Forbidden, SubletError

        for job in self.jobs:
            try:
                action(job)
                typer.echo(f"job/{job.name} {done}")
            except (CannotConnect, Forbidden):
                raise
            except SubletError as error:
                note(str(error))
                self.missed = True
        if self.missed:
            raise typer.Exit(FAILED)
