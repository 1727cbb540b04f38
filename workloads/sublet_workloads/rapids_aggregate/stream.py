"""Read every partition of some Kafka topics, starting from the stored offsets."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from sublet_workloads.common.output import WorkloadError
from sublet_workloads.rapids_aggregate.records import Message

_POLL_SECONDS = 0.5
_REQUIRED = {
    "enable.auto.commit": False,  # The offsets are stored with the totals.
    "enable.partition.eof": True,
    "auto.offset.reset": "error",  # Never skip records silently.
}
NextOffset = Callable[[str, int], int | None]


def read_properties(path: Path) -> dict[str, str]:
    """Read librdkafka's settings from lines of NAME=VALUE."""
    try:
        lines = [line.strip() for line in path.read_text(encoding="utf-8-sig").splitlines()]
    except (OSError, ValueError) as error:
        raise WorkloadError(f"cannot read {path}: {error}") from error
    settings = {}
    for number, line in enumerate(lines, 1):
        if line and not line.startswith("#"):
            name, equals, value = line.partition("=")
            if not equals:  # The error does not quote the line, because it may hold a password.
                raise WorkloadError(f"line {number} of {path} is not NAME=VALUE")
            settings[name.strip()] = value.strip()
    return settings


@dataclass(frozen=True)
class Stream:
    brokers: str
    topics: Sequence[str]
    timeout: float
    settings: Mapping[str, str] = field(default_factory=dict)

    def batches(self, next_offset: NextOffset, size: int, follow: bool) -> Iterator[list[Message]]:
        """Yield batches until each partition reaches the end that it had at the start or, with `follow`, forever.

        A quiet stream yields empty batches, so that the caller can still checkpoint and stop.
        """
        settings = {"group.id": "rapids-aggregate", **self.settings, "bootstrap.servers": self.brokers, **_REQUIRED}
        try:
            with closing(Consumer(settings)) as consumer:
                yield from self._read(consumer, self._assign(consumer, next_offset), size, follow)
        except KafkaException as error:
            raise WorkloadError(f"cannot read from Kafka at {self.brokers}: {error.args[0].str()}") from error

    def _assign(self, consumer: Consumer, next_offset: NextOffset) -> dict[tuple[str, int], int]:
        """Assign each partition at its stored offset. Return the end offsets of those that have something to read."""
        starts, ends = [], {}
        for topic in self.topics:
            found = consumer.list_topics(topic, timeout=self.timeout).topics[topic]
            if found.error:
                raise WorkloadError(f"cannot read topic {topic!r} at {self.brokers}: {found.error.str()}")
            for partition in found.partitions:
                low, high = consumer.get_watermark_offsets(TopicPartition(topic, partition), timeout=self.timeout)
                saved = next_offset(topic, partition)
                start = low if saved is None else saved
                if not low <= start <= high:
                    raise WorkloadError(
                        f"the totals reach offset {start} of {topic}/{partition}, but Kafka holds {low} to {high}: "
                        "records have expired, or the topic was made again. Use an empty folder."
                    )
                starts.append(TopicPartition(topic, partition, start))
                if start < high:
                    ends[topic, partition] = high
        consumer.assign(starts)
        return ends

    def _read(
        self, consumer: Consumer, ends: dict[tuple[str, int], int], size: int, follow: bool
    ) -> Iterator[list[Message]]:
        while ends or follow:
            deadline = time.monotonic() + self.timeout
            while not (received := consumer.consume(size, _POLL_SECONDS)):
                if not follow and time.monotonic() > deadline:
                    raise WorkloadError(f"Kafka at {self.brokers} has sent nothing for {self.timeout:g} s")
                yield []
            batch = []
            for message in received:
                place, error = (message.topic(), message.partition()), message.error()
                if error and error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                if not error:
                    batch.append(Message(message.value() or b"", *place, message.offset()))
                # The last offset may be a transaction marker, which no consumer receives, so an EOF event also counts.
                if error or message.offset() + 1 >= ends.get(place, 0):
                    ends.pop(place, None)
            yield batch
