"""Find running work that Jupyter's API does not report, by reading /proc. This runs in the helper kernel."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

_WINDOW = 1.0  # The seconds between the two samples.
_BUSY_CPU = 0.05  # A process is busy above this fraction of one core,
_BUSY_IO = 256 << 10  # or above this many bytes of I/O a second.
_SHELLS = frozenset({"sh", "ash", "bash", "dash", "zsh", "ksh", "fish", "csh", "tcsh"})
_WAITING = frozenset({"tmux", "screen", "less", "more", "man", "tail", "ssh-agent", "gpg-agent", "tensorboard"})


class Process(NamedTuple):
    name: str
    parent: int
    terminal: int
    ticks: int
    io: int
    started: int


def server_pid() -> int:
    return int(os.environ.get("JPY_PARENT_PID") or os.getppid())


def server_uptime() -> dict[str, float]:
    """Return how long the server has run, by a monotonic clock."""
    started = int(_read(server_pid(), "stat").rpartition(b")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
    return {"seconds": max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - started)}


def ended(pids: list[int]) -> list[int]:
    """Return those of `pids` that are no longer running."""
    return [pid for pid in pids if _read(pid, "stat").rpartition(b")")[2].split()[:1] in ([], [b"Z"])]


def find_work() -> dict[str, Any]:
    """Return the `kind` of work that is running ("" for none), its `command`, and which `terminals` run a command."""
    server = server_pid()
    start = time.monotonic()
    before = _sample(server)
    time.sleep(_WINDOW)
    after = _sample(server)
    kind, command = _first_work(server, before, after, time.monotonic() - start)
    shells = sorted(
        (process.started, pid, process.terminal)
        for pid, process in after.items()
        if process.parent == server and process.terminal not in (0, after[server].terminal)
    )
    terminals = [
        any(other != pid and process.terminal == terminal for other, process in after.items())
        or after[pid].name not in _SHELLS
        for _, pid, terminal in shells
    ]
    return {"kind": kind, "command": command[:64], "terminals": terminals}


def _first_work(server: int, before: dict[int, Process], after: dict[int, Process], seconds: float) -> tuple[str, str]:
    own_terminal = after[server].terminal
    for pid, process in after.items():
        if pid == server:
            continue
        if _from_terminal(pid, process, own_terminal) and not _is_only_waiting(pid, process):
            return "terminal", process.name
        earlier = before.get(pid, process)
        cpu = (process.ticks - earlier.ticks) / os.sysconf("SC_CLK_TCK")
        if cpu > _BUSY_CPU * seconds or process.io - earlier.io > _BUSY_IO * seconds:
            if process.parent == server and b"kernel" in _read(pid, "cmdline"):
                return "kernel", process.name
            return "background", process.name
    return "", ""


def _read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read()
    except OSError:  # The process has exited, or belongs to another user.
        return b""


def _link(path: str) -> str:
    with contextlib.suppress(OSError):
        return os.readlink(path)
    return ""


def _sample(server: int) -> dict[int, Process]:
    """Read the container's processes or, outside a pod, the server's descendants.

    This kernel, its children and the server's ancestors are left out.
    """
    table = {}
    for pid in (int(entry) for entry in os.listdir("/proc") if entry.isdigit()):
        head, _, tail = _read(pid, "stat").decode(errors="replace").rpartition(")")
        fields = tail.split()
        if fields and fields[0] != "Z":
            # The process's own CPU time, plus that of its children that have ended.
            ticks = sum(int(field) for field in fields[11:15])
            table[pid] = Process(head.partition("(")[2], int(fields[1]), int(fields[4]), ticks, 0, int(fields[19]))

    def ancestry(pid: int) -> Iterator[int]:
        for _ in table:
            if pid in table:
                yield pid
                pid = table[pid].parent
            else:
                return

    def in_container(pid: int) -> bool:
        # nohup and `kubectl exec` start processes that do not descend from the server, so compare cgroups.
        return "KUBERNETES_SERVICE_HOST" in os.environ and _read(pid, "cgroup") == _read(server, "cgroup")

    launchers = set(ancestry(server)) - {server}
    return {
        pid: process._replace(io=sum(int(line.split()[1]) for line in _read(pid, "io").splitlines()[:2]))
        for pid, process in table.items()
        if pid not in launchers and os.getpid() not in ancestry(pid) and (server in ancestry(pid) or in_container(pid))
    }


def _from_terminal(pid: int, process: Process, own_terminal: int) -> bool:
    if process.terminal not in (0, own_terminal):
        return True
    # Jupyter sets this variable in its terminals, and a command that detaches from one keeps it.
    return "JUPYTER_SERVER_ROOT" not in os.environ and b"\0JUPYTER_SERVER_ROOT=" in b"\0" + _read(pid, "environ")


def _is_only_waiting(pid: int, process: Process) -> bool:
    """Return whether a quiet process is only waiting for a person or a client.

    Any other quiet process counts as work, because it may be waiting for a GPU or a download.
    """
    return process.name in _SHELLS or process.name.partition(":")[0] in _WAITING or _listens(pid)


def _listens(pid: int) -> bool:
    rows = (line.split() for name in ("net/tcp", "net/tcp6") for line in _read(pid, name).decode().splitlines())
    listening = {f"socket:[{row[9]}]" for row in rows if row[3] == "0A"}
    with contextlib.suppress(OSError):
        return any(_link(f"/proc/{pid}/fd/{fd}") in listening for fd in os.listdir(f"/proc/{pid}/fd"))
    return False
