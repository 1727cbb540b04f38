"""horovod-benchmark's training step in TensorFlow."""

from collections.abc import Callable
from typing import Any

import horovod.tensorflow as hvd
import tensorflow as tf
from numpy.typing import NDArray

from sublet_workloads.data.labelled_images import Batch
from sublet_workloads.hvd.distributed import join
from sublet_workloads.tf import devices, models

_MODELS = {"resnet50": models.resnet50, "small": models.small_cnn}


class Backend:
    def __init__(self) -> None:
        self.gang = join(hvd)
        self.device = devices.choose(hvd.local_rank())
        self.kind = devices.kind()

    def training_step(self, model: str, batch: Batch, classes: int, *, distributed: bool) -> Callable[[], object]:
        images, labels = map(tf.identity, batch)
        # Reset the names: Horovod matches tensors by name, and rank 0 has already built one model.
        tf.keras.backend.clear_session()
        network = self._network = _MODELS[model](images.shape[1:], classes)
        optimizer = tf.keras.optimizers.SGD(0.01)
        if distributed:
            hvd.broadcast_variables(network.variables, root_rank=0)

        def step(images: tf.Tensor, labels: tf.Tensor) -> None:
            with tf.GradientTape() as tape:
                logits = network(images, training=True)
                loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits))
            if distributed:
                tape = hvd.DistributedGradientTape(tape)
            gradients = tape.gradient(loss, network.trainable_variables)
            optimizer.apply_gradients(zip(gradients, network.trainable_variables, strict=True))

        compiled = tf.function(step)
        return lambda: compiled(images, labels)

    def synchronise(self) -> None:
        tf.test.experimental.sync_devices()

    def weights(self) -> list[NDArray[Any]]:
        return [variable.numpy() for variable in self._network.trainable_variables]
