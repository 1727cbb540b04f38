"""Follows submitted jobs to their end, and says what they have kept."""

import json
import shlex
from typing import TYPE_CHECKING

import typer

from sublet.cli import output
from sublet.cli.errors import INTERRUPTED, fail, note
from sublet.cli.job_control import wait_for_all
from sublet.cli.jobs import exit_code_of, print_results
from sublet.cli.logs import print_lines, status_printer
from sublet.cli.options import Format
from sublet.text import count, size, some

if TYPE_CHECKING:
    from sublet.client import Job


def follow_job(job: "Job", form: Format, flags: str) -> None:
    from sublet.api.job import BEFORE_OUTPUT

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
    if not (code := exit_code_of(status)):
        note(f"{job.name} succeeded: {status.message}")
        if status.result is not None and form == "table":
            typer.echo(json.dumps(status.result))
    if status.attempt and "output" in job.manifest["spec"]:
        _say_what_is_kept(job, flags)
    if code:
        cause = status.message.partition(BEFORE_OUTPUT)[0] if form == "table" else status.message
        fail(f"job {job.name} failed: {cause}", code)


def follow_sweep(jobs: list["Job"], name: str, form: Format, flags: str) -> None:
    from sublet.api.names import SWEEP_LABEL

    try:
        if form == "table":
            wait_for_all(jobs)
        codes = [exit_code_of(job.wait()) for job in jobs]
    except KeyboardInterrupt:
        note(f"the sweep goes on. See it with `sublet results -l {SWEEP_LABEL}={name}{flags}`, or `sublet cancel` it")
        raise typer.Exit(INTERRUPTED) from None
    print_results(jobs, form)
    if "output" in jobs[0].manifest["spec"]:
        note(f"each job's logs and files are kept. Use `sublet logs JOB{flags}` and `sublet cp job/JOB: .{flags}`")
    raise typer.Exit(next(filter(None, codes), 0))


def _say_what_is_kept(job: "Job", flags: str) -> None:
    from sublet.client import SubletError

    logs = f"`sublet logs {job.name}{flags}` prints its logs"
    try:
        files = [each for each in job.ls(recursive=True) if not each.is_folder]
    except SubletError as error:
        note(f"its files cannot be listed ({error}). `sublet ls job/{job.name}:{flags}` tries again")
        return
    if files:
        listed = some([f"{each.name} ({size(each.size)})" for each in files], 8, ", ")
        fetch = shlex.quote(f"job/{job.name}:{files[0].name if len(files) == 1 else ''}")
        note(f"kept {count(len(files), 'file')}: {listed}")
        note(f"fetch with `sublet cp {fetch} .{flags}`; {logs}")
    else:
        note(f"kept its logs, and it wrote no file in its working directory; {logs}")
