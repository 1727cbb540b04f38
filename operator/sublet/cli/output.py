"""Prints JSON, YAML and tables. Tables look like kubectl's, so that grep and awk work on them."""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

import typer

from sublet import clock
from sublet.text import strip_controls

_COLOURS = {
    "green": ("Running", "Succeeded", "Active", "training", "in use", "ok"),
    "yellow": ("Queued", "Waiting", "Idle", "idle", "warning"),
    "cyan": ("Starting", "Saving", "Restoring", "starting", "stopping"),
    "magenta": ("Lent", "Stopped", "Suspended", "lent"),
    "red": ("Failed", "Unknown", "unavailable", "fault"),
}
_COLOUR_OF = {word: colour for colour, words in _COLOURS.items() for word in words}


@dataclass(frozen=True)
class State:
    """A table cell whose colour depends on the state that it names."""

    word: str

    def __str__(self) -> str:
        return self.word


def painted(text: str, colour: str | None) -> str:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb" or not sys.stdout.isatty()
    return text if plain or colour is None else typer.style(text, fg=colour)


def state(word: str) -> str:
    return painted(word, _COLOUR_OF.get(word))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints a table without truncating anything. Empty cells get a dash, so that columns can be counted."""
    given = [headings, *rows]
    texts = [
        [" ".join(strip_controls("" if cell is None else str(cell)).split()) or "-" for cell in row] for row in given
    ]
    widths = [max(map(_width, column)) for column in zip(*texts, strict=True)]
    lines = (
        "   ".join(
            (state(text) if isinstance(cell, State) else text) + " " * (width - _width(text))
            for cell, text, width in zip(row, cells, widths, strict=True)
        ).rstrip()
        for row, cells in zip(given, texts, strict=True)
    )
    typer.echo("\n".join(lines))


def data(output: str, *documents: object) -> None:
    """Prints documents as JSON or YAML. Both formats escape control characters."""
    if output == "json":
        typer.echo("\n".join(json.dumps(each, indent=2) for each in documents))
        return
    import yaml

    # The round trip through JSON replaces any part of a name that is not valid UTF-8.
    plain = json.loads(json.dumps(documents, ensure_ascii=False).encode(errors="replace"))
    typer.echo(yaml.dump_all(plain, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False), nl=False)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[[int, int | None], None]]:
    """Yields a callback that draws a bar on standard error, if that is a terminal."""
    from rich import console, progress

    columns = label, progress.BarColumn(), progress.DownloadColumn(), progress.TransferSpeedColumn()
    bar = progress.Progress(*columns, console=console.Console(stderr=True), redirect_stdout=False)
    task = bar.add_task(label, total=None)

    def show(done: int, total: int | None) -> None:
        bar.update(task, completed=done, total=total)
        if sys.stderr.isatty():
            bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()


def age(since: datetime | None) -> str:
    if since is None:
        return ""
    seconds = max(0, int((clock.now() - since).total_seconds()))
    units = (("d", 86400), ("h", 3600), ("m", 60))
    return next((f"{seconds // size}{unit}" for unit, size in units if seconds >= 2 * size), f"{seconds}s")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
