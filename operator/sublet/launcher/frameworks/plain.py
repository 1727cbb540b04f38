"""Any program, run once in each worker."""

from __future__ import annotations

from collections.abc import Mapping

from ..gang import Gang
from ..waiting import Waiter
from .base import Framework

MASTER_PORT = 29500


class Plain(Framework):
    def wait_for_peers(self, gang: Gang, environment: Mapping[str, str], waiter: Waiter) -> None:
        """Do not wait, because a plain job's workers need not know of each other."""

    def worker_environment(self, gang: Gang) -> dict[str, str]:
        return {
            "RANK": str(gang.worker),
            "WORLD_SIZE": str(gang.workers),
            "MASTER_ADDR": gang.host(0),
            "MASTER_PORT": str(MASTER_PORT),
        }
