"""Replays scenarios under several schedulers, with a progress bar."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from sublet.simulation.outcome import Outcome
from sublet.simulation.replay import SCHEDULERS, replay
from sublet.simulation.scenario import Scenario

TITLES = {"fifo": "FIFO", "culler": "Culler", "backfill": "Backfill", "sublet": "Sublet", "oracle": "Oracle"}


@dataclass(frozen=True)
class Comparison:
    scenario: Scenario
    outcomes: Mapping[str, Outcome]
    """The outcome under each scheduler, by the scheduler's name."""


def compare(scenarios: Sequence[Scenario], schedulers: Sequence[str], console: Console) -> list[Comparison]:
    comparisons = []
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console, refresh_per_second=2) as bars:
        for scenario in scenarios:
            outcomes = {}
            for name in schedulers:
                bar = bars.add_task(f"{TITLES[name]} on {scenario.gpus:,} GPUs", total=len(scenario.jobs))
                outcomes[name] = replay(SCHEDULERS[name](scenario), partial(bars.advance, bar))
            comparisons.append(Comparison(scenario, outcomes))
    return comparisons
