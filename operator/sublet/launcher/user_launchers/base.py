"""What Sublet needs to know about each launcher that a user's command may start."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from typing import ClassVar, Mapping, Sequence

from ..commands import UNKNOWN, Invocation
from ..gang import Gang
from .options import Syntax, is_known, number, parse

_THIS_MACHINE = re.compile(r"|localhost|127(\.\d+){3}|0\.0\.0\.0|\[?::1?\]?")


def too_many_launchers(name: str, gang: Gang, copies: int) -> str:
    cure = (
        "Set processes: PerWorker, so that each worker runs the command once."
        if gang.framework == "pytorch"
        else "Set framework: pytorch, or start the script with python."
    )
    return (
        f"Sublet runs the command {copies} times in each worker, and each {name} would start its own processes. {cure}"
    )


class UserLauncher(ABC):
    """One start of a launcher, in one worker."""

    name: ClassVar[str]
    programs: ClassVar[Sequence[str]]  # its executables and modules
    syntax: ClassVar[Syntax]

    def __init__(
        self, invocation: Invocation, gang: Gang, environment: Mapping[str, str], directory: str | None
    ) -> None:
        self.invocation = invocation
        self.gang = gang
        self.environment = {**environment, **invocation.variables}
        self.directory = directory
        self.written = self.options = parse(self.arguments(), self.syntax)
        self.added: list[str] = []

    def arguments(self) -> Sequence[str]:
        """The options, the script and the script's arguments."""
        return self.invocation.arguments

    def launches(self) -> bool:
        return self.written.has_script

    def starts_ranks(self) -> bool:
        """Whether it starts a worker's processes itself, so that each worker must run it only once."""
        return True

    def gang_flags(self) -> Mapping[str, str | None]:
        """The flags that make it form the gang. A switch has the value None."""
        return {}

    @abstractmethod
    def fault(self) -> str | None:
        """What keeps this worker from joining the others, as the start of a sentence."""

    @abstractmethod
    def cure(self) -> str:
        """What a job with `framework: pytorch` should do about the fault."""

    def complete(self) -> None:
        """Add the gang's flags that the user left out. That is not possible inside a shell."""
        if not self.invocation.in_shell:
            missing = {name: value for name, value in self.gang_flags().items() if name not in self.written.values}
            self.added = [f"--{name}" if value is None else f"--{name}={value}" for name, value in missing.items()]
            self.options = parse([*self.added, *self.arguments()], self.syntax)

    def completed(self, command: Sequence[str]) -> list[str]:
        position = len(command) - len(self.arguments())
        return [*command[:position], *self.added, *command[position:]]

    def refusal(self, copies: int) -> str | None:
        if copies > 1 and self.starts_ranks():
            return too_many_launchers(self.name, self.gang, copies)
        pytorch = self.gang.framework == "pytorch"
        if not (pytorch or self.gang.workers > 1) or not (fault := self.fault()):
            return None
        cure = self.cure() if pytorch else f"Set framework: pytorch, and give {self.name} no flags about machines."
        gang = f"the job's {self.gang.workers} workers" if self.gang.workers > 1 else "the job's one worker"
        return f"{fault}, so {self.name} would not train on {gang} as one group. {cure}"

    def value(self, name: str, default: str = "") -> str:
        """An option's value. One that is absent may yet be in a variable that comes before the script."""
        return self.options.values.get(name, default if is_known(self.options.script) else UNKNOWN)

    def setting(self, name: str, value: str) -> str:
        """A setting in the user's own terms."""
        return f"--{name} is {value[:80] or 'empty'}" if name in self.options.values else f"--{name} is not given"

    def count_fault(self, name: str, value: str) -> str | None:
        return self.setting(name, value) if number(value) not in (None, self.gang.workers) else None

    def rank_fault(self, name: str, value: str) -> str | None:
        if number(value) in (None, self.gang.worker):
            return None
        return f"{self.setting(name, value)} in worker {self.gang.worker}"

    def address_fault(self, name: str, address: str) -> str | None:
        """Only worker 0 may look for worker 0 at an address of its own."""
        own_name = self.gang.host(self.gang.worker)
        own = _THIS_MACHINE.fullmatch(address) or address in (own_name, own_name.partition(".")[0])
        return self.setting(name, address) if own and self.gang.worker and address != self.gang.host(0) else None
