"""Support for workloads that run on one device, however many workers the job has."""

import os
import sys

from sublet_workloads.common import output


def exit_unless_first_worker(workload: str) -> None:
    """Exit successfully in every worker but the first, so that none repeats its work or overwrites its files."""
    rank = os.environ.get("RANK", "0")
    if rank != "0":
        output.say(f"worker {rank} has nothing to do: {workload} runs in worker 0 alone. Set workers: 1.")
        sys.exit(0)
