"""The steps of one worker: check the GPUs, wait for the other workers, run the training, and report."""

from __future__ import annotations

import json
import os
import shutil
import time
import traceback
from collections.abc import Sequence
from http import HTTPStatus

from .checkpoints import CheckpointWatch
from .commands import interpreter
from .container import training_environment
from .errors import Interrupted, InvalidCommand, LaunchError
from .frameworks import FRAMEWORKS
from .gang import GANG_VARIABLE, Gang
from .gpus.check import GpuCheck
from .gpus.usage import watch_usage
from .http_server import Handler, serve
from .keeping.archive import receive
from .keeping.fetch_code import fetch_code
from .keeping.keeper import Keeper
from .keeping.remote import OUTPUT_VARIABLE
from .loop import Loop
from .output import log_line
from .report import REPORT_PORT, Failure, Report, read_result
from .stacks import print_stacks
from .supervisor import Supervisor
from .user_launchers.watch import LauncherWatch
from .waiting import Waiter


def main(command: Sequence[str]) -> int:
    if list(command[:1]) == ["--stacks"]:
        return print_stacks()
    if list(command[:1]) == ["--unpack"]:
        return receive(*json.loads(command[1]))
    if list(command[:1]) == ["--fetch-code"]:
        return fetch_code(command[1])
    loop, report, keeper = Loop(), Report(), None
    try:
        gang = Gang.from_json(os.environ[GANG_VARIABLE])
        if not gang.host_network:  # The operator never connects to a node's address, so there is nobody to serve.
            _serve(report)
        if OUTPUT_VARIABLE in os.environ:
            keeper = Keeper(json.loads(os.environ[OUTPUT_VARIABLE]), gang, loop)
            keeper.start()
        try:
            _launch(gang, command, loop, report)
        finally:
            if keeper:
                keeper.finish(has_failed=report.failure is not None)
    except LaunchError as error:
        log_line(str(error))
        report.failure = Failure(time.time(), None, error.exit_code, str(error))
        report.invalid = isinstance(error, InvalidCommand)
    except Exception:
        log_line(f"The launcher failed.\n{traceback.format_exc()}")
        report.failure = report.failure or Failure(time.time(), None, 1, traceback.format_exc())
    # After a stop or a failure there is no result: the work is unfinished, and the file holds an earlier report.
    report.write_termination_log(b"" if report.failure or loop.stop_requested else read_result())
    if keeper:
        keeper.close()
    return report.failure.exit_code if report.failure else 0


def _launch(gang: Gang, command: Sequence[str], loop: Loop, report: Report) -> None:
    framework, environment = FRAMEWORKS[gang.framework](), training_environment()
    if gang.framework != "plain":
        framework.check(gang, command, environment, in_worker=True)
    _require_program(command)

    gpus, checkpoints = GpuCheck(gang, loop, report, environment), None
    if gang.worker == 0 and (folder := environment.get("SUBLET_CHECKPOINT_DIR")):
        checkpoints = CheckpointWatch(folder, report, lambda: loop.stop_requested)
    try:
        needs_gpu_count = framework.needs_gpu_count(gang, command)
        gpus.start(interpreter(command), framework.libraries(command), needed=needs_gpu_count)
        if gang.gpu_check == "Fail":
            _refuse_unusable_gpus(gpus, loop, report)
        elif needs_gpu_count:
            _wait_for_check(gpus, loop)
            if gpus.found_none:
                log_line(
                    "Found no usable GPU, so Accelerate will train on CPUs. ACCELERATE_USE_CPU in env overrides that."
                )
                environment = {**framework.without_gpus(), **environment}

        if gang.framework != "plain":  # A plain job's workers need not know of each other.
            framework.wait_for_peers(gang, environment, Waiter(loop, gang.wait_seconds))
        watch_usage(gang, report)
        processes = framework.processes(gang, command, environment)
        if gang.framework != "plain":
            loop.callbacks.append(LauncherWatch(gang, copies=len(processes)).poll)
        Supervisor(loop, report, gang.grace_seconds, other_children=gpus.pids).run(command, processes)

        gpus.resume()
        while not loop.stop_requested and (gpus.pids() or (not report.failure and framework.needed_by_peers())):
            loop.tick()
    finally:
        gpus.cancel()
        if checkpoints:
            checkpoints.finish()


def _require_program(command: Sequence[str]) -> None:
    """Check that the command exists, so that a mistake fails before the wait for the other workers."""
    if not command:
        raise LaunchError("There is no command to run. Set the job's command.", exit_code=127)
    if shutil.which(command[0]):
        return
    if os.sep in command[0] and os.path.exists(command[0]):
        raise LaunchError(f"{command[0]!r} is not executable. Put its interpreter first in the command.", exit_code=126)
    hint = "Give each word of the command as its own list item." if " " in command[0] else "Check the job's command."
    raise LaunchError(f"Command {command[0]!r} was not found in the image. {hint}", exit_code=127)


def _wait_for_check(gpus: GpuCheck, loop: Loop) -> None:
    while gpus.pids():
        for number in loop.tick():
            raise Interrupted(number)


def _refuse_unusable_gpus(gpus: GpuCheck, loop: Loop, report: Report) -> None:
    _wait_for_check(gpus, loop)
    if report.problem:
        report.refused = True
        raise LaunchError(f"The command was not run, because gpuCheck is Fail and it found {report.problem.reason}.")


def _serve(report: Report) -> None:
    class ReportHandler(Handler):
        def do_GET(self) -> None:
            if self.path == "/report":
                self.reply(HTTPStatus.OK, report.without_output().encode(), "application/json")
            else:
                self.reply(HTTPStatus.NOT_FOUND)

    port = int(os.environ.get("SUBLET_REPORT_PORT", REPORT_PORT))
    try:
        serve(ReportHandler, port, max_connections=16)
    except OSError as error:
        log_line(
            f"Cannot listen on port {port} ({error.strerror}), so the GPU report will appear only when the job ends."
        )
