"""The commands of the %sublet magic that work on the kernel's variables. Each returns the text to show."""

from __future__ import annotations

import os
import re
import time
import uuid

from . import file_archive, processes, recent_saves, restorer, saver, store, user_state
from .process import process_state

_CHECK_SECONDS = 585  # The operator gives a save this long.


def check(volumes: list[str], scratch: list[str], policy: str) -> str:
    """Make a save as a loan would, report on it, and delete it."""
    if policy == "Discard":
        return "A loan would discard all variables, because this notebook's quota has state: Discard."
    folder = store.prepare(volumes, f"check-{uuid.uuid4().hex}")
    if "path" not in folder:
        return _verdict(policy, f"nothing can be saved: {folder['cause']}", [])
    strict, path = policy == "Preserve", folder["path"]
    try:
        saved = saver.save(path, "0", strict, _CHECK_SECONDS)
        if "reason" not in saved:
            files = file_archive.pack(path, None, scratch, volumes, _server_started(), strict, saved["files"])
    finally:
        store.remove(path)
    if saved.get("blocking"):
        names = " ".join(_allowable(item) for item in saved["blocking"])
        cure = f"Delete or change them, or accept the differences with: %sublet allow {names}"
        return "\n".join([_verdict(policy, "these would not come back as they are", saved["blocking"]), cure])
    if "reason" in saved:
        return _verdict(policy, saved["cause"], [])
    if files["lost"] and strict:
        return _verdict(policy, f"it would lose files outside the volume: {files['lost']}", [])
    differences = saved["skipped"] + [f"files outside the volume: {files['lost']}"] * bool(files["lost"])
    if differences:
        return _listed("A loan would go ahead. Everything would come back as it is, except", differences)
    return "A loan would go ahead, and everything would come back as it is."


def _verdict(policy: str, cause: str, items: list[str]) -> str:
    outcome = "not go ahead, because" if policy == "Preserve" else "go ahead and lose the variables, because"
    return _listed(f"A loan would {outcome} {cause}", items)


def _listed(heading: str, items: list[str]) -> str:
    return heading + (":" if items else ".") + "".join(f"\n  {item}" for item in items)


def _allowable(item: str) -> str:
    """Return the name that `%sublet allow` takes for an item such as "config.SETTINGS['log'] (a socket)"."""
    return re.split(r"[ \[]", item)[0]


def _server_started() -> float:
    return time.time() - processes.server_uptime()["seconds"]


def restore(volumes: list[str]) -> str:
    found = recent_saves.latest(volumes)
    if found is None:
        raise LookupError("there is no save of this notebook on its volume")
    before = user_state.variables().keys()
    problems = file_archive.unpack(found.folder, _server_started())
    problems += restorer.load(found.folder, found.stem)
    process_state().setdefault("restored", {})[found.folder, found.stem] = problems
    restored = len(user_state.variables().keys() - before)
    lines = [f"Restored {restored} variable{'s' * (restored != 1)} from the save of {_when(found.folder)}."]
    lines += restorer.omissions(found.folder, found.stem)
    return "\n".join([*lines, *([_listed("Not restored", problems)] if problems else [])])


def offer(volumes: list[str]) -> str:
    found = recent_saves.latest(volumes)
    if found is None:
        return ""
    return (
        f"Sublet has a save of this notebook's variables from {_when(found.folder)}. To load it, run: %sublet restore"
    )


def _when(folder: str) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(os.path.getmtime(os.path.join(folder, "manifest.json"))))
