"""Times saving and restoring 1 GB of arrays through a real Jupyter server, and a plain write of the same bytes."""

import statistics
import tempfile
import time
from pathlib import Path

from dev.bench.notebook import run_cell, serving
from dev.console import DevError
from dev.paths import LOCAL
from sublet import jupyter

ROUNDS = 3
_ARRAYS = """
import os, numpy as np
arrays = [np.random.default_rng(seed).random(12_500_000) for seed in range(10)]
sums = [array.sum() for array in arrays]
"""
_PLAIN_WRITE = """
with open("plain", "wb") as file:
    for array in arrays:
        file.write(array)
    file.flush()
    os.fsync(file.fileno())
"""
_PEAK = 'print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])'

Figures = dict[str, tuple[float, float]]
"""For each step, its seconds and the kernel's peak resident megabytes so far."""


async def _round(home: Path) -> Figures:
    figures: Figures = {}

    async def record(step: str, start: float) -> None:
        figures[step] = time.perf_counter() - start, int(await run_cell(server, _PEAK)) * 1024 / 1e6

    async with serving(home) as server:
        await run_cell(server, _ARRAYS)
        start = time.perf_counter()
        await run_cell(server, _PLAIN_WRITE)
        await record("plain write and fsync", start)
        await run_cell(server, 'os.remove("plain"); del file')
        start = time.perf_counter()
        saved = await jupyter.save(
            server, save_id="bench", volumes=[str(home)], policy="Preserve", marks={}, timeout=600, roots=[]
        )
        await record("save and verify", start)
    async with serving(home) as server:
        start = time.perf_counter()
        restored = await jupyter.restore(server, saved.path, notice="", timeout=600)
        await record("restore", start)
        if saved.skipped or restored.problems:
            raise DevError(f"Not everything came back: {saved.skipped + restored.problems}")
        await run_cell(server, "assert sums == [array.sum() for array in arrays]")
    return figures


async def report() -> None:
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory(prefix="bench-", dir=LOCAL) as home:  # /tmp may be in memory
            rounds.append(await _round(Path(home)))
    print(f"{'1 GB of arrays':<24}{'median':>8}  {f'range of {ROUNDS}':<16}kernel's peak memory")
    for step in rounds[0]:
        seconds, peaks = zip(*(figures[step] for figures in rounds), strict=True)
        spread = f"{min(seconds):.1f} to {max(seconds):.1f} s"
        print(f"{step:<24}{statistics.median(seconds):>6.1f} s  {spread:<16}{max(peaks):,.0f} MB")
