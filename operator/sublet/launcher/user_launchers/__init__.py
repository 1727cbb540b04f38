"""The launchers that a user's command may start: torchrun, `accelerate launch` and `deepspeed`.

With their defaults, or with flags meant for one machine, each worker would train alone. Sublet gives them the gang's
settings where it can. Otherwise it refuses the command, and says what to change.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import islice

from ..commands import Invocation, invocations
from ..errors import InvalidCommand
from ..gang import Gang
from .accelerate import Accelerate
from .base import UserLauncher
from .deepspeed import DeepSpeed
from .torchrun import Torchrun

_BY_PROGRAM = {program: kind for kind in (Torchrun, Accelerate, DeepSpeed) for program in kind.programs}
_MAX_LAUNCHERS = 64  # Any further launchers are checked when they start.


def recognise(
    invocation: Invocation, gang: Gang, environment: Mapping[str, str], directory: str | None
) -> UserLauncher | None:
    """Return the launcher that `invocation` is, if any.

    `directory` is where the program starts, or None if the worker's files cannot be read from here.
    """
    kind = _BY_PROGRAM.get(invocation.program)
    launcher = kind(invocation, gang, environment, directory) if kind else None
    return launcher if launcher and launcher.launches() else None


def find(command: Sequence[str], gang: Gang, environment: Mapping[str, str], *, in_worker: bool) -> list[UserLauncher]:
    """Return the launchers that `command` starts. Scripts and configuration files can be read only `in_worker`."""
    found = invocations(command, read_files=in_worker)
    launchers = (recognise(each, gang, environment, "." if in_worker else None) for each in found)
    return list(islice(filter(None, launchers), _MAX_LAUNCHERS))


def check(launchers: Sequence[UserLauncher], copies: int, *, watched: bool) -> None:
    """Raise InvalidCommand if running `copies` of a command with these launchers in a worker would split the gang.

    A script may choose among several launchers. If its processes will be `watched`, the one that it starts is checked
    then. Otherwise the script is refused only if all of its launchers would be.
    """
    refusals = [launcher.refusal(copies) for launcher in launchers]
    for launcher, refusal in zip(launchers, refusals):
        if refusal and (not launcher.invocation.conditional or (not watched and all(refusals))):
            raise InvalidCommand(refusal)
