"""Long-running child processes that cannot outlive their parent."""

import subprocess
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from dev.console import DevError, say, tail
from dev.shell import Arg, search_path
from dev.waiting import wait_until


class Supervisor:
    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._children: dict[str, tuple[subprocess.Popen[bytes], Callable[[], subprocess.Popen[bytes]]]] = {}
        # The parent-death signal fires when the *thread* that forked ends, so fork from one that lasts.
        self._forker = ThreadPoolExecutor(1)

    def start(self, name: str, *command: Arg, env: Mapping[str, str] | None = None) -> int:
        """Start a child that logs to NAME.log, and return its process id."""
        spawn = partial(self._spawn, name, command, env or {})
        self._children[name] = (child := spawn(), spawn)
        return child.pid

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        """Wait, but fail at once, with its log, if a child exits."""

        def check() -> object:
            for name in self._exited():
                raise DevError(f"{name} exited. {tail(self._logs / f'{name}.log')}")
            return condition()

        wait_until(check, f"{what} (see the logs in {self._logs})")

    def restart_exited(self) -> None:
        for name in self._exited():
            say(f"{name} exited; starting it again")
            _, spawn = self._children[name]
            self._children[name] = (spawn(), spawn)

    def pid(self, name: str) -> int:
        return self._children[name][0].pid

    def stop(self, name: str) -> None:
        child, _ = self._children.pop(name)
        child.kill()
        child.wait()

    def close(self) -> None:
        for name in reversed(list(self._children)):
            self.stop(name)
        self._forker.shutdown()

    def _exited(self) -> list[str]:
        return [name for name, (child, _) in self._children.items() if child.poll() is not None]

    def _spawn(self, name: str, command: tuple[Arg, ...], env: Mapping[str, str]) -> subprocess.Popen[bytes]:
        def fork() -> subprocess.Popen[bytes]:
            self._logs.mkdir(parents=True, exist_ok=True)
            with (self._logs / f"{name}.log").open("ab") as log:
                return subprocess.Popen(
                    ["setpriv", "--pdeathsig", "KILL", *command],
                    env={"PATH": search_path(), **env},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    # Ctrl-C must reach only the parent, which may still need its children while it cleans up.
                    start_new_session=True,
                )

        return self._forker.submit(fork).result()
