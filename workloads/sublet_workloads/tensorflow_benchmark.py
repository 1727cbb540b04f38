"""Compare the CPU with a GPU in TensorFlow: a matrix product, training and an input pipeline."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import tensorflow as tf

from sublet_workloads.common import output
from sublet_workloads.common.cli import new_parser, whole_number
from sublet_workloads.common.timing import Timer
from sublet_workloads.data import labelled_images
from sublet_workloads.data.labelled_images import Images
from sublet_workloads.tf import devices, models

NO_GPU = "no GPU"
PIPELINE_IMAGES = 1024

Case = tuple[Callable[[], object], float]  # A function that runs one step, and the amount of work in that step.


def parse_options() -> argparse.Namespace:
    parser = new_parser("tensorflow-benchmark", __doc__)
    add = parser.add_argument
    add("--data", type=Path, help=f"your own images in place of the bundled: {labelled_images.FORMATS}")
    add("--matrix-size", type=whole_number(1, 32768), default=2048, help="the side of the square matrices")
    add("--batch-size", type=whole_number(1), default=256, help="images in a step")
    Timer.add_options(parser)
    return parser.parse_args()


def matrix_product(data: Images, options: argparse.Namespace) -> Case:
    size = options.matrix_size
    left, right = tf.random.normal((size, size)), tf.random.normal((size, size))
    return lambda: tf.matmul(left, right), 2 * size**3 / 1e9


def training(data: Images, options: argparse.Namespace) -> Case:
    """Benchmark training. The batch stays on the device, so that input time is not included."""
    images, labels = map(tf.identity, data.take(np.arange(options.batch_size) % len(data)))
    model, optimizer = models.small_cnn(data.shape, data.classes), tf.keras.optimizers.SGD(0.01)
    optimizer.build(model.trainable_variables)

    def step(images: tf.Tensor, labels: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(images, training=True)))
        optimizer.minimize(loss, model.trainable_variables, tape=tape)

    compiled = tf.function(step)
    return lambda: compiled(images, labels), options.batch_size


def input_pipeline(data: Images, options: argparse.Namespace) -> Case:
    """Benchmark input. The CPU decodes PNG files, as always. The device does the copy, resize and normalisation."""
    with tf.device("/CPU:0"):
        files = tf.data.Dataset.from_tensor_slices(tf.io.encode_png(data.pixels[:PIPELINE_IMAGES]))
        decoded = files.shuffle(PIPELINE_IMAGES).repeat().map(tf.io.decode_png, num_parallel_calls=tf.data.AUTOTUNE)
        batches = iter(decoded.batch(options.batch_size).prefetch(1))

    def step() -> tf.Tensor:
        return tf.image.per_image_standardization(tf.image.resize(tf.cast(next(batches), tf.float32), (64, 64)))

    return step, options.batch_size


CASES = {
    "matmulGflops": matrix_product,
    "trainingImagesPerSecond": training,
    "inputImagesPerSecond": input_pipeline,
}


def main() -> None:
    options = parse_options()
    data, _ = labelled_images.load(options.data or labelled_images.BUNDLED)
    timer, gpus = Timer(options.warm_up, options.rounds, options.steps), tf.config.list_physical_devices("GPU")
    gpu = devices.describe(gpus[0]) if gpus else NO_GPU
    cores = len(os.sched_getaffinity(0))
    output.say(f"{output.node()} compares cpu ({cores} cores) with {gpu}")

    def measure(case: Callable[[Images, argparse.Namespace], Case], device: str) -> float:
        with tf.device(device):
            step, work = case(data, options)
            return round(work * timer.steps_per_second(step, tf.test.experimental.sync_devices), 1)

    result: dict[str, object] = {"tensorflow": tf.__version__, "cpuCores": cores, "gpu": gpu}
    output.say(f"{'':24}{'CPU':>12}{'GPU':>12}")
    for name, case in CASES.items():
        result[name] = row = {"cpu": measure(case, "/CPU:0"), "gpu": measure(case, "/GPU:0") if gpus else NO_GPU}
        output.say(f"{name:24}{row['cpu']:>12}{row['gpu']:>12}")
    output.result(result)


if __name__ == "__main__":
    main()
