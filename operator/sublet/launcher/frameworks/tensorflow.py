"""TensorFlow: one process in each worker, which owns all its GPUs and finds the others through TF_CONFIG."""

from __future__ import annotations

import json
from collections.abc import Sequence

from ..gang import Gang
from .base import Framework

WORKER_PORT = 2222


class TensorFlow(Framework):
    def libraries(self, command: Sequence[str]) -> Sequence[str]:
        return ("tensorflow",)

    def worker_environment(self, gang: Gang) -> dict[str, str]:
        config = {
            "cluster": {"worker": [f"{host}:{WORKER_PORT}" for host in gang.hosts]},
            "task": {"type": "worker", "index": gang.worker},
        }
        return {"TF_CONFIG": json.dumps(config, separators=(",", ":"))}
