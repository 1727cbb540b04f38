"""What the training workloads share: their options, their learning-rate schedule and their check on the loss."""

import argparse
import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

from sublet_workloads.common.cli import positive_number, whole_number
from sublet_workloads.common.output import WorkloadError

WARM_UP = 0.15  # The fraction of the run over which the learning rate rises.


@dataclass(frozen=True)
class Options:
    data: Path | None
    epochs: int
    batch_size: int
    learning_rate: float
    seed: int
    checkpoint_seconds: float

    def settings(self) -> dict[str, int | str]:
        """Return the options that decide what each step trains on. A run can resume only with the same ones."""
        settings: dict[str, int | str] = {"--batch-size": self.batch_size, "--seed": self.seed}
        if self.data:
            with self.data.open("rb") as file:
                settings["--data"] = f"whose SHA-256 begins {hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"
        return settings


def add_options(parser: argparse.ArgumentParser, *, formats: str, epochs: int) -> None:
    """Add the common options. Each workload adds its own --batch-size and --learning-rate, whose meanings differ."""
    add = parser.add_argument
    add("--data", type=Path, help=f"your own data in place of the bundled: {formats}")
    add("--epochs", type=whole_number(1), default=epochs, help="passes over the training set")
    add("--seed", type=whole_number(0), default=0, help="decides the first weights and every batch")
    add("--checkpoint-seconds", type=positive_number, default=30, help="time between checkpoints")


def schedule(step: int, steps: int) -> float:
    """Return the fraction of the peak learning rate to use: a linear warm-up, then a linear decay."""
    progress = (step + 0.5) / steps
    return min(progress / WARM_UP, (1 - progress) / (1 - WARM_UP))


def rescale_step(batches: int, ranks: int, step: int, old_ranks: int) -> int:
    """Return the step at which a run goes on with another number of ranks, if each rank takes one batch in a step.

    `batches` is their number in an epoch. The run stays in its epoch, and repeats a few batches rather than skip any.
    """
    epoch, position = divmod(step, batches // old_ranks)
    return epoch * (batches // ranks) + position * old_ranks // ranks


def require_finite(loss: float, step: int) -> None:
    if not math.isfinite(loss):
        raise WorkloadError(f"the loss is {loss} at step {step}. Lower --learning-rate, and delete any checkpoint.")
