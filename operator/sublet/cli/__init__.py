"""The `sublet` command. Each subcommand imports its dependencies when it runs, so that the others start quickly."""

import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from sublet import __version__
from sublet.cli import checks, cluster, files, job_control, jobs, logs, notebooks, operating, run, workers
from sublet.cli.errors import explained
from sublet.cli.simulate import simulate

app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)

_PANELS: dict[str, tuple[Callable[..., None], ...]] = {
    "Jobs": (run.run, run.rerun, jobs.jobs, logs.logs, jobs.results, job_control.wait, jobs.workloads),
    "Stopping jobs": (job_control.suspend, job_control.resume, job_control.cancel, job_control.delete),
    "Inside a job": (workers.exec_, workers.port_forward, workers.stacks),
    "Files": (files.cp, files.ls),
    "Notebooks": (notebooks.notebooks, notebooks.claim, notebooks.keep, notebooks.lend),
    "The cluster": (cluster.top, cluster.why, cluster.usage, cluster.dashboard),
    "Checks": (checks.validate, checks.doctor, simulate),
    "For admins": (operating.operator, operating.release_all),
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        _class = run.RunCommand if _command in (run.run, run.rerun) else None
        app.command(_command.__name__.rstrip("_").replace("_", "-"), rich_help_panel=_panel, cls=_class)(_command)
app.add_typer(files.volume, name="volume", rich_help_panel="Files")

_WITH_VALUE = ("-n", "--namespace", "--context", "--kubeconfig")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(__version__)
        raise typer.Exit


@app.callback(epilog="Exit codes: 0 done, 1 failed or refused, 2 bad input, 3 cannot reach the cluster or log in.")
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Sublet lends idle notebooks' GPUs to training jobs."""


def _command_first(words: list[str]) -> list[str]:
    """Moves the subcommand to the front. As with kubectl, the flags that choose a cluster may come before it."""
    index = 0
    while index < len(words) and words[index].startswith((*_WITH_VALUE, "-A", "--all-namespaces")):
        index += 2 if words[index] in _WITH_VALUE else 1
    end = index + (2 if words[index : index + 1] == ["volume"] else 1)
    return [*words[index:end], *words[:index], *words[end:]]


def main() -> None:
    as_plugin = os.path.basename(sys.argv[0]).startswith("kubectl-")
    # An interrupted command removes its helper pod and its half-written files on the way out.
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(number := getattr(signal, name)) == signal.SIG_DFL and "operator" not in sys.argv[1:2]:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    with explained():
        app(_command_first(sys.argv[1:]), prog_name="kubectl sublet" if as_plugin else "sublet")
