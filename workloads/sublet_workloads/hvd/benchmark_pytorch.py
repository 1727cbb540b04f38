"""horovod-benchmark's training step in PyTorch."""

from collections.abc import Callable
from typing import Any

import horovod.torch as hvd
import torch
from numpy.typing import NDArray
from torch.nn import functional

from sublet_workloads.data.labelled_images import Batch
from sublet_workloads.hvd.distributed import join
from sublet_workloads.pytorch import devices, models

_MODELS = {"resnet50": models.resnet50, "small": models.small_cnn}


class Backend:
    def __init__(self) -> None:
        self.gang = join(hvd)
        self._device = devices.choose(hvd.local_rank())
        self.device, self.kind = devices.describe(self._device), self._device.type
        torch.backends.cudnn.benchmark = True

    def training_step(self, model: str, batch: Batch, classes: int, *, distributed: bool) -> Callable[[], object]:
        images, labels = devices.tensors(batch, self._device)
        _, channels, height, width = images.shape
        network = self._network = _MODELS[model]((height, width, channels), classes).to(self._device)
        optimizer = torch.optim.SGD(network.parameters(), lr=0.01)
        if distributed:
            hvd.broadcast_parameters(network.state_dict(), root_rank=0)
            optimizer = hvd.DistributedOptimizer(optimizer, named_parameters=network.named_parameters())

        def step() -> None:
            optimizer.zero_grad()
            functional.cross_entropy(network(images), labels).backward()
            optimizer.step()

        return step

    def synchronise(self) -> None:
        devices.synchronise(self._device)

    def weights(self) -> list[NDArray[Any]]:
        return [parameter.detach().cpu().numpy() for parameter in self._network.parameters()]
