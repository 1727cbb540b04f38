"""What one worker knows about its gang."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass

GANG_VARIABLE = "SUBLET_GANG"


@dataclass(frozen=True)
class Gang:
    framework: str  # "pytorch", "tensorflow", "horovod" or "plain"
    worker: int  # This pod's index.
    workers: int
    host_pattern: str  # A worker's DNS name, with "{}" in place of its index.
    gpus_per_worker: int
    gpu_resource: str
    processes: str  # "PerGpu" or "PerWorker"
    gpu_check: str  # "Warn", "Fail" or "Skip"
    grace_seconds: int
    wait_seconds: int  # The longest time to wait for the other workers.
    host_network: bool = False  # Whether the pod shares its node's network, including the loopback interface.

    def host(self, worker: int) -> str:
        return self.host_pattern.format(worker)

    @property
    def hosts(self) -> list[str]:
        return [self.host(worker) for worker in range(self.workers)]

    @property
    def ranks_per_worker(self) -> int:
        """The number of training processes in a pod, for a framework that can run one for each GPU."""
        return max(1, self.gpus_per_worker) if self.processes == "PerGpu" else 1

    def to_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> Gang:
        return cls(**json.loads(text))
