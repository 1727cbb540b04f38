"""Runs the launcher as a container would: from a ConfigMap's files, with the operator's command and variables."""

import json
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
import urllib.request
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sublet.launcher import delivery
from sublet.launcher.gang import Gang

PYTHON = os.environ.get("SUBLET_TEST_LAUNCHER_PYTHON", sys.executable)
TIMEOUT = 60
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))

GANG = Gang(
    framework="pytorch",
    worker=0,
    workers=1,
    host_pattern="127.0.0.1",
    gpus_per_worker=1,
    gpu_resource="nvidia.com/gpu",
    processes="PerGpu",
    gpu_check="Skip",
    grace_seconds=300,
    wait_seconds=300,
)

# What every training script in these tests starts with.
PRELUDE = """\
import json, os, signal, subprocess, sys, time
rank = int(os.environ.get("RANK", os.environ.get("HOROVOD_RANK", 0)))
def mark(name, text=""):
    with open(f".{name}.{os.getpid()}", "w") as file:
        file.write(str(text))
    os.rename(file.name, name)
def wait_for(name):
    while not os.path.exists(name):
        time.sleep(0.01)
def alive(pid):
    return os.path.exists(f"/proc/{pid}")
"""
DUMP_ENVIRONMENT = "mark(f'env-{os.getpid()}', json.dumps(dict(os.environ)))"


def gang(**changes):
    return replace(GANG, **changes)


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def mount_config_map(directory):
    """Lay the files out as the kubelet does, with links that lead through `..data` to a dated directory."""
    for path, source in delivery.files().items():
        file = directory / "..2026_01_01" / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(source)
    (directory / "..data").symlink_to("..2026_01_01")
    for entry in (directory / "..data").iterdir():
        (directory / entry.name).symlink_to(Path("..data", entry.name))


class Node:
    """Starts workers that share one working directory."""

    def __init__(self, directory, mount):
        self.directory = directory
        self.mount = mount
        self.workers = []

    def write(self, name, text, executable=False):
        file = self.directory / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))
        file.chmod(0o755 if executable else 0o644)
        return file

    def script(self, body, name="train.py"):
        self.write(name, PRELUDE + textwrap.dedent(body))
        return [PYTHON, "-S", name]

    def start(self, command, env=None, **changes):
        self.workers.append(Worker(self, command, gang(**changes), env or {}))
        return self.workers[-1]

    def run(self, command, env=None, **changes):
        worker = self.start(command, env, **changes)
        worker.wait()
        return worker

    def has(self, name):
        return (self.directory / name).exists()

    def wait_for(self, *names):
        eventually(lambda: all(map(self.has, names)))

    def read(self, name):
        return (self.directory / name).read_text()

    def environments(self, order_by=None):
        dumps = [json.loads(file.read_text()) for file in self.directory.glob("env-*")]
        return sorted(dumps, key=lambda dump: int(dump.get(order_by, 0)))


class Worker:
    def __init__(self, node, command, gang, env):
        self._files = node.directory / f"worker-{len(node.workers)}"
        self._files.mkdir()
        self.environment = {
            "PATH": f"{node.directory}/bin:{Path(PYTHON).parent}:/usr/bin:/bin",
            "HOME": str(node.directory),
            "SUBLET_BIND_ADDRESS": "127.0.0.1",
            "SUBLET_REPORT_PORT": "0",
            "SUBLET_TERMINATION_LOG": str(self._files / "termination-log"),
            **delivery.environment(gang, launched=True),
            **{name: str(value) for name, value in env.items()},
        }
        wrapped = [word.replace(delivery.MOUNT_PATH, str(node.mount)) for word in delivery.wrap(command)]
        with open(self._files / "stdout", "wb") as stdout, open(self._files / "stderr", "wb") as stderr:
            self.process = subprocess.Popen(
                wrapped,
                env=self.environment,
                cwd=node.directory,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )

    def wait(self):
        return self.process.wait(TIMEOUT)

    def signal(self, number=signal.SIGTERM):
        self.process.send_signal(number)

    def destroy(self):
        if self.process.poll() is None:
            # Stop the launcher first, or it could start a trainer after the list is made, and leave it running.
            self.process.send_signal(signal.SIGSTOP)
            if self.process.returncode is None:
                os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)
            for pid in _family(self.process.pid):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.process.wait()

    @property
    def exit_code(self):
        return self.process.poll()

    @property
    def stdout(self):
        return (self._files / "stdout").read_bytes()

    @property
    def stderr(self):
        return (self._files / "stderr").read_text(errors="replace")

    @property
    def termination_message(self):
        return (self._files / "termination-log").read_bytes()

    @property
    def report(self):
        return json.loads(self.termination_message)

    def served_report(self):
        """Fetch the report over HTTP. It is empty until the launcher listens."""
        url = f"http://127.0.0.1:{self.environment['SUBLET_REPORT_PORT']}/report"
        with suppress(OSError), LOOPBACK.open(url) as response:
            return json.load(response)
        return {}


def _family(pid):
    children = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == pid:
                children.append(int(stat.parent.name))
    return [pid, *(descendant for child in children for descendant in _family(child))]
