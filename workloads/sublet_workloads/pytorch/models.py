"""Convolutional networks in PyTorch. They take batches of channels x height x width, and return logits."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import nn


def small_cnn(shape: tuple[int, int, int], classes: int) -> nn.Sequential:
    """`shape` is an image's height, width and channels."""

    # GroupNorm, because BatchNorm's statistics would depend on how many ranks share a batch.
    def halve(inputs: int, outputs: int, kernel: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, kernel, 2, padding=kernel // 2), nn.GroupNorm(4, outputs), nn.ReLU()]

    height, width, channels = shape
    return nn.Sequential(
        *halve(channels, 16, kernel=5),
        *halve(16, 32, kernel=3),
        *halve(32, 64, kernel=3),
        nn.Flatten(),
        nn.Linear(64 * math.ceil(height / 8) * math.ceil(width / 8), classes),
    )


def resnet50(shape: tuple[int, int, int], classes: int) -> nn.Sequential:
    """The network of He et al. (2015), with each stride on the 3 x 3 convolution, as in torchvision."""
    layers, inputs = [_convolution(shape[2], 64, 7, stride=2), nn.ReLU(), nn.MaxPool2d(3, 2, padding=1)], 64
    for width, blocks, stride in ((64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)):
        for block in range(blocks):
            layers.append(_Bottleneck(inputs, width, stride if block == 0 else 1))
            inputs = 4 * width
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes))


class ModelParallel(nn.Module):  # type: ignore[misc]
    """Moves consecutive parts of a model to several devices, and passes each batch through them in turn.

    The layers stay the model's own, so its state dict is the same as on one device.
    """

    def __init__(self, model: nn.Sequential, devices: Sequence[torch.device]) -> None:
        super().__init__()
        cuts = [len(model) * index // len(devices) for index in range(len(devices) + 1)]
        self.devices = devices
        self.stages = nn.ModuleList(model[a:b].to(d) for (a, b), d in zip(pairwise(cuts), devices, strict=True))

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        for stage, device in zip(self.stages, self.devices, strict=True):
            batch = stage(batch.to(device))
        return batch.to(self.devices[0])


class _Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.residual = nn.Sequential(
            *(_convolution(inputs, width, 1), nn.ReLU()),
            *(_convolution(width, width, 3, stride), nn.ReLU()),
            _convolution(width, 4 * width, 1),
        )
        self.shortcut = nn.Identity() if inputs == 4 * width else _convolution(inputs, 4 * width, 1, stride)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.residual(batch) + self.shortcut(batch))


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))
