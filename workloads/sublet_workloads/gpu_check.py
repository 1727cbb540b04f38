"""Report the GPUs that a job requested, was allocated and can see, and check an all-reduce across its ranks."""

import os
import time
from typing import Any

import torch
import torch.distributed as dist

from sublet_workloads.common import output
from sublet_workloads.common.cli import new_parser, whole_number
from sublet_workloads.common.distributed import Gang
from sublet_workloads.gpu import diagnosis, nvidia_driver
from sublet_workloads.gpu.diagnosis import Findings
from sublet_workloads.pytorch import devices, distributed


def look() -> Findings:
    requested = os.environ.get("SUBLET_GPUS_PER_WORKER", "")
    visible = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return Findings(
        node=output.node(),
        requested=int(requested) if requested.isdecimal() else None,
        allocated=diagnosis.allocated(os.environ),
        visible=[torch.cuda.get_device_name(index) for index in range(visible)],
        driver=nvidia_driver.find(),
        built_for=torch.version.cuda,
        cuda_visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
    )


def all_reduce(gang: Gang, device: torch.device, megabytes: int) -> dict[str, object]:
    """Time and check an all-reduce. Rank r sends (r + 1) times a pattern, so any lost or misplaced data shows."""
    group = dist.new_group(backend="nccl") if device.type == "cuda" else None
    pattern = (torch.arange(megabytes * 2**17, device=device) % 251 + 1).double()
    dist.all_reduce(pattern.clone(), group=group)  # The first call also connects the ranks, so it is not timed.
    values = pattern * (gang.rank + 1)
    devices.synchronise(device)
    gang.wait()
    started = time.perf_counter()
    dist.all_reduce(values, group=group)
    devices.synchronise(device)
    seconds = time.perf_counter() - started
    wrong = int(gang.total(int((values != pattern * (gang.size * (gang.size + 1) // 2)).sum())))
    if wrong:
        raise output.WorkloadError(f"the all-reduce gave {wrong} wrong values. Check the GPUs and the network.")
    return {
        "correct": not wrong,
        "backend": "nccl" if group else "gloo",
        "ranks": gang.size,
        "megabytes": megabytes,
        "milliseconds": round(1000 * seconds, 1),
    }


def summarise(workers: list[Findings]) -> dict[str, Any]:
    """Return totals, distinct values and only one worker's problems, so that the result is small for any gang."""
    drivers = [worker.driver for worker in workers if worker.driver]
    with_problems = [(index, worker) for index, worker in enumerate(workers) if worker.problems()]
    return {
        "requested": None if workers[0].requested is None else workers[0].requested * len(workers),
        "allocated": sum(len(worker.allocated) for worker in workers),
        "visible": sum(len(worker.visible) for worker in workers),
        "models": sorted({model for worker in workers for model in worker.visible})[:4],
        "drivers": sorted({driver.version for driver in drivers if driver.version})[:4],
        "driverCuda": "{}.{}".format(*min(driver.cuda for driver in drivers)) if drivers else None,
        "torch": torch.__version__,
        "torchCuda": workers[0].built_for,
        "workersWithProblems": len(with_problems),
        "reason": next((f"worker {i} on {w.node}: {'; '.join(w.problems())}" for i, w in with_problems), None),
    }


def main() -> None:
    parser = new_parser("gpu-check", __doc__)
    parser.add_argument("--megabytes", type=whole_number(1, 1024), default=16, help="the size of the all-reduce")
    options = parser.parse_args()
    local_rank, findings = int(os.environ.get("LOCAL_RANK", "0")), look()
    # Use Gloo, so that the ranks can meet and report even if their GPUs do not work.
    with distributed.join(nccl=False) as gang:
        on_cpu = gang.any(local_rank >= len(findings.visible))
        device = torch.device("cpu") if on_cpu else devices.choose(local_rank)
        output.placement(gang.rank, gang.size, devices.describe(device))
        gathered: list[Findings | None] = [None] * gang.size
        dist.all_gather_object(gathered, findings if local_rank == 0 else None)
        workers = [worker for worker in gathered if worker]
        for index, worker in enumerate(workers if gang.is_leader else ()):
            output.say(
                f"worker {index} on {worker.node}: requested {worker.requested}, allocated {worker.allocated}, "
                f"visible {worker.visible}{''.join(f'; {problem}' for problem in worker.problems())}"
            )
        result = {**summarise(workers), "device": device.type, "allReduce": all_reduce(gang, device, options.megabytes)}
    if gang.is_leader:
        output.result(result)


if __name__ == "__main__":
    main()
