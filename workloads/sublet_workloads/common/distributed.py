"""This process's rank in a job, and the collective operations that the workloads need from any framework."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True)
class Gang(ABC):
    """Every rank must call the same methods in the same order, because each call waits for all the ranks."""

    rank: int
    size: int

    @abstractmethod
    def total(self, value: float) -> float:
        """Return the sum of every rank's value (an all-reduce)."""

    @abstractmethod
    def from_leader(self, content: bytes) -> bytes:
        """Return rank 0's content on every rank (a broadcast)."""

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def any(self, flag: bool) -> bool:
        return self.total(flag) > 0

    def wait(self) -> None:
        self.total(0)

    def compare(self, weights: Iterable[NDArray[Any]]) -> dict[str, object]:
        """Return, for a job's result, a hash of the weights and whether it is the same on every rank."""
        digest = hashlib.sha256()
        for array in weights:
            digest.update(array.tobytes())
        different = self.any(digest.digest() != self.from_leader(digest.digest()))
        return {"weights": digest.hexdigest()[:16], "weightsIdentical": not different}
