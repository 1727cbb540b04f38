"""Load one kernel's saved state, and report the result to its user when they run their next cell."""

from __future__ import annotations

import importlib
import os
from collections.abc import Sequence
from typing import Any

from . import magic, user_state
from .reader import describe, load_kernel, process_state, read_json, read_manifest


def restore(folder: str, stem: str, notebook: str, notice: str, files: Sequence[str] = ()) -> dict[str, Any]:
    """Load the save, at most once in each kernel. A second load would bring back variables that the user deleted."""
    done = process_state().setdefault("restored", {})
    key = (folder, stem)
    repeated = key in done
    if not repeated:
        magic.register()
        importlib.invalidate_caches()  # Packages may have been restored since this kernel started.
        lines = []
        try:
            record = read_json(folder, stem + ".json")
            lines += record["untold"]  # Messages from earlier restarts, if the user has run no cell since.
            skipped = record["skipped"] + read_manifest(folder)["lost"]
            if skipped:
                lines.append("Skipped: " + _listed(skipped))
            problems = load_kernel(folder, stem, user_state.shell().user_ns, untouched=not user_state.variables())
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
    ran_cells = user_state.shell().execution_count > 1
    return {"problems": done[key][:100], "repeated": repeated, "ran_cells": ran_cells, "pid": os.getpid()}


def _listed(items: list[str]) -> str:
    return ", ".join(items[:30]) + (f" and {len(items) - 30} more" if len(items) > 30 else "")


def _print_on_next_cell(notice: str, lines: list[str]) -> None:
    events, state = user_state.shell().events, process_state()

    def tell(info: object = None) -> None:
        events.unregister("pre_run_cell", tell)
        state.pop("untold", None)
        text = "\n".join([notice, *lines]).strip()
        if text:
            print(text)

    state["untold"] = lines
    events.register("pre_run_cell", tell)
