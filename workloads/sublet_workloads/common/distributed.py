"""This process's place among a job's ranks, and the ways that the ranks agree, whatever the framework."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True)
class Gang(ABC):
    """Every rank must call the same methods in the same order, and each call waits for them all."""

    rank: int
    size: int

    @abstractmethod
    def total(self, value: float) -> float:
        """The sum of every rank's value."""

    @abstractmethod
    def from_leader(self, content: bytes) -> bytes:
        """Rank 0's content."""

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def any(self, flag: bool) -> bool:
        return self.total(flag) > 0

    def wait(self) -> None:
        self.total(0)

    def compare(self, weights: Iterable[NDArray[Any]]) -> dict[str, object]:
        """For a result: a hash that differs if any bit of any weight does, and whether every rank has the same."""
        digest = hashlib.sha256()
        for array in weights:
            digest.update(array.tobytes())
        different = self.any(digest.digest() != self.from_leader(digest.digest()))
        return {"weights": digest.hexdigest()[:16], "weightsIdentical": not different}
