"""Time work that a device may still be doing after the call has returned."""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

from sublet_workloads.common.cli import whole_number


@dataclass(frozen=True)
class Timer:
    warm_up: int
    rounds: int
    steps: int

    @staticmethod
    def add_options(parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add("--warm-up", type=whole_number(1), default=5, help="steps before timing, for tracing and autotuning")
        add("--rounds", type=whole_number(1), default=5, help="timed rounds; the median counts")
        add("--steps", type=whole_number(1), default=20, help="steps in a round")

    def steps_per_second(self, step: Callable[[], object], synchronise: Callable[[], object]) -> float:
        """Return the median rate. `synchronise` must return only when all the steps so far have finished."""

        def run(steps: int) -> float:
            started = time.perf_counter()
            for _ in range(steps):
                step()
            synchronise()
            return steps / (time.perf_counter() - started)

        run(self.warm_up)
        return statistics.median(run(self.steps) for _ in range(self.rounds))
