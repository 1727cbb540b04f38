"""The `sublet` command. Each subcommand imports its dependencies when it runs, so that the others start quickly."""

import os
import sys
from typing import Annotated

import typer

from sublet import __version__
from sublet.cli import checks, cluster, jobs, notebooks, operating, run
from sublet.cli.errors import explained
from sublet.cli.simulate import simulate

app = typer.Typer(
    no_args_is_help=True, pretty_exceptions_enable=False, context_settings={"help_option_names": ["-h", "--help"]}
)

_PANELS = {
    "Jobs": (run.run, jobs.jobs, jobs.logs, jobs.suspend, jobs.resume, jobs.cancel, jobs.workloads),
    "Notebooks": (notebooks.notebooks, notebooks.claim, notebooks.keep, notebooks.lend),
    "The cluster": (cluster.top, cluster.why, cluster.usage, cluster.dashboard),
    "Checks": (checks.validate, checks.doctor, simulate),
    "For admins": (operating.operator, operating.release_all),
}
for _panel, _commands in _PANELS.items():
    for _command in _commands:
        app.command(rich_help_panel=_panel, cls=run.RunCommand if _command is run.run else None)(_command)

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
    return [*words[index : index + 1], *words[:index], *words[index + 1 :]]


def main() -> None:
    as_plugin = os.path.basename(sys.argv[0]).startswith("kubectl-")
    with explained():
        app(_command_first(sys.argv[1:]), prog_name="kubectl sublet" if as_plugin else "sublet")
