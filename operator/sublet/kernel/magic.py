"""The %sublet magic. It reaches the operator through files in Jupyter's configuration folder, which the operator polls.

`sublet.jupyter.mailbox` is the operator's side. This file runs whenever a kernel starts, so it imports nothing else of
Sublet's until a command needs it.
"""

from __future__ import annotations

import contextlib
import hashlib
import importlib
import json
import os
import re
import socket
import sys
import time
import uuid
from typing import Any

_USAGE = "use %sublet with one of: status, claim, lend, keep 2h, keep off, check, allow NAME, allow --none, restore"
_STALE_AFTER = 11 * 60  # The operator rewrites its letter every five minutes.
_OFFER_WITHIN_CELLS = 3  # A kernel that has run more cells was not just started after a crash.
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_DURATION_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)([dhms])"


def section() -> str:
    """Return the mailbox's name. It is unique to this notebook, because several can share one home folder."""
    names = (socket.gethostname(), os.environ.get("JUPYTERHUB_SERVICE_PREFIX", ""), os.environ.get("NB_PREFIX", ""))
    return "sublet_" + hashlib.sha256(repr(names).encode()).hexdigest()[:12]


def folders() -> list[str]:
    """Return the folders in which Jupyter Server and the classic Notebook keep what /api/config serves."""
    config = importlib.import_module("jupyter_core.paths").jupyter_config_dir()
    return [os.path.join(config, name) for name in ("serverconfig", "nbconfig")]


def _read(path: str) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError, TypeError), open(path, encoding="utf-8") as file:
        return dict(json.load(file))
    return {}


class Refused(Exception):
    pass


def _format_duration(seconds: float) -> str:
    parts, left = [], round(seconds)
    for unit, size in _UNITS.items():
        count, left = divmod(left, size)
        parts += [f"{count}{unit}"] if count else []
    return "".join(parts) or "0s"


def _format_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(seconds))


def _parse_duration(words: list[str]) -> float:
    text = "".join(words).lower()
    if text in ("off", "0"):
        return 0
    if not re.fullmatch(f"(?:{_DURATION_PART})+", text):
        raise Refused("say how long to keep the GPUs, as in %sublet keep 2h, 45m or 1h30m; or use %sublet keep off")
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(_DURATION_PART, text))


class Mailbox:
    """The user's side of the mailbox.

    The operator writes NAME.json, and kernels write files in NAME.d. Jupyter serves the two merged, so neither side can
    overwrite the other.
    """

    def __init__(self) -> None:
        self.bases = [os.path.join(folder, section()) for folder in folders()]

    def _find(self) -> tuple[str, dict[str, Any]]:
        for base in self.bases:
            for _ in range(5):  # Jupyter truncates the file before it writes it, so retry if it is empty.
                if not os.path.exists(base + ".json"):
                    break
                letter = _read(base + ".json").get("letter")
                if letter:
                    return base + ".d", letter
                time.sleep(0.02)
        return "", {}

    def _write(self, folder: str, name: str, value: object) -> None:
        os.makedirs(folder, 0o700, exist_ok=True)
        temporary = os.path.join(folder, f"{os.getpid()}.partial")
        with open(temporary, "w", encoding="utf-8") as file:
            json.dump(value, file)
        os.replace(temporary, os.path.join(folder, name))

    def sublet(self, line: str) -> None:
        """Ask Sublet about this notebook's GPUs.

        %sublet status     what it holds, and what happens next
        %sublet claim      get its GPUs back; it restarts, with its variables
        %sublet lend       lend its GPUs now; it restarts, with its variables
        %sublet keep 2h    do not lend them for that long; "keep off" ends that
        %sublet check      what a loan would do to its variables
        %sublet allow x y  let a loan go ahead although these would differ; "allow --none" ends that
        %sublet restore    load the latest save, after a crash for example
        """
        command, *words = line.partition("#")[0].replace(",", " ").split() or ["status"]
        try:
            if command == "allow":
                print(_allow(words))
            elif command == "keep":
                print(self.ask(command, _parse_duration(words)))
            elif command in ("status", "claim", "lend") and not words:
                print(self.ask(command))
            elif command in ("check", "restore") and not words:
                print(self._use_saves(command))
            else:
                raise Refused(_USAGE)
        except Refused as refusal:
            raise importlib.import_module("IPython.core.error").UsageError(str(refusal)) from None

    def _contacted(self) -> tuple[str, dict[str, Any]]:
        folder, letter = self._find()
        if not letter:
            raise Refused("Sublet has not contacted this notebook. If it has just started, try again in a minute.")
        return folder, letter

    def _use_saves(self, command: str) -> str:
        letter = self._contacted()[1]
        volumes = letter.get("volumes", [])
        if command == "check":
            return _call("commands.check", volumes, letter.get("scratch", []), letter.get("policy", "Preserve"))
        try:
            return _call("commands.restore", volumes)
        except (LookupError, OSError, ValueError) as error:
            raise Refused(f"nothing was restored: {error}") from None

    def ask(self, command: str, seconds: float = 0) -> str:
        """Carry out a command, and return the text to show to the user. Raise Refused if that is not possible."""
        folder, letter = self._contacted()
        requests = _read(os.path.join(folder, "requests.json")).get("requests", {})
        if command == "status":
            answer: str = letter["status"] or "Sublet has not yet reported on this notebook."
        else:
            answer = _request(requests, command, seconds, letter["max_keep"])
            try:
                self._write(folder, "requests.json", {"requests": requests})
            except OSError as error:
                raise Refused(f"the request could not be written to {folder} ({error.strerror})") from None
        if time.time() > letter["written"] + _STALE_AFTER:
            answer += (
                f"\nThis may be out of date: Sublet was last heard from at {_format_time(letter['written'])}."
                " It may be down, or no longer manage this notebook."
            )
        return answer

    def tell(self, info: object = None) -> None:
        """Print the notice of a restart that had no kernel to restore and print it in, or offer a save. Do each once.

        `register` looks this method up on the mailbox of the previous release, so its name must not change.
        """
        with contextlib.suppress(Exception):  # An error here must never disturb the user's cell.
            folder, letter = self._find()
            notice = letter.get("notice")
            if notice and _read(os.path.join(folder, "told")) != notice:
                self._write(folder, "told", notice)
                print(notice["text"])
            if letter.get("volumes") and not _state().get("offered"):
                _state()["offered"] = True
                asks_for_it = "%sublet restore" in getattr(info, "raw_cell", "")
                is_new = _shell().execution_count <= _OFFER_WITHIN_CELLS and not _state().get("restored")
                if is_new and not asks_for_it and (offer := _call("commands.offer", letter["volumes"])):
                    print(offer)


def _shell() -> Any:
    return importlib.import_module("IPython").get_ipython()


def _state() -> dict[str, Any]:
    state: dict[str, Any] = vars(sys).setdefault("_sublet", {})
    return state


def _call(function: str, *args: Any) -> str:
    importer: Any = __loader__  # type: ignore[name-defined]
    return str(importer.call(function, *args))


def _allow(names: list[str]) -> str:
    allowed = _state().setdefault("allowed", [])
    if names == ["--none"]:
        allowed.clear()
    elif unknown := [name for name in names if not _names_something(name)]:
        raise Refused(f"{unknown[0]!r} is not a variable or a module in this notebook; %sublet check lists the names")
    else:
        allowed[:] = sorted({*allowed, *names})
    return f"A loan may change or lose: {', '.join(allowed)}." if allowed else "A loan may change or lose nothing."


def _names_something(name: str) -> bool:
    return name in _shell().user_ns or re.split(r"[.\[]", name)[0] in sys.modules


def _request(requests: dict[str, Any], command: str, seconds: float, max_keep: float) -> str:
    request = {"id": uuid.uuid4().hex}  # The operator dates the request, because this machine's clock may be wrong.
    if command == "claim":
        requests.pop("lend", None)
        requests["claim"] = request
        return "Asked for this notebook's GPUs. If any are lent, it restarts with them and its variables."
    if command == "lend":
        requests.clear()
        requests["lend"] = request
        return "Asked to lend this notebook's GPUs. It restarts with its variables once nothing is running."
    requests.pop("keep_until", None)  # The first version of this magic stored `keep` under this key.
    if not seconds:
        requests.pop("keep", None)
        return "This notebook's GPUs can be lent again when it is idle."
    if not max_keep:
        raise Refused("this notebook's quota does not allow keeping GPUs")
    if seconds > max_keep:
        raise Refused(f"this notebook's quota allows at most %sublet keep {_format_duration(max_keep)}")
    requests.pop("lend", None)
    requests["keep"] = {**request, "seconds": seconds}
    return f"Asked to keep this notebook's GPUs until {_format_time(time.time() + seconds)}."


def register() -> None:
    shell, mailbox, state = _shell(), Mailbox(), _state()
    with contextlib.suppress(KeyError, ValueError):
        shell.events.unregister("pre_run_cell", state["mailbox"].tell)
    state["mailbox"] = mailbox
    shell.register_magic_function(mailbox.sublet, "line", "sublet")
    shell.events.register("pre_run_cell", mailbox.tell)
