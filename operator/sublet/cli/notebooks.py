"""`sublet notebooks`, `claim`, `lend` and `keep`."""

import re
from datetime import timedelta
from typing import Annotated

import typer

from sublet.cli import completion, output
from sublet.cli.errors import note
from sublet.cli.options import AllNamespaces, Context, Kubeconfig, ListFormat, ListOutput, Namespace, connect, name_of

NotebookName = Annotated[
    str,
    typer.Argument(
        metavar="NOTEBOOK",
        help="Its pod, owner or JupyterHub user.",
        autocompletion=completion.notebooks,
        show_default=False,
    ),
]

_SECONDS_IN = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_SPAN = r"([0-9]{1,5}(?:\.[0-9]{1,3})?)([dhms])"


def notebooks(
    form: ListOutput = ListFormat.table,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """List the notebooks that quotas manage, and what each is doing."""
    client = connect(namespace, context, kubeconfig)
    found = client.notebooks(all_namespaces=all_namespaces)
    if form in ("json", "yaml"):
        items = [{"namespace": each.namespace, "quota": each.quota.name} | each.status.dump() for each in found]
        output.data(form, {"items": items})
    elif not found:
        place = "any namespace" if all_namespaces else client.namespace
        note(f"no NotebookGpuQuota in {place} selects a notebook with GPUs; `sublet doctor` looks for those left out")
    elif form == "name":
        typer.echo("\n".join(f"notebook/{each.name}" for each in found))
    else:
        shown = slice(0 if all_namespaces else 1, None)
        rows = (
            [
                *(each.namespace, each.name, output.State(each.status.phase)),
                *(f"{each.status.gpus_held}/{each.status.gpus_requested}", output.age(each.status.idle_since)),
                *(each.quota.name, each.status.message),
            ][shown]
            for each in found
        )
        output.table(("NAMESPACE", "NAME", "PHASE", "GPUS", "IDLE", "QUOTA", "MESSAGE")[shown], rows)


def claim(
    name: NotebookName, namespace: Namespace = None, context: Context = None, kubeconfig: Kubeconfig = None
) -> None:
    """Get a notebook's GPUs back. It restarts with its variables."""
    notebook = connect(namespace, context, kubeconfig).notebook(name_of("notebook", name))
    asked = "restarts with its GPUs and variables once they are free and no cell is running"
    typer.echo(f"notebook/{notebook.name} {asked if notebook.claim() else 'already has all the GPUs that it may'}")


def lend(
    name: NotebookName, namespace: Namespace = None, context: Context = None, kubeconfig: Kubeconfig = None
) -> None:
    """Lend a notebook's GPUs now. It restarts with its variables."""
    notebook = connect(namespace, context, kubeconfig).notebook(name_of("notebook", name))
    notebook.lend()
    typer.echo(f"notebook/{notebook.name} is asked to lend its GPUs once no cell is running")
    if notebook.status.phase == "Unknown" or notebook.status.idle_but_blocked:
        note(f"warning: it {notebook.status.message}")


def keep(
    name: NotebookName,
    span: Annotated[str, typer.Option("--for", metavar="DURATION", help="Such as 2h or 45m. 0 ends it.")],
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Keep a notebook from lending its GPUs for a while."""
    duration = _duration(span)
    notebook = connect(namespace, context, kubeconfig).notebook(name_of("notebook", name))
    until = notebook.keep(duration).astimezone()
    outcome = f"keeps its GPUs until {until:%Y-%m-%d %H:%M %Z}" if duration else "can lend its GPUs again"
    typer.echo(f"notebook/{notebook.name} {outcome}")
    if duration and notebook.loan and notebook.loan.status.pins:
        note(f"earlier pins count too: its quota allows {notebook.quota.spec.max_keep} in any 24 hours")
    if duration and notebook.status.phase in ("Lent", "Stopped"):
        note(f"what it has lent stays lent; `sublet claim {notebook.name}` gets that back")


def _duration(text: str) -> timedelta:
    text = "".join(text.lower().split())
    if not re.fullmatch(f"0|off|(?:{_SPAN}){{1,4}}", text):
        raise typer.BadParameter("must be a duration, such as 2h, 45m or 1h30m", param_hint="--for")
    return timedelta(seconds=sum(float(number) * _SECONDS_IN[unit] for number, unit in re.findall(_SPAN, text)))
