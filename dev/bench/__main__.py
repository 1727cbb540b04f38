"""Run the benchmarks."""

import argparse
import asyncio
import os
import platform
from collections.abc import Callable
from pathlib import Path

from dev.bench import commands, loan, planner, scale, scheduler, soak, speed, state
from dev.console import exiting_on_error

_BENCHMARKS: dict[str, Callable[[argparse.Namespace], None]] = {
    "speed": lambda options: asyncio.run(speed.report(options.rounds)),
    "scale": lambda options: scale.report_real(options.nodes or 1000),
    "huge": lambda options: scale.report_in_memory(options.nodes or 5000),
    "soak": lambda options: soak.report(options.seeds, options.seconds),
    "scheduler": lambda options: scheduler.report(options.trace),
    "planner": lambda options: planner.report(),
    "state": lambda options: asyncio.run(state.report()),
    "commands": lambda options: commands.report(),
    "loan": lambda options: loan.report(),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m dev.bench", description=__doc__)
    parser.add_argument("--only", choices=list(_BENCHMARKS))
    parser.add_argument("--trace", type=Path, help="CSV for the scheduler to replay. Default: a synthetic trace.")
    parser.add_argument("--rounds", type=int, default=3, help="Of the speed benchmark.")
    parser.add_argument("--nodes", type=int, help="Default: 1,000 for scale, and 5,000 for huge.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="The soak runs once with each.")
    parser.add_argument("--seconds", type=int, default=soak.SECONDS, help="For how long the soak adds work and faults.")
    options = parser.parse_args()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    print(f"{os.cpu_count()} {platform.machine()} cores, {memory / 1e9:.0f} GB, load {os.getloadavg()[0]:.1f}")
    with exiting_on_error():
        for name in [options.only] if options.only else _BENCHMARKS:
            _BENCHMARKS[name](options)
