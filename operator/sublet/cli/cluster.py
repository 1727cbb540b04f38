"""`sublet top`, `why`, `usage` and `dashboard`."""

import csv
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from sublet import clock
from sublet.cli import completion, output
from sublet.cli.errors import fail, note
from sublet.cli.options import AllNamespaces, Context, Format, Kubeconfig, Namespace, Output, connect, split_kind
from sublet.text import count, strip_controls

if TYPE_CHECKING:
    from sublet.api.cluster import Pool
    from sublet.client import Client
    from sublet.views.explain import Explanation
    from sublet.views.pending_pods import PendingPod


class UsageFormat(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    yaml = "yaml"


def top(
    form: Output = Format.table,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show each node's GPUs, who holds them, and whether they are working, idle or lent.

    The nodes' sizes and free GPUs come first, and then any Pending pods that want GPUs. The pods and the holders are
    those of every namespace if you may read them all, and otherwise yours.
    """
    from sublet.views import gpu_allocation
    from sublet.views.fetch import fetch_state
    from sublet.views.pending_pods import pending_pods

    client = connect(namespace, context, kubeconfig)
    cluster = fetch_state(client.api, None if all_namespaces else namespace, client.namespace)
    nodes, waiting = gpu_allocation.nodes_in_use(cluster), gpu_allocation.queue(cluster)
    totals = gpu_allocation.totals(nodes)
    status = client.cluster()
    pools, pending = status.pools if status else [], pending_pods(replace(cluster, summary=status))
    if status and status.operator_is_down(clock.now()):
        note("warning: Sublet's operator is down, so no job starts and some of this may be out of date")
    if form != "table":
        summary = {
            "namespace": cluster.namespace,
            "gpus": totals,
            "queuedJobs": len(waiting),
            "pendingPods": [asdict(pod) for pod in pending],
            "pools": [pool.dump() for pool in pools],
        }
        output.data(form, summary | {"nodes": [asdict(node) for node in nodes]})
        return
    if pools:
        _print_pools(pools)
    if pending:
        _print_pending(pending)
    if cluster.namespace:
        note(f"only the namespace {cluster.namespace} has its holders shown")
    if not nodes:
        note("nothing here holds a GPU" if cluster.namespace else "no node offers GPUs; `sublet doctor` says why")
        return
    rows = [
        (
            *(node.name, node.resource, f"{share.gpus}/{node.gpus}", output.State(share.state)),
            *(share.namespace, share.holder, share.note or (node.closed if not share.holder else "")),
        )
        for node in nodes
        for share in node.shares
    ]
    output.table(("NODE", "RESOURCE", "GPUS", "STATE", "NAMESPACE", "HOLDER", "NOTE"), rows)
    states = ", ".join(f"{number} {state}" for state, number in totals.items() if number)
    wanted = f" for {count(sum(job.gpus for job in waiting), 'GPU')}" if waiting else ""
    typer.echo(f"\n{count(sum(totals.values()), 'GPU')}: {states}. {count(len(waiting), 'job')} queued{wanted}.")


def _print_pools(pools: Sequence["Pool"]) -> None:
    rows = (
        (
            *(pool.gpu_type or pool.gpu_resource, pool.nodes, pool.gpus_per_node, pool.cpus_per_node),
            *(pool.memory_per_node, f"{pool.free_gpus}/{pool.nodes * pool.gpus_per_node}", pool.most_free_on_a_node),
        )
        for pool in pools
    )
    output.table(("GPU-TYPE", "NODES", "GPUS/NODE", "CPUS/NODE", "MEMORY/NODE", "FREE", "MOST-FREE-ON-A-NODE"), rows)
    typer.echo()


def _print_pending(pods: Sequence["PendingPod"]) -> None:
    rows = (
        (pod.namespace, pod.name, pod.gpus, pod.priority, output.age(datetime.fromisoformat(pod.created)), pod.note)
        for pod in pods
    )
    output.table(("NAMESPACE", "PENDING-POD", "GPUS", "PRIORITY", "AGE", "NOTE"), rows)
    typer.echo()


def why(
    name: Annotated[
        str,
        typer.Argument(metavar="JOB|NOTEBOOK|POD", autocompletion=completion.jobs_and_notebooks, show_default=False),
    ],
    form: Output = Format.table,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Say why a job, a notebook or a Pending GPU pod is in its current state, and what would change that."""
    found = _explain(connect(namespace, context, kubeconfig), *split_kind(name))
    if form != "table":
        output.data(form, asdict(found))
        return
    reason = f" ({found.reason})" if found.reason not in ("", found.phase) else ""
    typer.echo(f"{found.kind}/{found.name} is {output.state(found.phase)}{reason}: {strip_controls(found.message)}")
    for detail in found.details:
        typer.echo(strip_controls(detail))
    if found.cures:
        typer.echo("\nWhat would change it:\n" + "\n".join(f"  - {strip_controls(cure)}" for cure in found.cures))


def _explain(client: "Client", kind: str | None, name: str) -> "Explanation":
    from sublet.client import NotFound, SubletError
    from sublet.views.advice import Reader
    from sublet.views.explain import (
        Explanation,
        explain_job,
        explain_notebook,
        explain_pod,
        with_autoscaler,
        with_pending_pods,
    )
    from sublet.views.fetch import fetch_pending, last_event
    from sublet.views.pending_pods import pending_pods

    def of_job() -> Explanation:
        job = (handle := client.job(name)).read()
        if job.status.phase != "Running":
            return with_autoscaler(explain_job(job, reader), client)
        try:
            last = handle.last_line()
        except SubletError:
            return explain_job(job, reader)
        return explain_job(job, reader, silent_since=last.time if last else job.status.admission_time)

    def of_notebook() -> Explanation:
        notebook = client.notebook(name)
        return explain_notebook(notebook, clock.now(), notebook.annotations())

    def pending() -> list["PendingPod"]:
        return pending_pods(replace(fetch_pending(client.api, client.namespace), summary=client.cluster()))

    reader = Reader(client.api, client.namespace)
    lookups = [of_job, of_notebook] if kind is None else [of_job] if kind == "job" else [of_notebook]
    found, hints = [], []
    for lookup in lookups:
        try:
            found.append(lookup())
        except NotFound as error:
            hints += str(error).split("; ")[1:]
    if len(found) > 1:
        note(f"a notebook has that name too; see `sublet why notebook/{name}`")
    pods = pending() if not found or found[0].phase in ("Queued", "Waiting") else []
    if not found and kind in (None, "pod"):
        found = [explain_pod(pod, last_event(client.api, pod.namespace, name)) for pod in pods if pod.name == name]
    if not found:
        what = "notebook or Pending GPU pod" if kind == "pod" else kind or "job or notebook"
        hint = hints[0] if hints else "a notebook is known only if it asks for GPUs and a NotebookGpuQuota selects it"
        fail(f"there is no {what} called {name!r} in the namespace {client.namespace}; {hint}")
    return with_pending_pods(replace(found[0], cures=reader.can_follow(found[0].cures)), pods)


def usage(
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="Only this month, in UTC.")] = None,
    form: Annotated[UsageFormat, typer.Option("--output", "-o", help="The format.")] = UsageFormat.table,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Show GPU-hours by namespace and user: training, notebooks in use, idle and lent."""
    client = connect(namespace, context, kubeconfig)
    found = client.usage(all_namespaces=all_namespaces, month=month)
    names = [(row.namespace, row.user, row.gpu_resource) for row in found]
    hours = [[value for _, value in row.hours] for row in found]
    if form == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(("namespace", "user", "gpu_resource", "training", "in_use", "idle", "lent"))
        writer.writerows(
            [*map(_escape_formula, who), *(f"{h:.4f}" for h in used)] for who, used in zip(names, hours, strict=True)
        )
    elif form != "table":
        items = [
            {"namespace": r.namespace, "user": r.user, "gpuResource": r.gpu_resource, "hours": r.hours.dump()}
            for r in found
        ]
        output.data(form, {"items": items})
    elif not found:
        place = "any namespace" if all_namespaces else client.namespace
        note(f"no GPU-hours have been counted in {place}" + (f" for {month}" if month else " yet"))
    else:
        if len(found) > 1:
            names, hours = [*names, ("TOTAL", "", "")], [*hours, [sum(column) for column in zip(*hours, strict=True)]]
        rows = ([*who, *(f"{h:,.2f}" for h in used)] for who, used in zip(names, hours, strict=True))
        output.table(("NAMESPACE", "USER", "RESOURCE", "TRAINING", "IN-USE", "IDLE", "LENT"), rows)


def _escape_formula(text: str) -> str:
    """Escapes text that a spreadsheet would run as a formula."""
    text = strip_controls(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def dashboard(
    port: Annotated[int, typer.Option(min=0, max=65535, help="On loopback. 0 takes a free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open it in a browser.")] = True,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Open a live, read-only view of the GPUs, the queue and the notebooks."""
    import threading
    import webbrowser

    from sublet.dashboard.server import Dashboard

    client = connect(namespace, context, kubeconfig)
    try:
        server = Dashboard(client, None if all_namespaces else namespace, port)
    except OSError as error:
        fail(f"--port: cannot listen on {port} ({error.strerror}); choose another, or leave it out")
    with server:
        typer.echo(server.url)
        note("the dashboard is open to whoever has that link on this machine; Ctrl-C closes it")
        if browser:  # A text-mode browser would block, so it is opened in a thread.
            threading.Thread(target=webbrowser.open, args=(server.url,), daemon=True).start()
        server.serve_forever()
