"""Times checking, saving and restoring variables through a real Jupyter server, beside a plain pickle of them."""

import asyncio
import re
import tempfile
import time
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from dev.bench.notebook import run_cell, serving
from dev.console import DevError
from dev.paths import LOCAL
from sublet import jupyter

T = TypeVar("T")

_SAMPLE_SECONDS = 0.05
_LIMIT_SECONDS = 600  # The operator allows a save this long.
_SETUP = """
import os, pickle, numpy as np
class Row:
    def __init__(self, number): self.number, self.name = number, str(number)
"""
# Each state has the cell that makes `data`, and an expression that must have the same value after the restore.
_STATES = {
    "{} GB of arrays": (
        "data = [np.random.default_rng(seed).random(12_500_000) for seed in range(10 * {})]",
        "sum(array.sum() for array in data)",
    ),
    "{} million objects": ("data = list(map(Row, range({} * 10**6)))", "sum(row.number for row in data)"),
    "{} million objects, each held twice": (
        "data = list(map(Row, range({} * 10**6))); data = data, {{row.name: row for row in data}}",
        "sum(data[1][row.name] is row for row in data[0])",
    ),
}
_PICKLE = """
with open("plain", "wb") as file:
    pickle.dump(data, file, 5)
    file.flush()
    os.fsync(file.fileno())
"""


def _megabytes(pid: int | str) -> float:
    """Returns the memory of a process and its children, without the mapped files that Linux can drop."""
    with suppress(OSError):
        own = re.findall(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return sum(map(int, own)) * 1024 / 1e6 + sum(map(_megabytes, children))
    return 0


async def _measured(step: str, work: Awaitable[T], pid: int = 0) -> T:
    task, start, peak = asyncio.ensure_future(work), time.perf_counter(), 0.0
    while not task.done():
        peak = max(peak, _megabytes(pid))
        await asyncio.wait([task], timeout=_SAMPLE_SECONDS)
    print(f"  {step:<24}{time.perf_counter() - start:>7.1f} s" + (f"{peak:>9,.0f} MB" if pid else ""), flush=True)
    return task.result()


async def _measure(home: Path, cell: str, digest: str) -> None:
    async def save(name: str, marks: jupyter.Marks) -> jupyter.Saved:
        return await jupyter.save(
            server,
            save_id=name,
            volumes=[str(home)],
            policy="Preserve",
            marks=marks,
            timeout=_LIMIT_SECONDS,
            roots=[],
            spare=name == "check",
        )

    async with serving(home) as server:
        expected = await run_cell(server, f"{_SETUP}\n{cell}\nprint({digest})")
        pid = int(await run_cell(server, "print(os.getpid())"))
        await _measured("pickle and fsync", run_cell(server, _PICKLE), pid)
        await run_cell(server, 'os.remove("plain"); del file')
        checked = await _measured("check", save("check", {}), pid)
        saved = await _measured("save after a check", save("loan", checked.marks), pid)
    async with serving(home) as server:
        restored = await _measured("restore", jupyter.restore(server, saved.path, notice="", timeout=3600))
        if saved.skipped or restored.problems or await run_cell(server, f"print({digest})") != expected:
            raise DevError(f"Not everything came back: {saved.skipped + restored.problems}")


async def report() -> None:
    print("Each step's time, and the peak memory of the kernel and its trial process together:")
    for scale in (1, 10):
        for name, (cell, digest) in _STATES.items():
            print(name.format(scale))
            with tempfile.TemporaryDirectory(prefix="bench-", dir=LOCAL) as home:  # /tmp may be in memory
                try:
                    await _measure(Path(home), cell.format(scale), digest)
                except jupyter.NotSaved as refusal:
                    print(f"  refused: {refusal.message}")
