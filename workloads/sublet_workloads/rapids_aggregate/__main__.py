"""Read batches of JSON records from Kafka, total them by group with cuDF or pandas, and write Parquet."""

import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sublet_workloads.common import output, sigterm, single_device
from sublet_workloads.common.checkpoint_dir import Volume
from sublet_workloads.common.cli import new_parser, positive_number, whole_number
from sublet_workloads.data import flights
from sublet_workloads.rapids import engines
from sublet_workloads.rapids_aggregate import replay, store
from sublet_workloads.rapids_aggregate.records import Fields
from sublet_workloads.rapids_aggregate.store import TotalsStore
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
    output.say("the job has no checkpoint volume and no --output, so the totals will be lost with its pod")
    return Path(tempfile.mkdtemp(prefix="rapids-aggregate-"))


@contextmanager
def connect(options: Options) -> Iterator[Stream]:
    if options.brokers and options.topic:
        settings = read_properties(options.kafka_config) if options.kafka_config else {}
        yield Stream(options.brokers, list(dict.fromkeys(options.topic)), options.timeout_seconds, settings)
        return
    with replay.served(replay.messages(options.data, options.fields)) as (broker, topics):
        if not topics:
            raise output.WorkloadError(f"{options.data} has no records")
        output.say(f"no --brokers, so a built-in broker at {broker} serves {options.data}")
        yield Stream(broker, topics, options.timeout_seconds)


def commit(totals_store: TotalsStore) -> None:
    totals_store.commit()
    output.say(f"committed {totals_store.progress.records} records, and set aside {totals_store.progress.bad_records}")


def consume(stream: Stream, totals_store: TotalsStore, options: Options, termination: sigterm.Termination) -> None:
    """Read the stream to its end, committing at intervals. On SIGTERM, commit and exit."""
    committed_at, unsaved = time.monotonic(), False
    for batch in stream.batches(totals_store.next_offset, options.batch_size, options.follow):
        totals_store.add(batch)
        unsaved = unsaved or bool(batch)
        if termination.requested:
            commit(totals_store)
            sys.exit(sigterm.EXIT_CODE)
        if unsaved and time.monotonic() - committed_at >= options.checkpoint_seconds:
            commit(totals_store)
            committed_at, unsaved = time.monotonic(), False
    commit(totals_store)


def main() -> None:
    options = parse_options()
    single_device.exit_unless_first_worker("rapids-aggregate")
    engine = engines.best()
    output.placement(0, 1, str(engine))
    folder = output_folder(options)
    source = store.KAFKA if options.brokers else replay.fingerprint(options.data)
    output.say(f"locking {folder}")
    with (
        sigterm.Termination() as termination,
        store.opened(folder, options.fields, source, engine) as totals_store,
        connect(options) as stream,
    ):
        started, progress = time.monotonic(), totals_store.progress
        if resumed := progress.records + progress.bad_records:
            output.say(f"resuming after {resumed} records")
        consume(stream, totals_store, options, termination)
    if progress.bad_records and not progress.records:
        raise output.WorkloadError(
            f"all {progress.bad_records} records are bad (the first: {progress.first_problem}). "
            f"They are in {folder / store.REJECTED}. Check --group-by and --value."
        )
    output.say(totals_store.totals.nlargest(20, "count").to_string(index=False))
    result = {
        "records": progress.records,
        "badRecords": progress.bad_records,
        "groups": len(totals_store.totals),
        "sum": float(totals_store.totals["sum"].sum()),
        "resumedAfterRecords": resumed,
        "engine": engine.name,
        "device": engine.device,
        "seconds": round(time.monotonic() - started, 1),
    }
    output.result(result)


if __name__ == "__main__":
    main()
