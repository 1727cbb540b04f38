"""Choose a PyTorch process's device, and move batches to it."""

import torch

from sublet_workloads.common import devices
from sublet_workloads.data.labelled_images import Batch


def choose(local_rank: int) -> torch.device:
    """Return this rank's own GPU if there are any GPUs, and otherwise the CPU."""
    if not torch.cuda.is_available():
        torch.set_num_threads(devices.cpu_threads())
        return torch.device("cpu")
    devices.require_gpu_for(local_rank, torch.cuda.device_count())
    torch.cuda.set_device(local_rank)
    return torch.device("cuda", local_rank)


def describe(device: torch.device) -> str:
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else "cpu"


def tensors(batch: Batch, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Return a batch as tensors on the device, with channels first."""
    images, labels = map(torch.from_numpy, batch)
    return images.permute(0, 3, 1, 2).to(device, memory_format=torch.contiguous_format, copy=True), labels.to(device)


def synchronise(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
