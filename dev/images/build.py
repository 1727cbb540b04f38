"""Building an image, for the local cluster or for a registry."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from dev.console import say, step
from dev.images import base, engines, host_settings
from dev.images.recipes import Recipe
from dev.images.store import Image, Store
from dev.locking import locked
from dev.paths import CACHE, LOCAL

STORE = Store(CACHE / "images")


def for_cluster(recipe: Recipe, variant: str = "cpu", tag: str = "dev") -> Image:
    """Return the image for the recipe's current files from the store, after building it if it is not there."""
    arguments = {"BASE": base.choose(publishing=False), "VARIANT": variant}
    with locked(CACHE / "locks" / recipe.name, f"the {recipe.name} image"), _snapshot(recipe) as (staged, scratch):
        content_hash = staged.content_hash(arguments)
        if image := STORE.get(recipe.name, content_hash):
            say(f"sublet/{recipe.name} is up to date")
            return image
        name = f"sublet/{recipe.name}:{tag}"
        base.provide(arguments["BASE"])
        with step(f"Building {name}"):
            _build(staged, name, arguments, scratch)
            engines.choose().save(name, scratch / "image.tar")
            return STORE.add_archive(recipe.name, content_hash, scratch / "image.tar")


def for_registry(recipes: Sequence[Recipe], registry: str, tag: str, variant: str) -> list[str]:
    """Build into the engine's own storage, ready to push, and return the images' names."""
    arguments = {"BASE": base.choose(publishing=True), "VARIANT": variant}
    base.provide(arguments["BASE"])
    names = []
    for recipe in recipes:
        name, *aliases = recipe.published_names(registry, tag, variant)
        lock = locked(CACHE / "locks" / recipe.name, f"the {recipe.name} image")
        with lock, _snapshot(recipe) as (staged, scratch), step(f"Building {name}"):
            _build(staged, name, arguments, scratch)
            for alias in aliases:
                engines.choose().tag(name, alias)
        names += [name, *aliases]
    return names


@contextmanager
def _snapshot(recipe: Recipe) -> Iterator[tuple[Recipe, Path]]:
    """Yield a copy of the recipe and its files, and a scratch folder.

    Building from a copy ensures that an edit made during the build is not cached under the old hash.
    """
    (parent := LOCAL / "tmp").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        scratch = Path(folder)
        staged = replace(recipe, dockerfile=scratch / "Dockerfile", context=scratch / "context")
        staged.dockerfile.write_text(recipe.dockerfile.read_text())
        staged.context.mkdir()
        recipe.stage(staged.context)
        yield staged, scratch


def _build(recipe: Recipe, name: str, arguments: Mapping[str, str], scratch: Path) -> None:
    mounts = host_settings.mounts(scratch)
    engines.choose().build(recipe.dockerfile, recipe.context, name, recipe.arguments(arguments), mounts)
