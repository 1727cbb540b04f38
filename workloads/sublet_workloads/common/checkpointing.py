"""Count a run's steps, resume from a checkpoint, and write checkpoints at intervals and on SIGTERM.

Every rank holds the same state, so only rank 0 uses the volume.
"""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

from sublet_workloads.common import output, sigterm
from sublet_workloads.common.checkpoint_dir import Volume
from sublet_workloads.common.distributed import Gang

_RANKS = "at world size"


class State(Protocol):
    """A framework's weights and optimiser."""

    checkpoint_name: str

    def dump(self, header: Mapping[str, Any]) -> bytes: ...

    def load(self, content: bytes) -> Mapping[str, Any]:
        """Load the state from a dump, and return the dump's header."""


@dataclass
class Progress:
    gang: Gang
    volume: Volume | None
    state: State
    settings: Mapping[str, int | str]
    interval: float
    convert_step: Callable[[int, int], int] | None = None
    """For a run whose steps depend on its number of ranks: maps a step and the ranks that made it to a step here."""
    step: int = 0
    first_step: int = 0
    _sigterm: sigterm.Termination = field(default_factory=sigterm.Termination)
    _saved_at: float = field(default_factory=time.monotonic)

    @contextmanager
    def training(self) -> Iterator[None]:
        """Resume from the last checkpoint, if there is one. Write another when the block ends without an error."""
        self._resume()
        with self._sigterm:
            yield
            self._save()

    def advance(self) -> None:
        """Count a step. Every rank calls this after each one. If any has had SIGTERM, they checkpoint and exit."""
        self.step += 1
        # The signal reaches the ranks at different times. If one exited alone, the rest would hang in a collective.
        if self.gang.any(self._sigterm.requested):
            self._save()
            self.gang.wait()
            output.say(f"rank {self.gang.rank} stopped after step {self.step}{', checkpointed' if self.volume else ''}")
            sys.exit(sigterm.EXIT_CODE)
        if time.monotonic() - self._saved_at >= self.interval:
            self._save()

    def _save(self) -> None:
        if self.volume and self.gang.is_leader:
            ranks = {_RANKS: self.gang.size} if self.convert_step else {}
            header = {"step": self.step, "settings": {**self.settings, **ranks}}
            self.volume.write(self.state.checkpoint_name, self.state.dump(header))
        self._saved_at = time.monotonic()

    def _resume(self) -> None:
        if not self.volume:
            return
        name = self.state.checkpoint_name
        content = self.volume.read(name) if self.gang.is_leader else None
        if not self.gang.any(content is not None):
            return
        content, path = self.gang.from_leader(content or b""), self.volume.directory / name
        try:
            header = self.state.load(content)
            step, settings = int(header["step"]), dict(header["settings"])
            ranks = int(settings.pop(_RANKS, self.gang.size))
        except Exception as error:  # A damaged file can raise almost any exception.
            raise output.WorkloadError(
                f"{path} is damaged, or is for another model ({type(error).__name__}). Delete it to start again."
            ) from error
        if settings != self.settings:
            raise output.WorkloadError(
                f"{path} is from a run with {_describe(settings)}, and this one has {_describe(self.settings)}. "
                "Use the same, or delete it to start again."
            )
        self.step = self.first_step = step = self.convert_step(step, ranks) if self.convert_step else step
        if self.gang.is_leader:
            output.say(f"resuming after step {step}")


def _describe(settings: Mapping[str, object]) -> str:
    return " ".join(f"{name} {value}" for name, value in settings.items())
