"""Train a Keras image classifier with Horovod, one process for each GPU. The same code runs on CPUs."""

import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import horovod.tensorflow as hvd
import tensorflow as tf
from horovod.tensorflow.keras import DistributedOptimizer

from sublet_workloads.common import output, training
from sublet_workloads.common.checkpoint_dir import Volume
from sublet_workloads.common.checkpointing import Progress
from sublet_workloads.common.cli import new_parser, positive_number, whole_number
from sublet_workloads.common.distributed import Gang
from sublet_workloads.common.training import Options
from sublet_workloads.data import labelled_images
from sublet_workloads.data.labelled_images import Batch, Images
from sublet_workloads.hvd import distributed
from sublet_workloads.tf import devices, models
from sublet_workloads.tf.checkpoint import KerasState


def parse_options() -> Options:
    parser = new_parser("horovod-images", __doc__)
    training.add_options(parser, formats=labelled_images.FORMATS, epochs=6)
    add = parser.add_argument
    add("--batch-size", type=whole_number(1), default=32, help="images in a step, for each rank")
    add("--learning-rate", type=positive_number, default=0.004, help="Adam's peak rate, times the number of ranks")
    return Options(**vars(parser.parse_args()))


class Steps(tf.keras.callbacks.Callback):  # type: ignore[misc]
    """Sets each step's learning rate, and counts the steps.

    `fit` runs all the remaining steps as one Keras epoch, so that a run can resume in the middle of a real epoch.
    """

    def __init__(self, options: Options, progress: Progress, steps_per_epoch: int) -> None:
        super().__init__()
        self.options, self.progress, self.steps_per_epoch = options, progress, steps_per_epoch

    def on_train_batch_begin(self, batch: int, logs: dict[str, float]) -> None:
        # The global batch grows with the number of ranks, so the rate does too. The warm-up keeps that stable.
        peak = self.options.learning_rate * self.progress.gang.size
        share = training.schedule(self.progress.step, self.options.epochs * self.steps_per_epoch)
        self.model.optimizer.learning_rate.assign(peak * share)

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        gang, step = self.progress.gang, self.progress.step + 1
        if step % self.steps_per_epoch == 0:
            loss = gang.total(logs["loss"]) / gang.size
            self.model.reset_metrics()
            training.require_finite(loss, step)
            if gang.is_leader:
                output.say(f"epoch {step // self.steps_per_epoch} of {self.options.epochs}: loss {loss:.4f}")
        self.progress.advance()


def train(model: tf.keras.Model, data: Images, options: Options, progress: Progress) -> None:
    gang, batch_size = progress.gang, options.batch_size * progress.gang.size
    steps_per_epoch = len(data) // batch_size
    remaining = range(progress.step, options.epochs * steps_per_epoch)

    def my_shard() -> Iterator[Batch]:
        return (data.training_batch(step, batch_size, options.seed, gang.rank, gang.size) for step in remaining)

    if remaining:
        signature = tf.TensorSpec((None, *data.shape), tf.float32), tf.TensorSpec((None,), tf.int64)
        batches = tf.data.Dataset.from_generator(my_shard, output_signature=signature).prefetch(2)
        steps = Steps(options, progress, steps_per_epoch)
        model.fit(batches, steps_per_epoch=len(remaining), callbacks=[steps], verbose=0)


def accuracy(model: tf.keras.Model, data: Images, gang: Gang) -> float:
    batches = map(data.take, data.shard(gang.rank, gang.size))
    correct = sum(int((model(images).numpy().argmax(axis=1) == labels).sum()) for images, labels in batches)
    return gang.total(correct) / len(data)


def serialise(model: tf.keras.Model) -> bytes:
    """Return the model as a .keras file with no optimiser, so that it loads without Horovod."""
    plain = tf.keras.models.clone_model(model)
    plain.set_weights(model.get_weights())
    with tempfile.TemporaryDirectory() as folder:
        plain.save(path := Path(folder, "model.keras"))
        return path.read_bytes()


def main() -> None:
    options = parse_options()
    volume = Volume.from_environment()
    data, held_out = labelled_images.load(options.data or labelled_images.BUNDLED)
    gang = distributed.join(hvd)
    output.placement(gang.rank, gang.size, devices.choose(hvd.local_rank()))
    if options.batch_size * gang.size > len(data):
        raise output.WorkloadError(f"--batch-size times {gang.size} ranks is more than the {len(data)} training images")

    started = time.monotonic()
    tf.keras.utils.set_random_seed(options.seed + gang.rank)
    model = models.small_cnn(data.shape, data.classes)
    hvd.broadcast_variables(model.variables, root_rank=0)
    optimizer = DistributedOptimizer(tf.keras.optimizers.Adam())
    optimizer.build(model.trainable_variables)
    model.compile(optimizer, tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True))

    state = KerasState([*model.variables, *optimizer.variables])
    convert_step = partial(training.rescale_step, len(data) // options.batch_size, gang.size)
    progress = Progress(gang, volume, state, options.settings(), options.checkpoint_seconds, convert_step)
    with progress.training():
        train(model, data, options, progress)
    if volume and gang.is_leader:
        volume.write("model.keras", serialise(model))
    result = {
        "accuracy": accuracy(model, held_out, gang),
        "heldOutImages": len(held_out),
        "worldSize": gang.size,
        "device": devices.kind(),
        "peakLearningRate": options.learning_rate * gang.size,
        **gang.compare(model.get_weights()),
        "resumedFromStep": progress.first_step,
        "seconds": round(time.monotonic() - started, 1),
    }
    if gang.is_leader:
        output.result(result)


if __name__ == "__main__":
    main()
