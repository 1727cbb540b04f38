"""Runs the `sublet` command as a process, in a way that can never fall back to the developer's own kubeconfig."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from dev.paths import LOCAL

INSTALLED = Path(sys.executable).with_name("sublet")


@dataclass(frozen=True)
class Sublet:
    kubeconfig: Path = LOCAL / "no-kubeconfig"
    namespace: str | None = None
    program: Path = INSTALLED
    env: dict = field(default_factory=dict)

    def __call__(self, *words, code=0, stdin="", cwd=None):
        done = subprocess.run(self._words(words), input=stdin, capture_output=True, text=True, env=self._env(), cwd=cwd)
        assert "Traceback" not in done.stderr or "its last output" in done.stderr, done.stderr
        assert code is None or done.returncode == code, f"{done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *words, **options):
        return json.loads(self(*words, "-o", "json", **options).stdout)

    def rows(self, *words):
        return [line.split() for line in self(*words).stdout.splitlines()]

    @contextmanager
    def started(self, *words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(self._words(words), env=self._env(), **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def _words(self, words):
        return [self.program, *(("-n", self.namespace) if self.namespace else ()), *map(str, words)]

    def _env(self):
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("KUBERNETES_", "PYTHON"))}
        return kept | {"KUBECONFIG": str(self.kubeconfig), "COLUMNS": "200"} | self.env
