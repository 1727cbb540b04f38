"""Shows comparisons as tables, and as JSON."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import timedelta

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sublet.simulation.comparison import TITLES, Comparison
from sublet.simulation.outcome import Outcome, Waits
from sublet.simulation.scenario import Scenario
from sublet.text import count


def heading(scenario: Scenario) -> str:
    return f"{scenario.gpus:,} GPUs at {scenario.load:.0%} load"


def print_tables(comparisons: Sequence[Comparison], console: Console, *, by_team: bool = False) -> None:
    for comparison in comparisons:
        scenario = comparison.scenario
        work = f"{count(len(scenario.jobs), 'job')} and {count(len(scenario.users), 'modelled notebook user')}"
        console.print(Text(f"\n{heading(scenario)}: {work}", "bold"))
        for reason, number in scenario.left_out.items():
            console.print(Text(f"Left out, {reason}: {number:,}"))
        console.print(_table(comparison, by_team))


def _table(comparison: Comparison, by_team: bool) -> Table:
    outcomes = list(comparison.outcomes.values())
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column(overflow="fold")
    for name in comparison.outcomes:
        table.add_column(TITLES[name], justify="right", no_wrap=True)

    def row(label: str, cell: Callable[[Outcome], str]) -> None:
        table.add_row(Text(label), *map(cell, outcomes))

    def waits(groups: Callable[[Outcome], Sequence[tuple[str, Waits]]]) -> None:
        for line in zip(*map(groups, outcomes), strict=True):
            table.add_row(Text(f"  {line[0][0]}"), *(_mean_and_p95(each) for _, each in line))

    row("GPU use", lambda o: percent(o.gpu_use))
    row("  while work waits", lambda o: percent(o.use_while_work_waits))
    row("  of the GPUs wanted", lambda o: percent(o.use_of_wanted_gpus))
    row("Wait, min: mean/p95", lambda o: _mean_and_p95(o.wait))
    waits(lambda o: list(o.wait_by_size.items()))
    if by_team:
        table.add_row("Wait by team")
        waits(lambda o: list(o.wait_by_team.items()))
    row("Longest wait, min", lambda o: f"{o.wait.max_minutes:,}")
    row("Fairness", lambda o: percent(o.fairness))
    row("Preemptions", lambda o: f"{o.preemptions:,}")
    row("  that were moves", lambda o: f"{o.moves:,}")
    row("Start estimate's error, min", lambda o: f"{e.median_error_minutes:,.0f}" if (e := o.start_estimates) else "-")
    row("Recovered GPU-hours", lambda o: f"{o.recovered_gpu_hours:,.0f}")
    row("Interruptions", lambda o: f"{o.interruptions:,}")
    row("Notebook restarts", lambda o: f"{o.notebook_restarts:,}")
    row("  losing variables", lambda o: f"{o.variables_lost:,}")
    row("Users' wait, min", lambda o: f"{o.user_wait_minutes:,}")
    row("Replay, s: wall/CPU", lambda o: f"{o.wall_seconds:.0f}/{o.cpu_seconds:.0f}")
    return table


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _mean_and_p95(waits: Waits) -> str:
    return f"{waits.mean_minutes:,.{1 if waits.mean_minutes < 10 else 0}f}/{waits.p95_minutes:,}"


def as_json(comparisons: Sequence[Comparison]) -> str:
    clusters = [
        {
            "gpus": each.scenario.gpus,
            "nodes": each.scenario.nodes,
            "load": each.scenario.load,
            "period_minutes": each.scenario.period,
            "jobs": len(each.scenario.jobs),
            "notebook_users": len(each.scenario.users),
            "left_out": each.scenario.left_out,
            "schedulers": {name: asdict(outcome) for name, outcome in each.outcomes.items()},
        }
        for each in comparisons
    ]
    document = {"settings": asdict(comparisons[0].scenario.settings), "clusters": clusters}
    return json.dumps(document, indent=2, allow_nan=False, default=_plain)


def _plain(value: timedelta | frozenset[str]) -> object:
    return value / timedelta(minutes=1) if isinstance(value, timedelta) else sorted(value)
