"""Hold the Kafka messages that could not be written yet, and retry them.

Nuclio does not redeliver a failed event. It goes on to the next one, and commits that one's offset if it succeeds. So a
worker keeps the messages of a failed call, and none of its later calls succeeds until they are written.
"""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from sublet_workloads.rapids_aggregate.records import Message
from sublet_workloads.rapids_aggregate.store import TotalsStore

MAX_BYTES = 64 * 1024 * 1024
_BYTES_PER_MESSAGE = 256  # Python's overhead, in addition to the body.
_RETRY_SECONDS = 1.0


class Backlog:
    def __init__(self, commit: Callable[[Sequence[Message]], TotalsStore]) -> None:
        """`commit` must ignore a message that it has counted before."""
        self._commit = commit
        self._changed = threading.Condition()
        self._messages: dict[Message, None] = {}  # This is used as an ordered set.
        self._bytes = 0
        self._retrying = False

    def write(self, messages: Sequence[Message] = ()) -> TotalsStore:
        """Commit the backlog and these messages. If that fails, keep the messages from Kafka and raise."""
        with self._changed:
            earlier = list(self._messages)
        try:
            totals_store = self._commit([*earlier, *messages])
        except BaseException:
            # Other events need not be kept: their sender sees the error, and can send them again.
            if from_kafka := [message for message in messages if message.offset is not None]:
                self._keep(from_kafka)
            raise
        with self._changed:
            for message in self._messages.keys() & earlier:
                del self._messages[message]
                self._bytes -= _size(message)
            self._changed.notify_all()
        return totals_store

    def _keep(self, messages: Sequence[Message]) -> None:
        """Add messages to the backlog. If it is then full, wait for room, which leaves further events in Kafka."""
        with self._changed:
            self._bytes += sum(map(_size, set(messages).difference(self._messages)))
            self._messages.update(dict.fromkeys(messages))
            if not self._retrying:
                self._retrying = True
                threading.Thread(target=self._retry, daemon=True).start()
            self._changed.wait_for(lambda: self._bytes <= MAX_BYTES)

    def _retry(self) -> None:
        """Retry in the background, because the stream may go quiet, or its next event may go to another worker."""
        while True:
            time.sleep(_RETRY_SECONDS)
            with self._changed:
                if not self._messages:
                    self._retrying = False
                    return
            with suppress(Exception, SystemExit):  # The failed call has reported the cause.
                self.write()


def _size(message: Message) -> int:
    return len(message.body) + _BYTES_PER_MESSAGE
