"""Join the ranks of a Horovod job, through either of its bindings."""

from dataclasses import dataclass
from types import ModuleType

from sublet_workloads.common.distributed import Gang


@dataclass(frozen=True)
class HorovodGang(Gang):
    hvd: ModuleType

    def total(self, value: float) -> float:
        # Horovod matches calls by name. The default name is the value's type, so if one rank passed an int and another
        # a float, both would wait forever.
        return float(sum(self.hvd.allgather_object(value, name="total")))

    def from_leader(self, content: bytes) -> bytes:
        return bytes(self.hvd.broadcast_object(content, root_rank=0, name="from_leader"))


def join(hvd: ModuleType) -> Gang:
    """Join the ranks that the HOROVOD_ variables describe. Without them, be the only rank."""
    hvd.init()
    return HorovodGang(hvd.rank(), hvd.size(), hvd)
