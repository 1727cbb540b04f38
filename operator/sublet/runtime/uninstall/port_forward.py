"""Reaches pods from outside the cluster, through `kubectl port-forward`."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path

from sublet.cluster.pod import Pod
from sublet.jupyter import JupyterError


class Tunnels:
    def __init__(self, kubeconfig: Path) -> None:
        self._kubeconfig = kubeconfig
        self._open: dict[str, tuple[asyncio.subprocess.Process, int]] = {}
        self._drains: set[asyncio.Task[bytes]] = set()

    async def route(self, pod: Pod, port: int) -> tuple[str, int]:
        known = self._open.get(pod.uid)
        if known is None or known[0].returncode is not None:  # kubectl exits when a connection is refused
            known = self._open[pod.uid] = await self._forward(pod, port)
        return "127.0.0.1", known[1]

    async def close(self) -> None:
        for process, _ in self._open.values():
            with suppress(ProcessLookupError):
                process.terminate()
            await process.wait()

    async def _forward(self, pod: Pod, port: int) -> tuple[asyncio.subprocess.Process, int]:
        options = f"--kubeconfig={self._kubeconfig}", f"--namespace={pod.namespace}", "--address=127.0.0.1"
        try:
            process = await asyncio.create_subprocess_exec(
                *("kubectl", "port-forward", *options, f"pod/{pod.name}", f":{port}"),
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
            )
        except OSError as error:
            raise JupyterError("kubectl, which reaches pods from outside the cluster, is not on PATH") from error
        assert process.stdout
        line = (await process.stdout.readline()).decode(errors="replace")
        drain = asyncio.create_task(process.stdout.read())  # kubectl prints a line for each connection.
        self._drains.add(drain)
        drain.add_done_callback(self._drains.discard)
        if found := re.search(r"127\.0\.0\.1:(\d+)", line):
            return process, int(found[1])
        raise JupyterError(f"kubectl port-forward failed: {line.strip()}")
