"""`sublet cp`, `ls` and `volume`."""

from dataclasses import asdict
from typing import Annotated

import typer

from sublet.cli import output
from sublet.cli.errors import BAD_INPUT, fail, note
from sublet.cli.options import Context, Format, Kubeconfig, Namespace, Output, connect
from sublet.text import printable, size

volume = typer.Typer(no_args_is_help=True, help="Create, list and delete volumes (PersistentVolumeClaims).")
VolumeName = Annotated[str, typer.Argument(metavar="NAME", show_default=False)]


def cp(
    paths: Annotated[list[str], typer.Argument(metavar="SOURCE... TARGET", show_default=False)],
    recursive: Annotated[bool, typer.Option("--recursive", "-r", "-R", hidden=True)] = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Copy files and folders to and from volumes and jobs.

    sublet cp ./images datasets:/images

    sublet cp job/train-4f2a1:outputs/model.pt .
    """
    *sources, target = paths
    if not sources:
        fail("give a source and a target, as in `sublet cp ./images datasets:/images`", BAD_INPUT)
    # Several sources go into a folder. A bare job/JOB: is one already, and job/JOB:/ would be its workers' root.
    if len(sources) > 1 and target and not target.endswith(":"):
        target += "/"
    client = connect(namespace, context, kubeconfig)
    for source in sources:
        with output.progress_bar("copying") as progress:
            written = client.copy(source, target, progress=progress)
        note(f"copied {source} to {written}")


def ls(
    place: Annotated[str, typer.Argument(metavar="CLAIM:/PATH|job/JOB:PATH", show_default=False)],
    recursive: Annotated[bool, typer.Option("--recursive", "-R", "-r", help="Also what is in its folders.")] = False,
    form: Output = Format.table,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """List the files on a volume, or those that a job has written."""
    found = connect(namespace, context, kubeconfig).ls(place, recursive=recursive)
    if form != "table":
        output.data(form, {"items": [asdict(each) | {"modified": each.modified.isoformat()} for each in found]})
    elif not found:
        note(f"{place} is empty")
    else:
        rows = (
            (None if each.is_folder else size(each.size), output.age(each.modified), each.name + "/" * each.is_folder)
            for each in found
        )
        output.table(("SIZE", "AGE", "NAME"), rows)


@volume.command("create")
def create_volume(
    name: VolumeName,
    size: Annotated[str, typer.Option(help="Such as 10Gi.", show_default=False)],
    shared: Annotated[
        bool | None, typer.Option(help="Whether several nodes can use it at once. The default depends on the storage.")
    ] = None,
    storage_class: Annotated[str | None, typer.Option(metavar="NAME", help="Instead of the default one.")] = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Create a volume for data or checkpoints."""
    made = connect(namespace, context, kubeconfig).create_volume(name, size, shared=shared, storage_class=storage_class)
    typer.echo(f"volume/{made.name} created")
    if shared is None and not made.shared:
        note("the jobs that mount it must share one node. If the cluster has shared storage, use --shared")


@volume.command("list")
def list_volumes(
    form: Output = Format.table, namespace: Namespace = None, context: Context = None, kubeconfig: Kubeconfig = None
) -> None:
    """List volumes, and what is using them."""
    found = (client := connect(namespace, context, kubeconfig)).volumes()
    if form != "table":
        output.data(form, {"items": [asdict(each) | {"created": each.created.isoformat()} for each in found]})
    elif not found:
        note(f"no volumes in {client.namespace}; `sublet volume create NAME --size 10Gi` makes one")
    else:
        rows = (
            (
                v.name,
                v.size,
                "shared" if v.shared else "one-node",
                v.phase,
                v.storage_class,
                output.age(v.created),
                printable(",".join(v.used_by), 80),
            )
            for v in found
        )
        output.table(("NAME", "SIZE", "ACCESS", "PHASE", "CLASS", "AGE", "USED-BY"), rows)


@volume.command("delete")
def delete_volume(
    names: Annotated[list[str], typer.Argument(metavar="NAME", show_default=False)],
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Delete a volume and all its files, unless something is using it."""
    client = connect(namespace, context, kubeconfig)
    for name in names:
        client.delete_volume(name)
        typer.echo(f"volume/{name} deleted")
