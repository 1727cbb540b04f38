"""The commands behind the Makefile."""

import shlex
from typing import Annotated

import typer

from dev import cluster, tools
from dev.console import DevError, exiting_on_error, say
from dev.images import build, engines, recipes
from dev.paths import BIN, KUBECONFIG
from sublet import __version__

app = typer.Typer(help="Sublet's developer tooling.", no_args_is_help=True, add_completion=False)

Names = Annotated[list[str] | None, typer.Argument(help="Image names; every image if none is given.")]
Registry = Annotated[str, typer.Option(help="Name the images REGISTRY/NAME:TAG.")]
Tag = Annotated[str, typer.Option(help="By default Sublet's version with a registry, and `dev` without.")]
Variant = Annotated[str, typer.Option(help="`cuda` (the default with a registry), `cuda12` or `cpu`.")]


@app.command()
def up(
    names: Annotated[list[str] | None, typer.Argument(help="More images to load, or `all`.")] = None,
    chart: Annotated[bool, typer.Option(help="Install Sublet's chart.")] = True,
) -> None:
    """Start the local cluster, or bring a running one up to date."""
    cluster.up(_split(names), chart=chart)
    say("The cluster is up. To use it:")
    say(f'    export KUBECONFIG={shlex.quote(str(KUBECONFIG))} PATH={shlex.quote(str(BIN))}:"$PATH"')


@app.command()
def down() -> None:
    """Stop the local cluster."""
    cluster.down()
    say("The cluster is down.")


@app.command()
def images(names: Names = None, registry: Registry = "", tag: Tag = "", variant: Variant = "") -> None:
    """Build images for the local cluster or, with --registry, for a real one."""
    if registry:
        say("\n".join(_build_for_registry(names, registry, tag, variant)))
        return
    for recipe in recipes.select(_split(names) or ["all"]):
        build.for_cluster(recipe, _checked(variant or "cpu"), tag or "dev")


@app.command()
def push(names: Names = None, registry: Registry = "", tag: Tag = "", variant: Variant = "") -> None:
    """Build images and push them to a registry."""
    if not registry:
        raise DevError("Say where to push: make push REGISTRY=registry.example.com/sublet")
    for name in _build_for_registry(names, registry, tag, variant):
        engines.choose().push(name)
        say(f"Pushed {name}")


@app.command("tools")
def fetch_tools() -> None:
    """Fetch the Kubernetes programs, and put kubectl, helm and sublet in .local/bin."""
    tools.ensure()


def _build_for_registry(names: list[str] | None, registry: str, tag: str, variant: str) -> list[str]:
    published = [recipe for recipe in recipes.select(_split(names) or ["all"]) if recipe.published]
    if not published:
        raise DevError("That image is only for the local cluster. Build it without a registry.")
    return build.for_registry(published, registry, tag or __version__, _checked(variant or "cuda"))


def _split(names: list[str] | None) -> list[str]:
    return " ".join(names or []).replace(",", " ").split()


def _checked(variant: str) -> str:
    if variant not in recipes.VARIANTS:
        raise DevError(f"There is no variant called {variant}. Choose from: {', '.join(recipes.VARIANTS)}.")
    return variant


if __name__ == "__main__":
    with exiting_on_error():
        app(prog_name="python -m dev")
