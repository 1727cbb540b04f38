"""Read batches of JSON records from Kafka, total them by group with cuDF or pandas, and write Parquet."""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sublet_workloads.common import output as report
from sublet_workloads.common import sigterm as termination
from sublet_workloads.common import single_device
from sublet_workloads.common.checkpoint_dir import Volume
from sublet_workloads.common.cli import new_parser, positive_number, whole_number
from sublet_workloads.data import flights
from sublet_workloads.rapids import engines
from sublet_workloads.rapids_aggregate import ledger, replay
from sublet_workloads.rapids_aggregate.ledger import Ledger
from sublet_workloads.rapids_aggregate.records import Fields
from sublet_workloads.rapids_aggregate.stream import Stream, read_properties


@dataclass(frozen=True)
class Options:
    brokers: str | None
    data: Path
    topic: list[str] | None
    kafka_config: Path | None
    follow: bool
    group_by: str
    value: str
    output: Path | None
    batch_size: int
    checkpoint_seconds: float
    timeout_seconds: float

    @property
    def fields(self) -> Fields:
        return Fields(self.group_by, self.value)


def parse_options() -> Options:
    parser = new_parser("rapids-aggregate", __doc__)
    add, source = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    source("--brokers", help="your Kafka cluster, as HOST:PORT,...")
    source("--data", type=Path, default=flights.BUNDLED, help="a .csv or .jsonl file for the built-in broker")
    add("--topic", action="append", help="a topic to read from --brokers; repeat it for several")
    add("--kafka-config", type=Path, help="a file of librdkafka's NAME=VALUE settings, as for TLS and SASL")
    add("--follow", action="store_true", help="wait for new records until stopped")
    add("--group-by", default=flights.GROUP_BY, help="the field that names a record's group")
    add("--value", default=flights.VALUE, help="the field to total")
    add("--output", type=Path, help="the folder to write, if not $SUBLET_CHECKPOINT_DIR")
    add("--batch-size", type=whole_number(1, 1_000_000), default=50_000, help="the most messages in a batch")
    add("--checkpoint-seconds", type=positive_number, default=5, help="time between writes of the totals")
    add("--timeout-seconds", type=positive_number, default=30, help="how long to wait for a silent broker")
    options = Options(**vars(parser.parse_args()))
    if options.brokers and not options.topic:
        parser.error("--brokers needs --topic")
    if not options.brokers and (options.topic or options.kafka_config or options.follow):
        parser.error("--topic, --kafka-config and --follow need --brokers")
    if options.group_by == options.value:
        parser.error("--group-by and --value must name different fields")
    return options


def output_folder(options: Options) -> Path:
    if options.output:
        return options.output
    if volume := Volume.from_environment():
        return volume.directory
    report.say("the job has no checkpoint volume and no --output, so the totals will be lost with its pod")
    return Path(tempfile.mkdtemp(prefix="rapids-aggregate-"))


@contextmanager
def connect(options: Options) -> Iterator[Stream]:
    if options.brokers and options.topic:
        settings = read_properties(options.kafka_config) if options.kafka_config else {}
        yield Stream(options.brokers, list(dict.fromkeys(options.topic)), options.timeout_seconds, settings)
        return
    with replay.served(replay.messages(options.data, options.fields)) as (broker, topics):
        if not topics:
            raise report.WorkloadError(f"{options.data} has no records")
        report.say(f"no --brokers, so a built-in broker at {broker} serves {options.data}")
        yield Stream(broker, topics, options.timeout_seconds)


def commit(book: Ledger) -> None:
    book.commit()
    report.say(f"committed {book.progress.records} records, and set aside {book.progress.bad_records}")


def consume(stream: Stream, book: Ledger, options: Options, sigterm: termination.Termination) -> None:
    """Read the stream to its end, committing at intervals. On SIGTERM, commit and exit."""
    committed_at, unsaved = time.monotonic(), False
    for batch in stream.batches(book.next_offset, options.batch_size, options.follow):
        book.add(batch)
        unsaved = unsaved or bool(batch)
        if sigterm.requested:
            commit(book)
            sys.exit(termination.EXIT_CODE)
        if unsaved and time.monotonic() - committed_at >= options.checkpoint_seconds:
            commit(book)
            committed_at, unsaved = time.monotonic(), False
    commit(book)


def main() -> None:
    options = parse_options()
    single_device.leave_unless_first("rapids-aggregate")
    engine = engines.best()
    report.placement(0, 1, str(engine))
    output = output_folder(options)
    source = ledger.KAFKA if options.brokers else replay.fingerprint(options.data)
    report.say(f"locking {output}")
    with (
        termination.Termination() as sigterm,
        ledger.opened(output, options.fields, source, engine) as book,
        connect(options) as stream,
    ):
        started, progress = time.monotonic(), book.progress
        if resumed := progress.records + progress.bad_records:
            report.say(f"resuming after {resumed} records")
        consume(stream, book, options, sigterm)
    if progress.bad_records and not progress.records:
        raise report.WorkloadError(
            f"all {progress.bad_records} records are bad (the first: {progress.first_problem}). "
            f"They are in {output / ledger.REJECTED}. Check --group-by and --value."
        )
    report.say(book.totals.nlargest(20, "count").to_string(index=False))
    result = {
        "records": progress.records,
        "badRecords": progress.bad_records,
        "groups": len(book.totals),
        "sum": float(book.totals["sum"].sum()),
        "resumedAfterRecords": resumed,
        "engine": engine.name,
        "device": engine.device,
        "seconds": round(time.monotonic() - started, 1),
    }
    report.result(result)


if __name__ == "__main__":
    main()
