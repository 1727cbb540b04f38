"""Detect a launcher that parsing the command cannot find, such as one in a Makefile or in a Python program.

A launcher takes a second or more to import PyTorch. Polling the worker's processes several times a second therefore
finds it, with its flags expanded, before it starts training. A launcher that is used as a library has no command line
of its own. It is recognised by the variables that it gives to the processes that it starts.
"""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from ..commands import running_program
from ..container import process_environment
from ..errors import InvalidCommand
from ..gang import Gang
from ..process_tree import ProcessTree
from . import recognise
from .base import too_many_launchers

_INTERVAL_SECONDS = 0.2
# A poll reads files for every process, so it runs less often once the job is under way.
_FAST_POLL_SECONDS, _LATER_INTERVAL_SECONDS = 120, 1.0


class LauncherWatch:
    def __init__(self, gang: Gang, copies: int) -> None:
        """`copies` is how many times this worker runs the command."""
        self._gang = gang
        self._copies = copies
        self._checked: set[tuple[int, Sequence[str]]] = set()
        self._next_poll = self._started = time.monotonic()

    def poll(self) -> None:
        """Raise InvalidCommand, once, if a process of this worker would split the gang."""
        if (now := time.monotonic()) < self._next_poll:
            return
        self._next_poll = now + (
            _INTERVAL_SECONDS if now < self._started + _FAST_POLL_SECONDS else _LATER_INTERVAL_SECONDS
        )
        tree = ProcessTree()
        # A process keeps its id across an exec, so its command line is part of its identity.
        running = {(pid, tree.argv(pid)) for pid in tree.descendants(tree.children(os.getpid()))}
        self._checked &= running
        for pid, argv in sorted(running - self._checked):
            with suppress(OSError):  # The process has just exited.
                # A process's environment reads as empty for an instant during an exec.
                if environment := process_environment(pid):
                    self._checked.add((pid, argv))
                    if refusal := self._launcher_refusal(pid, argv, environment) or self._rank_refusal(environment):
                        self._next_poll = float("inf")
                        raise InvalidCommand(refusal)

    def _launcher_refusal(self, pid: int, argv: Sequence[str], environment: Mapping[str, str]) -> str | None:
        if not (program := running_program(argv)):
            return None
        directory = os.readlink(f"/proc/{pid}/cwd")
        launcher = recognise(program, self._gang, environment, directory)
        return launcher.refusal(self._copies) if launcher else None

    def _rank_refusal(self, environment: Mapping[str, str]) -> str | None:
        if "CROSS_SIZE" in environment:
            name, machines = "deepspeed", environment["CROSS_SIZE"]
        elif "TORCHELASTIC_USE_AGENT_STORE" in environment and "GROUP_WORLD_SIZE" in environment:
            name, machines = "torchrun", environment["GROUP_WORLD_SIZE"]
        else:
            return None
        if self._copies > 1:
            return too_many_launchers(name, self._gang, self._copies)
        if machines == str(self._gang.workers):
            # Once the gang has formed, worker 0 may continue alone, for example to evaluate. The other workers are
            # still watched.
            if self._gang.worker == 0:
                self._next_poll = float("inf")
            return None
        return (
            f"The command used {name} to train on {machines[:20]} of the job's {self._gang.workers} workers. With "
            "framework: pytorch, give it the number of machines from $GROUP_WORLD_SIZE, this machine's rank from "
            "$NODE_RANK, and the address from $MASTER_ADDR and $MASTER_PORT. Or set workers: 1."
        )
