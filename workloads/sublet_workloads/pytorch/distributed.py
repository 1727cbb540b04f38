"""Join the ranks of a PyTorch job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from sublet_workloads.common.distributed import Gang


class TorchGang(Gang):
    """Its collectives use CPU tensors over Gloo, so they never make a GPU wait."""

    def total(self, value: float) -> float:
        tensor = torch.tensor(value, dtype=torch.float64)
        dist.all_reduce(tensor)
        return float(tensor)

    def from_leader(self, content: bytes) -> bytes:
        box = [content]
        dist.broadcast_object_list(box, src=0)
        return box[0]


@contextmanager
def join(*, nccl: bool) -> Iterator[Gang]:
    """Join the ranks that RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT describe. Without them, be the only rank."""
    backend = "cpu:gloo,cuda:nccl" if nccl else "gloo"
    if "WORLD_SIZE" in os.environ:
        dist.init_process_group(backend)
    else:
        dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
    try:
        yield TorchGang(dist.get_rank(), dist.get_world_size())
        if not nccl:
            # A rank can abort if Python exits while one of Gloo's threads still holds the last collective's tensors.
            dist.barrier()
    finally:
        dist.destroy_process_group()
