"""Tab completion, for shells and for kubectl."""

import os
import shlex
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from sublet.client import Client


def _from_cluster(names: Callable[["Client"], Iterable[str]]) -> Callable[[typer.Context, str], list[str]]:
    def complete(ctx: typer.Context, incomplete: str) -> list[str]:
        from sublet.client import Client, SubletError

        given = ctx.params
        client = Client(given.get("namespace"), context=given.get("context"), kubeconfig=given.get("kubeconfig"))
        try:
            return [name for name in names(client) if name.startswith(incomplete)]
        except SubletError:
            return []

    return complete


jobs = _from_cluster(lambda client: (job.name for job in client.jobs()))
notebooks = _from_cluster(lambda client: (notebook.name for notebook in client.notebooks()))
namespaces = _from_cluster(lambda client: (each["metadata"]["name"] for each in client.api.items("/api/v1/namespaces")))


def jobs_and_notebooks(ctx: typer.Context, incomplete: str) -> list[str]:
    return [*jobs(ctx, incomplete), *notebooks(ctx, incomplete)]


def contexts(ctx: typer.Context) -> list[str]:
    from sublet.client import SubletError
    from sublet.client._kube.connection import context_names

    try:
        return context_names(ctx.params.get("kubeconfig"))
    except SubletError:
        return []


def workloads() -> list[str]:
    from sublet.api.workloads import WORKLOADS

    return list(WORKLOADS)


def for_kubectl() -> None:
    """The entry point of `kubectl_complete-sublet`. kubectl passes the words so far, and reads one candidate a line."""
    words = ["sublet", *(sys.argv[1:] or [""])]
    asked = {"_SUBLET_COMPLETE": "complete_bash", "COMP_WORDS": shlex.join(words), "COMP_CWORD": str(len(words) - 1)}
    os.execve(sys.executable, [sys.executable, "-m", "sublet"], os.environ | asked)
