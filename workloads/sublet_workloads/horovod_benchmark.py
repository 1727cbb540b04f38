"""Measure a CNN's training throughput on one rank and on all of them, with TensorFlow or PyTorch on Horovod."""

import argparse
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from sublet_workloads.common import output
from sublet_workloads.common.cli import new_parser, whole_number
from sublet_workloads.common.distributed import Gang
from sublet_workloads.common.timing import Timer
from sublet_workloads.data import labelled_images
from sublet_workloads.data.labelled_images import Batch, Images

# For each model's synthetic images, the side in pixels and the number of classes.
SYNTHETIC = {"resnet50": (224, 1000), "small": (32, 10)}


class Backend(Protocol):
    """One of Horovod's bindings, on this rank's device."""

    gang: Gang
    device: str
    kind: str

    def training_step(self, model: str, batch: Batch, classes: int, *, distributed: bool) -> Callable[[], object]:
        """Make a new model, and return a function that trains it once on the batch, which stays on the device."""

    def synchronise(self) -> None: ...

    def weights(self) -> list[NDArray[Any]]:
        """Return the trainable weights of the most recent model."""


def parse_options() -> argparse.Namespace:
    parser = new_parser("horovod-benchmark", __doc__)
    add = parser.add_argument
    add("--framework", choices=("tensorflow", "pytorch"), default="tensorflow", help="which of Horovod's bindings")
    add("--model", choices=("auto", *SYNTHETIC), default="auto", help="auto is resnet50 on GPUs and small on CPUs")
    add("--batch-size", type=whole_number(1), default=32, help="images in a step, for each rank")
    add("--data", type=Path, help=f"take the batch from {labelled_images.FORMATS}, not from random numbers")
    Timer.add_options(parser)
    return parser.parse_args()


def synthetic(model: str, count: int, seed: int) -> Images:
    (side, classes), random = SYNTHETIC[model], np.random.default_rng(seed)
    pixels = random.integers(256, size=(count, side, side, 3), dtype=np.uint8)
    return Images(pixels, random.integers(classes, size=count), classes)


def main() -> None:
    options = parse_options()
    own_data = labelled_images.load(options.data)[0] if options.data else None
    # Import only the chosen framework, because each takes seconds.
    backend: Backend = importlib.import_module(f"sublet_workloads.hvd.benchmark_{options.framework}").Backend()
    gang, timer = backend.gang, Timer(options.warm_up, options.rounds, options.steps)
    output.placement(gang.rank, gang.size, backend.device)
    model = options.model if options.model != "auto" else "small" if gang.any(backend.kind == "cpu") else "resnet50"
    data = own_data or synthetic(model, options.batch_size, seed=gang.rank)
    if model == "resnet50" and min(data.shape[:2]) < 32:
        raise output.WorkloadError(f"resnet50 needs images of at least 32 x 32, not {data.shape}. Use --model small.")
    batch = data.take((gang.rank * options.batch_size + np.arange(options.batch_size)) % len(data))

    def images_per_second(*, distributed: bool) -> float:
        step = backend.training_step(model, batch, data.classes, distributed=distributed)
        return timer.steps_per_second(step, backend.synchronise) * int(options.batch_size)

    # The other ranks wait meanwhile, so that they do not slow the baseline.
    alone = gang.total(images_per_second(distributed=False) if gang.is_leader else 0)
    together = gang.total(images_per_second(distributed=True)) if gang.size > 1 else alone
    result = {
        "framework": options.framework,
        "model": model,
        "parameters": sum(array.size for array in backend.weights()),
        "data": "own" if own_data else "synthetic",
        "batchSize": options.batch_size,
        "device": backend.kind,
        "worldSize": gang.size,
        "imagesPerSecond": {"oneRank": round(alone, 4), "allRanks": round(together, 4)},
        "scalingEfficiency": round(together / (gang.size * alone), 3),
        **gang.compare(backend.weights()),
    }
    if gang.is_leader:
        output.result(result)


if __name__ == "__main__":
    main()
