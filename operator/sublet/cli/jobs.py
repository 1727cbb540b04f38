"""`sublet jobs`, `results` and `workloads`."""

import json
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from sublet import clock
from sublet.cli import completion, output
from sublet.cli.errors import BAD_INPUT, FAILED, fail, note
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
from sublet.text import printable, some

if TYPE_CHECKING:
    from sublet.api.job import JobStatus
    from sublet.client import Client, Job

JobName = Annotated[str, typer.Argument(metavar="JOB", autocompletion=completion.jobs, show_default=False)]
JobNames = Annotated[
    list[str] | None, typer.Argument(metavar="[JOB|SWEEP]...", autocompletion=completion.jobs, show_default=False)
]
Selector = Annotated[str, typer.Option("--selector", "-l", metavar="KEY=VALUE", help="The jobs with these labels.")]
_NARROW_CELL = 40


def jobs(
    names: JobNames = None,
    selector: Selector = "",
    form: ListOutput = ListFormat.table,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """List training jobs, oldest first."""
    client = connect(namespace, context, kubeconfig)
    named = [job for name in names or () for job in jobs_called(client, name)]
    found = named or client.jobs(all_namespaces=all_namespaces, selector=selector)
    if form in ("json", "yaml"):
        items = [job.manifest for job in found]
        for item in items:
            item["metadata"].pop("managedFields", None)
        output.data(form, items[0] if len(named) == 1 else {"apiVersion": "v1", "kind": "List", "items": items})
    elif not found and selector:
        note("no job has those labels")
    elif not found:
        place = "any namespace" if all_namespaces else client.namespace
        note(f"no jobs in {place}; try `sublet run --workload gpu-check`")
    elif form == "name":
        typer.echo("\n".join(f"job/{job.name}" for job in found))
    else:
        rows = [_row(job, wide=form == "wide") for job in found]
        shown = [key for key in rows[0] if key != "NAMESPACE" or all_namespaces]
        output.table(shown, ([row[key] for key in shown] for row in rows))


def _row(job: "Job", *, wide: bool) -> dict[str, object]:
    from sublet.views.explain import format_checkpoint, format_position, format_start
    from sublet.views.summaries import summarize_job

    spec, status, summary = job.manifest["spec"], job.manifest.get("status", {}), summarize_job(job.manifest)
    start = datetime.fromisoformat(summary.estimated_start) if summary.estimated_start else None
    workers, width = status.get("workers", spec["workers"]), 4000 if wide else _NARROW_CELL
    return {
        "NAMESPACE": job.namespace,
        "NAME": job.name,
        "PHASE": output.State(summary.phase),
        "WORKERS": workers if workers == spec["workers"] else f"{workers}/{spec['workers']}",
        "GPUS": workers * spec["gpusPerWorker"],
        "RESTARTS": status.get("restarts", 0),
        "POSITION": format_position(summary.position),
        "STARTS": format_start(start, clock.now()),
        "REASON": summary.reason,
        "AGE": output.age(datetime.fromisoformat(summary.created)),
        "DURATION": summary.duration(clock.now()),
        "RESULT": printable(summary.result, width),
        "ARGS": printable(summary.args, width),
        **(
            {"CHECKPOINT": format_checkpoint(status.get("checkpoint")), "MESSAGE": status.get("message")}
            if wide
            else {}
        ),
    }


def results(
    names: JobNames = None,
    selector: Selector = "",
    sort: Annotated[
        str | None, typer.Option(metavar="KEY", help="A result or parameter to sort by, lowest first.")
    ] = None,
    form: Output = Format.table,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Compare jobs: a column for each parameter of their sweep, and for each key of their results."""
    client = connect(namespace, context, kubeconfig)
    if found := [job for name in names or () for job in jobs_called(client, name)] or client.jobs(selector=selector):
        print_results(found, form, sort)
    else:
        fail(f"no job in {client.namespace} matches")


def print_results(found: list["Job"], form: Format, sort: str | None = None) -> None:
    from sublet.views.summaries import summarize_job

    rows = [
        (summarize_job(job.manifest), job.parameters, job.manifest.get("status", {}).get("result")) for job in found
    ]
    parameters = list(dict.fromkeys(key for _, given, _ in rows for key in given))
    keys = list(dict.fromkeys(key for _, _, result in rows for key in result or ()))
    if sort and sort not in (*keys, *parameters):
        fail(f"--sort: there is no {sort!r}; choose from {some([*parameters, *keys], 12, ', ')}", BAD_INPUT)
    if sort:
        rows.sort(key=lambda row: _sort_key((row[2] or {}).get(sort, row[1].get(sort))))
    if form != "table":
        items = [
            {"name": job.name, "phase": job.phase, "args": job.args, "parameters": given, "result": result}
            for job, given, result in rows
        ]
        output.data(form, {"items": items})
        return
    with_args = not all(given for _, given, _ in rows)
    cells = (
        [
            *(job.name, output.State(job.phase), job.duration(clock.now())),
            *(given.get(key) for key in parameters),
            *(_cell((result or {}).get(key)) for key in keys),
            *[job.args] * with_args,
        ]
        for job, given, result in rows
    )
    output.table(("NAME", "PHASE", "DURATION", *parameters, *keys, *["ARGS"] * with_args), cells)


def _sort_key(value: object) -> tuple[bool, float, str]:
    with suppress(TypeError, ValueError):
        return False, float(value), ""  # type: ignore[arg-type]
    return True, value is None, str(value)


def _cell(value: object) -> object:
    return json.dumps(value, separators=(",", ":")) if isinstance(value, dict | list | bool) else value


def jobs_called(client: "Client", name: str, *, with_ended: bool = True) -> list["Job"]:
    """Returns the job that has a name, or else the jobs of the sweep that has it."""
    from sublet.api.names import SWEEP_LABEL
    from sublet.client import NotFound

    try:
        return [client.job(name_of("job", name))]
    except NotFound:
        if not (members := [job for job in client.jobs() if job.labels.get(SWEEP_LABEL) == name]):
            raise
        return [job for job in members if with_ended or not job.ended]


def exit_code_of(status: "JobStatus") -> int:
    if status.phase != "Failed":
        return 0
    code = status.failure.exit_code if status.failure and status.reason == "BackoffLimitExceeded" else None
    return code if code and 0 < code < 256 else FAILED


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
