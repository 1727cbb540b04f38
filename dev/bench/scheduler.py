"""Replays a trace at three loads under every scheduler, and checks Sublet's targets against backfill."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from dev.bench.synthetic import synthetic_trace
from dev.console import DevError
from dev.paths import LOCAL
from sublet.simulation.comparison import Comparison, compare
from sublet.simulation.csv_reader import BadTrace
from sublet.simulation.plot import draw
from sublet.simulation.replay import SCHEDULERS
from sublet.simulation.report import as_json, heading, percent, print_tables
from sublet.simulation.scenario import LOADS, Settings, TooLarge, Workload
from sublet.simulation.trace import read_trace


def targets(comparison: Comparison) -> Iterator[tuple[bool, str]]:
    backfill, sublet = comparison.outcomes["backfill"], comparison.outcomes["sublet"]

    def at_most(name: str, figure: float, times: float, baseline: float) -> tuple[bool, str]:
        return figure <= times * baseline, f"{name}: {figure:,.0f}, at most {times:g} times {baseline:,.0f}"

    use = sublet.use_of_wanted_gpus
    yield use is None or use >= 0.98, f"98% of the GPUs wanted are in use: {percent(use)}"
    yield at_most("mean wait", sublet.wait.mean_minutes, 1, backfill.wait.mean_minutes)
    for size in ("5-8 GPUs", "9+ GPUs"):
        if waits := sublet.wait_by_size.get(size):
            yield at_most(f"mean wait for {size}", waits.mean_minutes, 1.15, backfill.wait_by_size[size].mean_minutes)
    yield at_most("notebook restarts", sublet.notebook_restarts, 1, backfill.notebook_restarts)
    yield at_most("interruptions", sublet.interruptions, 0.5, backfill.interruptions)
    yield at_most("preemptions and moves, against the jobs", sublet.preemptions, 0.25, sublet.wait.jobs)
    yield sublet.wall_seconds < 300, f"replayed in 5 minutes: {sublet.wall_seconds:.0f} s"


def report(trace: Path | None) -> None:
    try:
        jobs = read_trace(trace.read_bytes()).jobs if trace else synthetic_trace()
        scenarios = list(map(Workload(jobs, Settings()).at_load, LOADS.values()))
    except (BadTrace, TooLarge, OSError) as error:
        raise DevError(f"{trace}: {error}") from None
    print(f"Replaying {trace or 'a synthetic trace; name a real one with TRACE='}", flush=True)
    comparisons = compare(scenarios, list(SCHEDULERS), Console(stderr=True))
    print_tables(comparisons, Console())
    at_full_load = comparisons[list(LOADS).index("full")]
    print(f"\nTargets on {heading(at_full_load.scenario)}")
    for met, figures in targets(at_full_load):
        print(f"  {'met' if met else 'MISSED':<8}{figures}")
    results = LOCAL / "bench"
    results.mkdir(parents=True, exist_ok=True)
    (results / "scheduler.json").write_text(as_json(comparisons))
    draw(comparisons, results / "scheduler.png")
    print(f"\nThe figures and a plot are in {results}")
