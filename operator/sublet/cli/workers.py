"""`sublet exec`, `port-forward` and `stacks`."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Annotated

import typer

from sublet.cli.errors import BAD_INPUT, fail, note
from sublet.cli.jobs import JobName
from sublet.cli.options import Context, Kubeconfig, Namespace, connect, name_of
from sublet.text import strip_controls

Worker = Annotated[int, typer.Option(min=0, help="Which worker.")]
_SHELL = ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash || exec sh"]


def exec_(
    name: JobName,
    command: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND]", show_default=False)] = None,
    worker: Worker = 0,
    stdin: Annotated[bool, typer.Option("--stdin", "-i", help="Pass standard input to it.")] = False,
    tty: Annotated[bool, typer.Option("--tty", "-t", help="Give it a terminal.")] = False,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Run a command in a worker, and exit with its exit code. With no command, open a shell."""
    job = connect(namespace, context, kubeconfig).job(name_of("job", name))
    tty = (tty or not command) and sys.stdin.isatty()
    typed = open(0, "rb", buffering=0, closefd=False) if stdin or tty or not command else None  # noqa: SIM115
    with _raw_terminal() if tty else nullcontext():
        ended = job.exec(
            command or _SHELL, worker=worker, stdin=typed, stdout=sys.stdout.buffer, stderr=sys.stderr.buffer, tty=tty
        )
    raise typer.Exit(ended.returncode)


@contextmanager
def _raw_terminal() -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import termios
    import tty

    before = termios.tcgetattr(0)
    try:
        tty.setraw(0)
        yield
    finally:
        termios.tcsetattr(0, termios.TCSADRAIN, before)


def port_forward(
    name: JobName,
    ports: Annotated[
        str, typer.Argument(metavar="[LOCAL:]PORT", help="With :PORT, any free local port.", show_default=False)
    ],
    worker: Worker = 0,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Reach a port of a worker, such as TensorBoard's, on this machine."""
    if not (found := re.fullmatch(r"(?:(\d{0,5}):)?(\d{1,5})", ports)):
        fail(f"port: {ports!r} is not PORT or LOCAL:PORT, such as 6006", BAD_INPUT)
    job = connect(namespace, context, kubeconfig).job(name_of("job", name))
    port, local = int(found[2]), int(found[2] if found[1] is None else found[1] or 0)
    try:
        forward = job.port_forward(port, local_port=local, worker=worker)
    except OSError as error:
        fail(f"cannot listen on port {local} ({error.strerror}); use :{port} for any free one")
    with forward:
        typer.echo(f"Forwarding from 127.0.0.1:{forward.port} -> {port}")
        note(f"job {job.name} has ended ({job.wait().phase})")


def stacks(
    name: JobName,
    worker: Annotated[int | None, typer.Option(min=0, help="Only this worker's.")] = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Print the Python stack of every rank, to see where a job is stuck. The job goes on."""
    job = connect(namespace, context, kubeconfig).job(name_of("job", name))
    for index, text in job.stacks(worker=worker).items():
        typer.echo(f"--- worker {index} ---\n{strip_controls(text).rstrip()}\n")
