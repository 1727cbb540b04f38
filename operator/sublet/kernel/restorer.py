"""Load one kernel's saved state, and report the result to its user when they run their next cell."""

from __future__ import annotations

import importlib
import os
import runpy
from collections.abc import Sequence
from typing import Any

from . import magic, user_state
from .process import describe, process_state, shell
from .store import read_json, read_manifest


def restore(folder: str, stem: str, notebook: str, notice: str, files: Sequence[str] = ()) -> dict[str, Any]:
    """Load the save, at most once in each kernel. A second load would bring back variables that the user deleted."""
    done = process_state().setdefault("restored", {})
    key = (folder, stem)
    repeated = key in done
    if not repeated:
        magic.register()
        lines = []
        try:
            # These are messages from earlier restarts, if the user has run no cell since.
            lines += read_json(folder, stem + ".json")["untold"] + omissions(folder, stem)
            problems = load(folder, stem)
        except Exception as error:
            problems = [f"all variables ({describe(error)})"]
        if problems:
            by_hand = (
                f'__import__("runpy").run_path({os.path.join(folder, "load.py")!r})["load"](globals(), {notebook!r})'
            )
            lines += ["Not restored: " + _listed(problems), "The save is kept. To try again, run: " + by_hand]
        if files:
            lines.append(f"Files not restored: {_listed(list(files))}. They are in {os.path.join(folder, 'files.tar')}")
        done[key] = problems
        _print_on_next_cell(notice, list(dict.fromkeys(lines))[-12:])
    ran_cells = shell().execution_count > process_state().get("first cell", 1)
    return {"problems": done[key][:100], "repeated": repeated, "ran_cells": ran_cells, "pid": os.getpid()}


def load(folder: str, stem: str) -> list[str]:
    """Run the save's own loader, which is how a save of any format is opened. Return what is not as it was."""
    importlib.invalidate_caches()  # Packages may have been restored since this kernel started.
    load_kernel = runpy.run_path(os.path.join(folder, "load.py"))["load_kernel"]
    problems: list[str] = load_kernel(folder, stem, shell().user_ns, untouched=not user_state.variables())
    return problems


def omissions(folder: str, stem: str) -> list[str]:
    """Return lines that name what the save was known to leave out or to change."""
    record = read_json(folder, stem + ".json")
    groups = {"Skipped": record["skipped"] + read_manifest(folder)["lost"], "Changed": record.get("changed")}
    return [f"{heading}: {_listed(items)}" for heading, items in groups.items() if items]


def _listed(items: list[str]) -> str:
    return ", ".join(items[:30]) + (f" and {len(items) - 30} more" if len(items) > 30 else "")


def _print_on_next_cell(notice: str, lines: list[str]) -> None:
    events, state = shell().events, process_state()

    def tell(info: object = None) -> None:
        events.unregister("pre_run_cell", tell)
        state.pop("untold", None)
        text = "\n".join([notice, *lines]).strip()
        if text:
            print(text)

    state["untold"] = lines
    events.register("pre_run_cell", tell)
