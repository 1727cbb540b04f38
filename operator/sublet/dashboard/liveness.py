"""Notices when what the dashboard shows is no longer live. A connection that hangs raises no error for minutes."""

import threading
import time
from contextlib import suppress

from sublet import clock
from sublet.api.cluster import HEARTBEAT
from sublet.client import Client, SubletError
from sublet.views.fetch import LiveClusterState

_ASK_EVERY_SECONDS, _SILENCE_SECONDS = 2, 9


class Liveness:
    def __init__(self, client: Client, live: LiveClusterState) -> None:
        self._client, self._live = client, live
        self._answered_at, self._operator_is_down, self._watches_are_behind = time.monotonic(), False, False
        self._stopped = threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    @property
    def problem(self) -> str:
        if error := self._live.error:
            return f"The cluster cannot be read: {error}. Trying again."
        if time.monotonic() > self._answered_at + _SILENCE_SECONDS or self._watches_are_behind:
            return "The cluster does not answer. Trying again."
        return "Sublet's operator is down, so no job starts and no notebook lends." if self._operator_is_down else ""

    def _run(self) -> None:
        asking: list[threading.Thread] = []
        while not self._stopped.is_set():
            # A request that hangs must not hold up the next, which may get through on a new connection.
            if len(asking := [thread for thread in asking if thread.is_alive()]) < 60:
                asking.append(threading.Thread(target=self._ask, daemon=True))
                asking[-1].start()
            self._stopped.wait(_ASK_EVERY_SECONDS)

    def _ask(self) -> None:
        with suppress(SubletError):
            began, cluster = time.monotonic(), self._client.cluster()
            if began < self._answered_at:
                return
            self._answered_at, self._operator_is_down = began, cluster is None and self._live.reads_heartbeat
            if cluster:
                self._operator_is_down = cluster.operator_is_down(clock.now())
                watched = self._live.heartbeat
                self._watches_are_behind = bool(
                    cluster.heartbeat and watched and cluster.heartbeat > watched + 1.5 * HEARTBEAT
                )
                if self._watches_are_behind:
                    self._live.reconnect()
