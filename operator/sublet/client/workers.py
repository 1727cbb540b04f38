"""Reaches into the workers of a running job."""

import os
import queue
import select
import shutil
import socket
import socketserver
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import IO, TYPE_CHECKING, Any

from sublet.api import GpuTrainingJob, names
from sublet.api.base import Json
from sublet.client._kube.http import Api, path
from sublet.client.errors import BadInput, Forbidden, SubletError

if TYPE_CHECKING:
    from sublet.client._kube.streams import Process


class Workers:
    def __init__(self, api: Api, job: GpuTrainingJob) -> None:
        self._api, self._job = api, job
        selector = f"{names.JOB_LABEL}={job.name},{names.ATTEMPT_LABEL}={job.status.attempt}"
        pods = filter(self._is_running, api.items(path("v1", "pods", job.namespace), {"labelSelector": selector}))
        found = ((int(pod["metadata"]["labels"][names.WORKER_LABEL]), pod["metadata"]["name"]) for pod in pods)
        self.running: dict[int, str] = dict(sorted(found))
        """The names of the pods whose trainer is running, by worker."""

    def _is_running(self, pod: Json) -> bool:
        states = {each["name"]: each["state"] for each in pod["status"].get("containerStatuses", ())}
        is_own = any(owner["uid"] == self._job.uid for owner in pod["metadata"].get("ownerReferences", ()))
        return is_own and "running" in states.get(names.TRAINER_CONTAINER, ())

    def pod(self, worker: int) -> str:
        job = self._job
        if not 0 <= worker < job.spec.workers:
            raise BadInput(f"worker: job {job.name} has the workers 0 to {job.spec.workers - 1}")
        if worker not in self.running:
            stands = f"{job.status.phase or 'Queued'}: {job.status.message}".rstrip(": ")
            raise SubletError(f"worker {worker} of job {job.name} is not running. The job is {stands}")
        return self.running[worker]

    def start(self, worker: int, command: Sequence[str], *, stdin: bool = False, tty: bool = False) -> "Process":
        from sublet.client._kube.streams import Process

        return Process(
            self._api, self._job.namespace, self.pod(worker), names.TRAINER_CONTAINER, command, stdin=stdin, tty=tty
        )

    def run_in_each(self, workers: Sequence[int], command: Sequence[str]) -> list[str]:
        """Returns each worker's output, or why there is none. One worker that fails does not hide the others."""

        def run(worker: int) -> str:
            try:
                with self.start(worker, command) as process:
                    return (process.readall() + process.errors()).decode(errors="replace")
            except SubletError as error:
                if isinstance(error, Forbidden):
                    raise
                return f"{error}\n"

        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(run, workers))

    def connect(self, worker: int, port: int) -> socket.socket:
        from sublet.client._kube.streams import connect_to_port

        return connect_to_port(self._api, self._job.namespace, self.pod(worker), port)


def relay(process: "Process", stdin: IO[bytes] | None, stdout: IO[bytes], stderr: IO[bytes], *, tty: bool) -> int:
    """Connects a command to local streams until it ends, and returns its exit code."""
    typed: queue.Queue[bytes] = queue.Queue(4)

    def read(source: IO[bytes]) -> None:
        while True:
            typed.put(chunk := source.read(2**16))
            if not chunk:
                return

    if stdin:
        threading.Thread(target=read, args=(stdin,), daemon=True).start()
    size = os.terminal_size((0, 0))
    while process.running:
        if tty and size != (size := shutil.get_terminal_size()):
            process.resize(*size)
        for stream, data in ((stdout, process.poll(0.02 if typed.empty() else 0)), (stderr, process.errors())):
            if data:
                stream.write(data)
                stream.flush()
        with suppress(queue.Empty, BrokenPipeError):
            if not process.write(typed.get_nowait()):
                process.end_input()
    stdout.write(process.poll(0))
    return process.wait()


class PortForward(socketserver.ThreadingTCPServer):
    """Listens on loopback, and passes each connection to a worker. `port` is the local one."""

    daemon_threads, allow_reuse_address, block_on_close = True, os.name == "posix", False

    def __init__(self, connect: Callable[[], socket.socket], local_port: int) -> None:
        self._connect = connect
        super().__init__(("127.0.0.1", local_port), socketserver.BaseRequestHandler)
        self.port: int = self.server_address[1]
        threading.Thread(target=self.serve_forever, args=(0.1,), daemon=True).start()

    def finish_request(self, request: Any, client_address: object) -> None:
        with suppress(OSError, SubletError), closing(self._connect()) as remote:
            while True:
                source = select.select([request, remote], [], [])[0][0]
                if not (data := source.recv(2**16)):
                    return
                (remote if source is request else request).sendall(data)

    def server_close(self) -> None:
        if hasattr(self, "port"):
            self.shutdown()
        super().server_close()
