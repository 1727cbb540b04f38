"""Join the workers of a TensorFlow job. A rank is a worker: one process, with a replica on each of its GPUs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from sublet_workloads.common.distributed import Gang


@dataclass(frozen=True)
class TensorFlowGang(Gang):
    strategy: tf.distribute.Strategy

    def total(self, value: float) -> float:
        return float(self._sum(np.array([value], np.float64))[0])

    def from_leader(self, content: bytes) -> bytes:
        size = int(self.total(len(content) if self.is_leader else 0))
        mine = np.frombuffer(content, np.uint8) if self.is_leader else np.zeros(size)
        return self._sum(mine.astype(np.float32)).astype(np.uint8).tobytes() if size else b""

    def per_replica(self, make: Callable[[int], Any]) -> Any:
        """Build an argument for `strategy.run`, by calling `make` with the global id of each local replica."""
        return self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.nest.map_structure(tf.constant, make(context.replica_id_in_sync_group))
        )

    def _sum(self, values: NDArray[Any]) -> NDArray[Any]:
        first = self.rank * self.strategy.num_replicas_in_sync // self.size
        shares = self.per_replica(lambda replica: values if replica == first else np.zeros_like(values))
        return np.asarray(self.strategy.reduce("SUM", shares, axis=None))


def join() -> TensorFlowGang:
    """Join the workers that TF_CONFIG describes. Without it, be the only one."""
    resolver = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    workers = len(resolver.cluster_spec().as_dict().get("worker", ()))
    if workers > 1:
        return TensorFlowGang(resolver.task_id, workers, tf.distribute.MultiWorkerMirroredStrategy(resolver))
    return TensorFlowGang(0, 1, tf.distribute.MirroredStrategy())
