"""kubectl, for one namespace of one cluster."""

import json
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from dev import shell
from dev.console import DevError
from dev.paths import BIN, KUBECONFIG, LOCAL

Json = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Kubectl:
    namespace: str
    kubeconfig: Path = KUBECONFIG

    def __call__(self, *arguments: str | Path, stdin: str = "") -> str:
        return shell.run(*self._command(), *arguments, stdin=stdin)

    def apply(self, *documents: Json) -> None:
        self("apply", "-f", "-", stdin="\n".join(map(json.dumps, documents)))

    def get(self, kind: str, name: str) -> Json:
        """Returns the object, or an empty dict if it does not exist."""
        found: Json = json.loads(self("get", kind, name, "--ignore-not-found", "-o", "json") or "{}")
        return found

    def items(self, kind: str, selector: str = "", *, everywhere: bool = False) -> list[Json]:
        options = f"--selector={selector}", f"--all-namespaces={everywhere}", "--output=json"
        found: list[Json] = json.loads(self("get", kind, *options))["items"]
        return found

    def status(self, kind: str, name: str) -> Json:
        found: Json = self.get(kind, name).get("status", {})
        return found

    def wait(self, what: str, probe: Callable[[], T | None], timeout: float = 240) -> T:
        """Polls `probe` until it returns a true value, and returns that. A time-out's error describes the namespace."""
        deadline = time.monotonic() + timeout
        while not (found := probe()):
            if time.monotonic() > deadline:
                raise DevError(f"Gave up after {timeout:.0f} s of waiting for {what}.\n{self.overview()}")
            time.sleep(0.5)
        return found

    def overview(self) -> str:
        return "\n".join(
            [
                self("get", "gtj,gpuloans,pods", "-o", "wide"),
                self("get", "nbq", "-o", "jsonpath={.items[*].status}"),
                self("events"),
            ]
        )

    @contextmanager
    def forwarded(self, target: str, port: int) -> Iterator[int]:
        """Runs `kubectl port-forward` to the target during the block, and yields the loopback port."""
        command = [*self._command(), "port-forward", "--address=127.0.0.1", target, f":{port}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
            try:
                line = process.stdout.readline() if process.stdout else ""
                if not (found := re.search(r"127\.0\.0\.1:(\d+)", line)):
                    raise DevError(f"Cannot reach {target}: {line.strip()}")
                yield int(found[1])
            finally:
                process.terminate()

    def _command(self) -> list[str]:
        options = {"kubeconfig": self.kubeconfig, "cache-dir": LOCAL / "kubectl", "namespace": self.namespace}
        return [str(BIN / "kubectl"), *(f"--{name}={value}" for name, value in options.items())]
