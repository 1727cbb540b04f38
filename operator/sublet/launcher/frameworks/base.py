"""The interface that a framework implements."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .. import user_launchers
from ..gang import Gang
from ..waiting import Waiter


@dataclass(frozen=True)
class Process:
    """One copy of the user's command."""

    rank: int | None  # None for a user's launcher, such as torchrun, which starts ranks of its own.
    environment: dict[str, str]
    command: Sequence[str] | None = None  # The user's command with flags added, if it needs any.


class Framework(ABC):
    """One instance serves one launch. `main` calls `check`, `wait_for_peers`, `processes` and `needed_by_peers`."""

    @abstractmethod
    def worker_environment(self, gang: Gang) -> dict[str, str]:
        """Return the variables for a container that runs one process, without the launcher."""

    def libraries(self, command: Sequence[str]) -> Sequence[str]:
        """Return the libraries for the GPU check to try, from those that `gpus.probe` knows. The best result counts."""
        return ()

    def check(self, gang: Gang, command: Sequence[str], environment: Mapping[str, str], *, in_worker: bool) -> None:
        """Raise InvalidCommand for a command that cannot work. Files are read only when this runs `in_worker`."""
        environment = {**self.worker_environment(gang), **environment}
        launchers = user_launchers.find(command, gang, environment, in_worker=in_worker)
        user_launchers.check(launchers, copies=1, watched=gang.framework != "plain")

    def needs_gpu_count(self, gang: Gang, command: Sequence[str]) -> bool:
        """Return whether the command must wait for the GPU check, and get `without_gpus` if that finds no GPU."""
        return False

    def without_gpus(self) -> dict[str, str]:
        """Return the variables that keep the processes in one group when they have no GPU to use."""
        return {}

    def wait_for_peers(self, gang: Gang, environment: Mapping[str, str], waiter: Waiter) -> None:
        """Return once the training processes will be able to find their peers."""
        waiter.until_resolved(gang.hosts)

    def processes(self, gang: Gang, command: Sequence[str], environment: Mapping[str, str]) -> list[Process]:
        """Return the processes to start in this pod. `environment` is the container's, with the user's settings."""
        return [Process(gang.worker, {**self.worker_environment(gang), **environment})]

    def needed_by_peers(self) -> bool:
        """Return whether other workers still depend on this launcher, after its own processes have succeeded."""
        return False


def thread_limit(processes: int) -> dict[str, str]:
    """Limit threads as torchrun does. Several processes with a thread for every core would overload the node."""
    return {"OMP_NUM_THREADS": "1"} if processes > 1 else {}
