"""Replays a trace at three loads under Sublet, FIFO, an idle culler and an oracle, and checks Sublet's targets."""

from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from dev.bench.synthetic import synthetic_trace
from dev.console import DevError
from dev.paths import LOCAL
from sublet.simulation.comparison import Comparison, compare
from sublet.simulation.csv_reader import BadTrace
from sublet.simulation.meter import WELL_USED
from sublet.simulation.plot import draw
from sublet.simulation.replay import SCHEDULERS
from sublet.simulation.report import as_json, heading, percent, print_tables
from sublet.simulation.scenario import LOADS, Settings, TooLarge, Workload
from sublet.simulation.trace import read_trace


def targets(comparison: Comparison) -> Iterator[tuple[bool, str]]:
    fifo, culler, sublet, oracle = (comparison.outcomes[name] for name in ("fifo", "culler", "sublet", "oracle"))
    use, recovered, bound = sublet.use_of_wanted_gpus, sublet.recovered_gpu_hours, oracle.recovered_gpu_hours
    wait, baseline = sublet.wait.mean_minutes, fifo.wait.mean_minutes
    yield (
        use is None or use >= WELL_USED,
        f"95% of the GPUs wanted are in use: {percent(use)}, and in {percent(sublet.minutes_well_used)} of the minutes",
    )
    yield wait <= baseline / 2, f"half of FIFO's mean wait: {percent(wait / baseline if baseline else None)}"
    yield recovered >= 0.9 * bound, f"90% of the oracle's recovery: {percent(recovered / bound if bound else None)}"
    yield (
        sublet.interruptions < culler.interruptions,
        f"fewer interruptions than the culler: {sublet.interruptions:,} against {culler.interruptions:,}",
    )
    yield (
        sublet.wall_seconds < 300,
        f"replayed in 5 minutes: {sublet.wall_seconds:.0f} s, {sublet.cpu_seconds:.0f} s of CPU",
    )


def report(trace: Path | None) -> None:
    try:
        jobs = read_trace(trace.read_bytes()).jobs if trace else synthetic_trace()
        workload = Workload(jobs, Settings())
    except (BadTrace, TooLarge, OSError) as error:
        raise DevError(f"{trace}: {error}") from None
    print(f"Replaying {trace or 'a synthetic trace; name a real one with TRACE='}", flush=True)
    comparisons = compare([workload.at_load(load) for load in LOADS.values()], list(SCHEDULERS), Console(stderr=True))
    print_tables(comparisons, Console())
    for comparison in comparisons:
        print(f"\nTargets on {heading(comparison.scenario)}")
        for met, figures in targets(comparison):
            print(f"  {'met' if met else 'MISSED':<8}{figures}")
    results = LOCAL / "bench"
    results.mkdir(parents=True, exist_ok=True)
    (results / "scheduler.json").write_text(as_json(comparisons))
    draw(comparisons, results / "scheduler.png")
    print(f"\nThe figures and a plot are in {results}")
