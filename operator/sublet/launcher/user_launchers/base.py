"""What Sublet needs to know about each launcher that a user's command may start."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, cast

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
    """One invocation of a launcher, in one worker."""

    name: ClassVar[str]
    programs: ClassVar[Sequence[str]]  # The names of its executables and modules.
    syntax: ClassVar[Syntax]

    def __init__(
        self, invocation: Invocation, gang: Gang, environment: Mapping[str, str], directory: str | None
    ) -> None:
        self.invocation = invocation
        self.gang = gang
        self.environment: Mapping[str, str] = ChainMap(cast(Any, invocation.variables), cast(Any, environment))
        self.directory = directory
        self.written = self.options = parse(self.arguments(), self.syntax)
        self.added: list[str] = []

    def arguments(self) -> Sequence[str]:
        """Return the launcher's options, the script and the script's arguments."""
        return self.invocation.arguments

    def launches(self) -> bool:
        return self.written.has_script

    def starts_ranks(self) -> bool:
        """Return whether it starts a worker's processes itself, so that each worker must run it only once."""
        return True

    def gang_flags(self) -> Mapping[str, str | None]:
        """Return the flags that make it form the gang. A flag that takes no value maps to None."""
        return {}

    @abstractmethod
    def fault(self) -> str | None:
        """Return the setting that keeps this worker from joining the others, as the start of a sentence."""

    @abstractmethod
    def cure(self) -> str:
        """Return how a job with `framework: pytorch` should correct the fault."""

    @abstractmethod
    def local_count(self) -> tuple[str, int | None]:
        """Return the option that sets the number of processes in this worker, and that number if it is known."""

    @property
    def gpus(self) -> int:
        """The number of GPUs that the launcher will find in this worker."""
        visible = self.environment.get("CUDA_VISIBLE_DEVICES", UNKNOWN)
        listed = len(visible.split(",")) if is_known(visible) else self.gang.gpus_per_worker
        return min(listed, self.gang.gpus_per_worker)

    @property
    def one_process_per_gpu(self) -> bool:
        """Whether the job sets the number of processes. Otherwise the launcher's flags decide it."""
        return self.gang.processes == "PerGpu" and self.gpus > 0

    def complete(self) -> None:
        """Add the gang's flags that the user left out. This is not possible inside a shell."""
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
        if not (pytorch or self.gang.workers > 1):
            return None
        if not (fault := self.fault()):
            return self._count_refusal() if pytorch else None
        cure = self.cure() if pytorch else f"Set framework: pytorch, and give {self.name} no flags about machines."
        gang = f"the job's {self.gang.workers} workers" if self.gang.workers > 1 else "the job's one worker"
        return f"{fault}, so {self.name} would not train on {gang} as one group. {cure}"

    def _count_refusal(self) -> str | None:
        name, count = self.local_count()
        if (
            self.gang.workers == 1
            or not self.one_process_per_gpu
            or count in (None, self.gpus, self.gang.gpus_per_worker)
        ):
            return None
        return (
            f"{self.setting(name, self.value(name))}, so {self.name} would start {count} in each worker, but the job "
            f"asks for {self.gpus}, one process for each GPU. Correct that number, or set processes: PerWorker to "
            "choose it yourself."
        )

    def value(self, name: str, default: str = "") -> str:
        """Return an option's value. An absent option is unknown if a shell variable comes before the script."""
        return self.options.values.get(name, default if is_known(self.options.script) else UNKNOWN)

    def setting(self, name: str, value: str) -> str:
        """Describe a setting in the way that the user wrote it."""
        return f"--{name} is {value[:80] or 'empty'}" if name in self.options.values else f"--{name} is not given"

    def count_fault(self, name: str, value: str) -> str | None:
        return self.setting(name, value) if number(value) not in (None, self.gang.workers) else None

    def rank_fault(self, name: str, value: str) -> str | None:
        if number(value) in (None, self.gang.worker):
            return None
        return f"{self.setting(name, value)} in worker {self.gang.worker}"

    def address_fault(self, name: str, address: str) -> str | None:
        """Check that the rendezvous address is that of worker 0."""
        if _names_host(address, self.gang.host(0)):
            return None
        if _THIS_MACHINE.fullmatch(address) or _names_host(address, self.gang.host(self.gang.worker)):
            return self.setting(name, address) if self.gang.worker else None
        # A script can look up other addresses of worker 0, but a hard-coded one must belong to another cluster.
        # "$(NAME)" is hard-coded too: Kubernetes leaves it unexpanded if the job's env lacks the name.
        hard_coded = is_known(address) or (self.directory is not None and not self.invocation.in_shell)
        supplied = self.environment.get("MASTER_ADDR", UNKNOWN)
        foreign = self.gang.framework == "pytorch" and hard_coded and is_known(supplied) and address != supplied
        return (
            self.setting(name, address) if foreign and self.gang.workers > 1 and not self.invocation.running else None
        )

    def random_fault(self, name: str, *, zero_is_random: bool = True) -> str | None:
        """Check for a port or an id that each worker would choose at random for itself."""
        value = self.value(name)
        random = re.search(r"\$\{?RANDOM\b", value) or (zero_is_random and value.rpartition(":")[2] == "0")
        return self.setting(name, value) if random and self.gang.workers > 1 else None


def _names_host(address: str, host: str) -> bool:
    return address in (host, host.partition(".")[0]) or address.startswith(f"{host}.")
