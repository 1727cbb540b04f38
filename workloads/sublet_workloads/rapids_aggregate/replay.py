"""Serve a file from a Kafka cluster inside this process, for a job that names no broker.

The cluster is librdkafka's mock, which speaks the real protocol on loopback. A file always gives the same messages at
the same offsets, so a later run can resume from an earlier run's totals.
"""

import csv
import gzip
import hashlib
import json
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from confluent_kafka import KafkaError, Producer

from sublet_workloads.common.output import WorkloadError
from sublet_workloads.rapids_aggregate.records import Fields

# The mock gives a topic four partitions, and drops a partition's oldest messages beyond 5 MB.
_PARTITIONS = 4
_PARTITION_BYTES = 3_000_000
_MESSAGE_OVERHEAD = 20
_MISSING = {"", "NA", "N/A", "NULL", "null"}


def fingerprint(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return f"the file with SHA-256 {hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"
    except OSError as error:
        raise WorkloadError(f"cannot read {path}: {error.strerror}") from error


def messages(path: Path, fields: Fields) -> Iterator[bytes]:
    """Yield a message for each row of a CSV file, or each line of a JSON Lines file. Either may be gzipped."""
    name = path.name.lower()
    opener = gzip.open if name.endswith(".gz") else open
    try:
        if name.removesuffix(".gz").endswith((".jsonl", ".ndjson")):
            with opener(path, "rb") as lines:
                yield from filter(None, map(bytes.strip, lines))
        elif name.removesuffix(".gz").endswith(".csv"):
            with opener(path, "rt", encoding="utf-8-sig", newline="") as text:
                yield from _rows(text, path, fields)
        else:
            raise WorkloadError(f"cannot read {path}: its name must end in .csv or .jsonl, with or without .gz")
    except (OSError, EOFError, UnicodeError, csv.Error, zlib.error) as error:
        raise WorkloadError(f"cannot read {path}: {error}") from error


@contextmanager
def served(bodies: Iterable[bytes]) -> Iterator[tuple[str, list[str]]]:
    """Start a broker that holds these messages. Yield its address, and the topics that they are in."""
    failures: list[KafkaError] = []
    settings = {
        "test.mock.num.brokers": 1,
        "enable.idempotence": True,  # Otherwise a retry could repeat or reorder messages.
        "compression.type": "lz4",
        "linger.ms": 100,
        "message.max.bytes": _PARTITION_BYTES // 3,
        "on_delivery": lambda error, message: failures.append(error),
        "delivery.report.only.error": True,
        "log_level": 4,
    }
    producer = Producer(settings)  # The mock cluster lives as long as this producer.
    (broker,) = producer.list_topics(timeout=60).brokers.values()
    topics: dict[str, None] = {}
    sent = 0
    for number, body in enumerate(bodies, 1):
        if len(body) > _PARTITION_BYTES // 4:
            raise WorkloadError(f"record {number} of --data has {len(body)} bytes, which is too long for one message")
        topic, partition = divmod(sent // _PARTITION_BYTES, _PARTITIONS)
        if (name := f"data-{topic}") not in topics:
            topics[name] = None
            producer.list_topics(name, timeout=60)  # Asking for a topic creates it.
        while True:
            try:
                producer.produce(name, body, partition=partition)
                break
            except BufferError:
                producer.poll(0.05)
        sent += len(body) + _MESSAGE_OVERHEAD
    producer.flush()
    if failures:
        raise WorkloadError(f"the built-in broker refused {len(failures)} messages: {failures[0].str()}")
    yield f"{broker.host}:{broker.port}", list(topics)


def _rows(text: Iterable[str], path: Path, fields: Fields) -> Iterator[bytes]:
    rows = csv.reader(text, strict=True)
    header = [name.strip() for name in next(rows, [])]
    for option, column in ("--group-by", fields.group_by), ("--value", fields.value):
        if column not in header:
            raise WorkloadError(f"{path} has no column {column!r}. Set {option} to one of {header}.")
    for row in filter(any, rows):
        if len(row) == len(header):
            record: dict[str, object] = dict(zip(header, row, strict=True))
            record[fields.value] = _number(row[header.index(fields.value)])
            yield json.dumps(record).encode()
        else:  # The cells may be in the wrong columns, so send the row as a string, which will be rejected.
            yield json.dumps(",".join(row)).encode()


def _number(cell: str) -> float | str | None:
    try:
        return float(cell)
    except ValueError:
        return None if cell.strip() in _MISSING else cell
