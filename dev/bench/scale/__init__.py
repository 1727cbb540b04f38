"""Measures the operator on a full cluster with a long queue, while notebooks lend and jobs are preempted."""

from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

from dev.bench.scale import in_memory, real
from dev.bench.scale.scenario import Figures

_REAL_TARGETS: Figures = {
    "peak memory, MiB": 400,
    "from a restart to an admission, s": 60,
    "a freed GPU reassigned, p95, s": 1,
    "writes while nothing changes": 0,
}
_IN_MEMORY_TARGETS: Figures = {"peak memory, MiB": 1024, "the longest cycle, s": 2}


def report_real(nodes: int) -> None:
    print(f"\n{nodes:,} nodes, {20 * nodes:,} pods and {10 * nodes:,} queued jobs, on a real control plane")
    _print(real.measure(nodes, queued=10 * nodes), _REAL_TARGETS)


def report_in_memory(nodes: int) -> None:
    print(f"\n{nodes:,} nodes, {20 * nodes:,} pods and {4 * nodes:,} queued jobs, with a simulated API server")
    # The operator runs in the measuring process, so that process must be new for its peak memory to mean anything.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        _print(pool.submit(in_memory.measure, nodes, queued=4 * nodes).result(), _IN_MEMORY_TARGETS)


def _print(figures: Figures, targets: Figures) -> None:
    for name, value in figures.items():
        target = (
            f"  {'met' if value <= targets[name] else 'MISSED'}: at most {targets[name]}" if name in targets else ""
        )
        print(f"{name:<42}{value:>10.2f}{target}")
