"""The output folder, which is also the checkpoint.

`totals.parquet` holds the totals and, in its metadata, the offsets that they include. One rename replaces both, so a
kill at any instant neither loses a record nor counts one twice. Committing offsets to Kafka could not guarantee that.
"""

import bisect
import fcntl
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from sublet_workloads.common import output
from sublet_workloads.common.checkpoint_dir import Volume
from sublet_workloads.rapids.engines import Engine
from sublet_workloads.rapids_aggregate import totals
from sublet_workloads.rapids_aggregate.records import Fields, Message, ValidRecord

TOTALS, REJECTED, LOCK = "totals.parquet", "rejected", "totals.lock"
KAFKA = "Kafka"
# In a compacted or transactional topic, many gaps are never filled. The oldest are forgotten.
MAX_GAPS = 1000
_METADATA = b"sublet"
_REJECTED_SCHEMA = pa.schema(
    {"topic": pa.string(), "partition": pa.int32(), "offset": pa.int64(), "reason": pa.string(), "record": pa.binary()}
)


@dataclass
class Progress:
    settings: str  # The fields and the source. A run can resume only with the same ones.
    offsets: dict[str, int] = field(default_factory=dict)  # The next offset to read, by "TOPIC/PARTITION".
    records: int = 0
    bad_records: int = 0
    rejected_files: int = 0
    first_problem: str = ""
    # The offsets that were skipped and may still arrive, by "TOPIC/PARTITION", as sorted [start, stop) ranges.
    gaps: dict[str, list[list[int]]] = field(default_factory=dict)

    def advance(self, place: str, offset: int, *, in_order: bool) -> bool:
        """Record that a message has been counted. Return False if it had been counted before."""
        expected = self.offsets.get(place, 0)
        if offset < expected:
            return self._fill_gap(self.gaps.get(place, []), offset)
        self.offsets[place] = offset + 1
        if offset > expected and not in_order:
            self.gaps[place] = [*self.gaps.get(place, ()), [expected, offset]][-MAX_GAPS:]
        return True

    @staticmethod
    def _fill_gap(gaps: list[list[int]], offset: int) -> bool:
        index = bisect.bisect_right(gaps, offset, key=lambda gap: gap[0]) - 1
        if index < 0 or offset >= gaps[index][1]:
            return False
        start, stop = gaps[index]
        gaps[index : index + 1] = [gap for gap in ([start, offset], [offset + 1, stop]) if gap[0] < gap[1]]
        return True


class TotalsStore:
    def __init__(self, directory: Path, fields: Fields, source: str, engine: Engine) -> None:
        self._directory, self._fields, self._engine = directory, fields, engine
        self._rejected: list[Mapping[str, object]] = []
        self.totals = totals.empty()
        self.progress = Progress(f"{fields.value!r} by {fields.group_by!r} from {source}")
        if (directory / TOTALS).exists():
            self._load()
        # A run that was killed during a commit may have left these files. Their records will be read again.
        (directory / self._next_rejected_file()).unlink(missing_ok=True)
        (directory / f"{self._next_rejected_file()}.partial").unlink(missing_ok=True)

    def next_offset(self, topic: str, partition: int | None) -> int | None:
        return self.progress.offsets.get(f"{topic}/{partition}")

    def add(self, messages: Iterable[Message], *, in_order: bool = True) -> None:
        """Count a batch, except for messages that were counted before. Nothing is on disk until `commit`.

        `in_order` means that a skipped offset will never arrive.
        """
        good, progress = [], self.progress
        for body, topic, partition, offset in messages:
            if offset is not None and not progress.advance(f"{topic}/{partition}", offset, in_order=in_order):
                continue
            for record in self._fields.parse(body):
                if isinstance(record, ValidRecord):
                    good.append(record)
                else:
                    progress.bad_records += 1
                    progress.first_problem = progress.first_problem or record.reason
                    self._rejected.append({"topic": topic, "partition": partition, "offset": offset} | record._asdict())
        self.totals = totals.add(self._engine, self.totals, good)
        progress.records += len(good)

    def commit(self) -> None:
        if self._rejected:
            self._write(self._next_rejected_file(), pa.Table.from_pylist(self._rejected, _REJECTED_SCHEMA))
            self.progress.rejected_files += 1
            self._rejected = []
        table = pa.Table.from_pandas(self.totals, preserve_index=False)
        self._write(TOTALS, table.replace_schema_metadata({_METADATA: json.dumps(asdict(self.progress))}))

    def _load(self) -> None:
        path = self._directory / TOTALS
        try:
            with pq.ParquetFile(path) as file:
                progress = Progress(**json.loads(file.metadata.metadata[_METADATA]))
                self.totals = file.read().to_pandas()
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise output.WorkloadError(
                f"{path} is damaged, or is another program's ({type(error).__name__}). Use an empty folder."
            ) from error
        if progress.settings != self.progress.settings:
            raise output.WorkloadError(
                f"{path} totals {progress.settings}, not {self.progress.settings}. Use an empty folder."
            )
        self.progress = progress

    def _next_rejected_file(self) -> str:
        return f"{REJECTED}/{self.progress.rejected_files:09}.parquet"

    def _write(self, name: str, table: pa.Table) -> None:
        buffer = pa.BufferOutputStream()
        pq.write_table(table, buffer)
        Volume(self._directory).write(name, buffer.getvalue().to_pybytes())


@contextmanager
def opened(directory: Path, fields: Fields, source: str, engine: Engine) -> Iterator[TotalsStore]:
    """Open the store as it was last committed. It has one writer at a time, so this waits for any other."""
    with ExitStack() as stack:
        try:
            (directory / REJECTED).mkdir(parents=True, exist_ok=True)
            fcntl.flock(stack.enter_context((directory / LOCK).open("ab")), fcntl.LOCK_EX)
        except OSError as error:
            raise output.WorkloadError(f"cannot write to {directory}: {error.strerror}") from error
        yield TotalsStore(directory, fields, source, engine)
