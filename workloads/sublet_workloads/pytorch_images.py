"""Train a convolutional network on images with PyTorch: DistributedDataParallel, DataParallel or model-parallel."""

import os
import time
from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from sublet_workloads.common import output, training
from sublet_workloads.common.checkpoint_dir import Volume
from sublet_workloads.common.checkpointing import Progress
from sublet_workloads.common.cli import new_parser, positive_number, whole_number
from sublet_workloads.common.distributed import Gang
from sublet_workloads.data import labelled_images
from sublet_workloads.data.labelled_images import Images
from sublet_workloads.pytorch import devices, distributed, models
from sublet_workloads.pytorch.checkpoint import TorchState


@dataclass(frozen=True)
class Options(training.Options):
    mode: str


def parse_options() -> Options:
    parser = new_parser("pytorch-images", __doc__)
    training.add_options(parser, formats=labelled_images.FORMATS, epochs=6)
    add = parser.add_argument
    add("--batch-size", type=whole_number(1), default=128, help="images in a step, shared among all the ranks")
    add("--learning-rate", type=positive_number, default=0.01, help="Adam's learning rate at its peak")
    add("--mode", choices=("ddp", "data-parallel", "model-parallel"), default="ddp", help="how GPUs share the work")
    return Options(**vars(parser.parse_args()))


def build_model(shape: tuple[int, int, int] = (28, 28, 1), classes: int = 10) -> nn.Sequential:
    return models.small_cnn(shape, classes)


def choose_devices(mode: str) -> list[torch.device]:
    """Return this process's devices: one GPU under DDP, and all of its worker's GPUs in the other modes."""
    if mode != "ddp" and int(os.environ.get("LOCAL_WORLD_SIZE", "1")) > 1:
        raise output.WorkloadError(f"--mode {mode} drives a worker's GPUs from one process. Set processes: PerWorker.")
    if mode == "data-parallel" and int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise output.WorkloadError("--mode data-parallel cannot span workers. Set workers: 1, or use --mode ddp.")
    first = devices.choose(int(os.environ.get("LOCAL_RANK", "0")))
    if mode == "ddp":
        return [first]
    own_devices = (
        [torch.device("cuda", index) for index in range(torch.cuda.device_count())] if first.type == "cuda" else []
    )
    if mode == "model-parallel" and len(own_devices) < 2:
        return [first, first]  # Keep two stages on one device, so that the same code runs.
    return own_devices or [first]


def parallelise(model: nn.Sequential, mode: str, own_devices: list[torch.device]) -> tuple[nn.Module, nn.Module]:
    """Return the model to train with, and one to evaluate with that needs no other rank."""
    if mode == "data-parallel":
        local = nn.DataParallel(model.to(own_devices[0]))
        return local, local
    local = models.ModelParallel(model, own_devices) if mode == "model-parallel" else model.to(own_devices[0])
    return DistributedDataParallel(local), local


def train(
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    data: Images,
    options: Options,
    progress: Progress,
    device: torch.device,
) -> None:
    gang, steps_per_epoch = progress.gang, len(data) // options.batch_size
    steps = options.epochs * steps_per_epoch
    losses = []
    for step in range(progress.step, steps):
        batch = data.training_batch(step, options.batch_size, options.seed, gang.rank, gang.size)
        images, labels = devices.tensors(batch, device)
        # DDP averages over ranks, whose shares may differ by an image. This makes it the mean over images.
        loss = functional.cross_entropy(model(images), labels, reduction="sum") * gang.size / options.batch_size
        optimizer.zero_grad()
        loss.backward()
        optimizer.param_groups[0]["lr"] = options.learning_rate * training.schedule(step, steps)
        optimizer.step()
        losses.append(loss.detach())

        epoch, position = divmod(step + 1, steps_per_epoch)
        if position == 0:
            mean_loss = gang.total(float(torch.stack(losses).mean())) / gang.size
            losses.clear()
            training.require_finite(mean_loss, step + 1)
            if gang.is_leader:
                output.say(f"epoch {epoch} of {options.epochs}: loss {mean_loss:.4f}")
        progress.advance()


def accuracy(model: nn.Module, data: Images, gang: Gang, device: torch.device) -> float:
    correct = 0
    with torch.no_grad():
        for indices in data.shard(gang.rank, gang.size):
            images, labels = devices.tensors(data.take(indices), device)
            correct += int((model.eval()(images).argmax(dim=1) == labels).sum())
    return gang.total(correct) / len(data)


def main() -> None:
    options = parse_options()
    volume = Volume.from_environment()
    data, held_out = labelled_images.load(options.data or labelled_images.BUNDLED)
    own_devices = choose_devices(options.mode)
    with distributed.join(nccl=own_devices[0].type == "cuda") as gang:
        output.placement(gang.rank, gang.size, ", ".join(map(devices.describe, own_devices)))
        if not gang.size <= options.batch_size <= len(data):
            raise output.WorkloadError(
                f"--batch-size must be from {gang.size} (one image for each rank) to {len(data)} (all of them)"
            )
        started = time.monotonic()
        torch.manual_seed(options.seed)
        model = build_model(data.shape, data.classes)
        parallel, local = parallelise(model, options.mode, own_devices)
        state = TorchState(model, torch.optim.Adam(model.parameters()))
        progress = Progress(gang, volume, state, options.settings(), options.checkpoint_seconds)
        with progress.training():
            train(parallel, state.optimizer, data, options, progress, own_devices[0])
        if volume and gang.is_leader:
            volume.write("model.pt", state.weights())
        result = {
            "accuracy": accuracy(local, held_out, gang, own_devices[0]),
            "heldOutImages": len(held_out),
            "mode": options.mode,
            "worldSize": gang.size,
            "device": own_devices[0].type,
            **gang.compare(tensor.cpu().numpy() for tensor in model.state_dict().values()),
            "resumedFromStep": progress.first_step,
            "seconds": round(time.monotonic() - started, 1),
        }
    if gang.is_leader:
        output.result(result)


if __name__ == "__main__":
    main()
