"""What the operator puts in a pod so that the launcher runs there: files, a command and an environment."""

from __future__ import annotations

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from .commands import UNKNOWN, is_python
from .errors import InvalidCommand
from .frameworks import FRAMEWORKS
from .frameworks.horovod import STORE_PORT
from .frameworks.plain import MASTER_PORT
from .frameworks.tensorflow import WORKER_PORT
from .gang import GANG_VARIABLE, Gang
from .report import MAX_RESULT_BYTES, REPORT_PORT

__all__ = [
    "MAX_RESULT_BYTES",
    "MOUNT_PATH",
    "PORTS",
    "REPORT_PORT",
    "check_command",
    "environment",
    "files",
    "tool",
    "wrap",
]

MOUNT_PATH = "/opt/sublet-launcher"
# The TCP ports on which a worker may listen. With hostNetwork, they are ports of its node.
PORTS = (WORKER_PORT, STORE_PORT, REPORT_PORT, MASTER_PORT)

# A longer command is checked only in the worker, so that parsing it cannot stall the operator.
_MAX_CHECKED_CHARACTERS = 16 * 1024

# Run no site hooks from the user's packages, and write no bytecode. These are flags and not environment variables, so
# that the training processes do not inherit them.
_PYTHON_FLAGS = ("-S", "-B")

_NO_PYTHON = (
    "Sublet starts training through a launcher that needs Python 3.9 or later, and this image has none on its PATH. "
    "Start the command with the full path of your interpreter, or use framework: plain."
)

# Kubernetes rewrites "$(" and "$$" in a command, so this script uses neither.
_TRY_PYTHON = f"""\
case "$2" in *python|*python[0-9]*) sublet_own="$2";; esac
for sublet_python in "${{sublet_own:-python3}}" python3 python; do
  if "$sublet_python" -S -c 'import sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null; then
    exec "$sublet_python" {" ".join(_PYTHON_FLAGS)} "$@"
  fi
done
"""
_OR_GO_WITHOUT = """\
echo 'sublet: Warning: the image has no Python 3.9 or later, so no log and no file of this worker is kept.' >&2
shift
exec "$@"
"""
_OR_FAIL = f"""\
echo 'sublet: {_NO_PYTHON}' >&2
printf '{{"sublet":1,"visible":null,"used":null,"problem":null,"refused":false,\
"failure":{{"time":%s,"rank":null,"exitCode":127,"output":"{_NO_PYTHON}"}}}}' \
"`date +%s 2>/dev/null || echo 0`" >"${{SUBLET_TERMINATION_LOG:-/dev/termination-log}}"
exit 127
"""


def files() -> dict[str, str]:
    """Return the launcher's source files by relative path, to be mounted at `MOUNT_PATH`."""
    root = Path(__file__).parent
    return {
        path.relative_to(root).as_posix(): path.read_text(encoding="utf-8")
        for path in sorted(root.rglob("*.py"))
        if path != Path(__file__)
    }


def wrap(command: Sequence[str], *, optional: bool = False) -> list[str]:
    """Return the container command that runs the user's `command`, and any `args` after it, under the launcher.

    If the launcher is `optional`, an image without a Python that is new enough runs the command by itself.
    """
    boot = f"{MOUNT_PATH}/boot.py"
    if command and is_python(command[0]) and not optional:
        return [command[0], *_PYTHON_FLAGS, boot, *command]
    script = _TRY_PYTHON + (_OR_GO_WITHOUT if optional else _OR_FAIL)
    return ["/bin/sh", "-c", script, "sublet", boot, *command]


def tool(*words: str) -> list[str]:
    """Return the command that runs one of the launcher's tools in a worker. Unlike `wrap`, it writes no report."""
    absent = "echo 'This worker runs without the launcher, which needs a command and Python 3.9 or later.' >&2; exit 1"
    script = f'if [ -e "$1" ]; then\n{_TRY_PYTHON}fi\n{absent}'
    return ["/bin/sh", "-c", script, "sublet", f"{MOUNT_PATH}/boot.py", *words]


def check_command(
    command: Sequence[str],
    args: Sequence[str],
    env: Sequence[Mapping[str, Any]],
    *,
    framework: str,
    workers: int,
    gpus_per_worker: int,
    processes: str,
) -> None:
    """Raise ValueError, with the cure, if a container with these fields would not train as one gang.

    This reads no files, so a launcher inside a script is found only later, in the worker.
    """
    if sum(len(word) + 1 for word in (*command, *args)) > _MAX_CHECKED_CHARACTERS:
        return
    variables = tuple((variable["name"], str(variable.get("value", UNKNOWN))) for variable in env)
    # An image's entrypoint often runs its arguments. Sublet cannot add flags to those, so treat them as a shell's.
    words = (*command, *args) if command else ("sh", "-c", shlex.join(args))
    gang = Gang(framework, 0, workers, "worker-{}.job", gpus_per_worker, "", processes, "Skip", 0, 0)
    if refusal := _refusal(gang, words, variables):
        raise ValueError(refusal)


@lru_cache(maxsize=16)  # The operator checks the command again for each pod that it builds.
def _refusal(gang: Gang, words: tuple[str, ...], variables: tuple[tuple[str, str], ...]) -> str | None:
    # A hard-coded rank is right for at most one worker, so checking two workers is enough.
    for worker in range(min(gang.workers, 2)):
        try:
            FRAMEWORKS[gang.framework]().check(replace(gang, worker=worker), words, dict(variables), in_worker=False)
        except InvalidCommand as error:
            return str(error)
    return None


def environment(gang: Gang, *, launched: bool) -> dict[str, str]:
    """Return the container's variables: the launcher's if it is `launched`, and otherwise those for one process.

    Raise ValueError for a framework that cannot start without the launcher.
    """
    launcher = {GANG_VARIABLE: gang.to_json()} if launched else {}
    # A plain job's command can refer to these variables, and runs without the launcher if it must.
    alone = FRAMEWORKS[gang.framework]().worker_environment(gang) if gang.framework == "plain" or not launched else {}
    return {**alone, **launcher}
