"""Any program, run once in each worker."""

from __future__ import annotations

from ..gang import Gang
from .base import Framework

MASTER_PORT = 29500


class Plain(Framework):
    def worker_environment(self, gang: Gang) -> dict[str, str]:
        return {
            "RANK": str(gang.worker),
            "WORLD_SIZE": str(gang.workers),
            "MASTER_ADDR": gang.host(0),
            "MASTER_PORT": str(MASTER_PORT),
        }
