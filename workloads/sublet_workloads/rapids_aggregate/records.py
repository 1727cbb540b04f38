"""Parse messages into valid records and rejected ones."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

# This limit stops any sum from overflowing. NaN and the infinities fail the same comparison.
LARGEST = 1e200


class Message(NamedTuple):
    body: bytes
    topic: str | None = None  # None if it did not come from Kafka
    partition: int | None = None
    offset: int | None = None


class ValidRecord(NamedTuple):
    key: str
    value: float


class RejectedRecord(NamedTuple):
    reason: str
    record: bytes


@dataclass(frozen=True)
class Fields:
    group_by: str
    value: str

    def parse(self, body: bytes) -> Iterator[ValidRecord | RejectedRecord]:
        """Yield the records in a message, which is a JSON object, an array of objects, or one object a line."""
        try:
            content = json.loads(body)
        except (ValueError, RecursionError):
            lines = [line for line in body.splitlines() if line.strip()]
            if len(lines) > 1:
                for line in lines:
                    yield from self.parse(line)
            else:
                yield RejectedRecord("not JSON" if lines else "empty", body)
            return
        for record in content if isinstance(content, list) else [content]:
            checked = self._check(record)
            if isinstance(checked, ValidRecord):
                yield checked
            else:
                yield RejectedRecord(checked, body if record is content else json.dumps(record).encode())

    def _check(self, record: object) -> ValidRecord | str:
        """Return the valid record, or what is wrong with it."""
        if not isinstance(record, dict):
            return "not an object"
        key, value = record.get(self.group_by), record.get(self.value)
        if key is None or key == "":
            return f"no {self.group_by}"
        if value is None:
            return f"no {self.value}"
        if type(key) not in (str, int):
            return f"{self.group_by} is neither text nor a whole number"
        if type(value) not in (int, float):
            return f"{self.value} is not a number"
        if not abs(value) <= LARGEST:
            return f"{self.value} is out of range"
        try:
            str(key).encode()
        except UnicodeEncodeError:  # JSON can hold half of a surrogate pair, but Parquet cannot.
            return f"{self.group_by} is not valid Unicode"
        return ValidRecord(str(key), float(value))
