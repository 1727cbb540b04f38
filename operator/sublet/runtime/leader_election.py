"""Elects the one replica that acts. Each replica times the Lease by its own clock, so clocks need not agree."""

import asyncio
import logging
import math
import os
import socket
import time
from contextlib import suppress
from datetime import UTC, datetime

from prometheus_client import Gauge

from sublet.api.base import Json
from sublet.cluster.client import ApiError, Client
from sublet.cluster.kinds import Lease

log = logging.getLogger(__name__)

_DURATION_SECONDS = 12
# The leader acts for this long, counted from before it sent its last renewal. The rest of the Lease's duration lets
# writes that are in flight finish.
_ACTS_FOR_SECONDS = 9
_RENEW_EVERY_SECONDS = 2
_ASK_EVERY_SECONDS = 1
_REQUEST_TIMEOUT_SECONDS = 4
_CATCH_UP_SECONDS = 2  # A new leader waits for the previous leader's last writes to reach its cache.

_LEADER = Gauge("sublet_leader", "Whether this replica is the one that acts.")


def _clock() -> float:
    """A monotonic clock that keeps running while the machine is suspended."""
    return time.clock_gettime(time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else time.monotonic()


class Leadership:
    """Acquires and renews the Lease. If no Lease is configured, this replica always leads."""

    def __init__(self, client: Client, lease: tuple[str, str] | None) -> None:
        self._client, self._lease = client, lease
        # A restarted container has the same identity, so it need not wait for its own old Lease to expire.
        self._identity = f"{socket.gethostname()}_{os.getpid()}"
        self._from, self._until = 0.0, 0.0 if lease else math.inf
        self._seen: tuple[str, float] = ("", 0.0)
        self._holds = False
        _LEADER.set_function(self.is_leader)

    def is_leader(self) -> bool:
        return self._from <= _clock() < self._until

    async def run(self) -> None:
        while self._lease:
            led = self.is_leader()
            try:
                async with asyncio.timeout(_REQUEST_TIMEOUT_SECONDS):
                    await self._try(*self._lease)
            except (ApiError, TimeoutError) as error:
                if getattr(error, "status", 0) != 409:
                    log.warning("Cannot reach the Lease: %s", str(error) or "no answer in time")
            await asyncio.sleep(_RENEW_EVERY_SECONDS if led else _ASK_EVERY_SECONDS)

    async def resign(self) -> None:
        """Releases the Lease, so that the next leader need not wait. Call this after the last write."""
        self._until = 0.0
        if self._holds and self._lease:
            with suppress(ApiError, TimeoutError):
                async with asyncio.timeout(_REQUEST_TIMEOUT_SECONDS):
                    lease = await self._client.get(Lease, *self._lease)
                    if lease["spec"].get("holderIdentity") == self._identity:
                        await self._write(lease, {"holderIdentity": None})

    async def _try(self, namespace: str, name: str) -> None:
        began = _clock()
        try:
            lease = await self._client.get(Lease, namespace, name)
        except ApiError as error:
            if error.status != 404:
                raise
            # If the Lease was deleted, its last holder may still be acting. Recreate it as held, so that it must
            # expire.
            taken = {"holderIdentity": "unknown"} if self._seen[0] and not self.is_leader() else {}
            lease = await self._client.create(Lease, namespace, {"metadata": {"name": name}, "spec": taken})
        if lease["metadata"]["resourceVersion"] != self._seen[0]:
            self._seen = lease["metadata"]["resourceVersion"], _clock()
        spec = lease.get("spec", {})
        ours = spec.get("holderIdentity") == self._identity
        if spec.get("holderIdentity") and not ours and _clock() < self._seen[1] + _DURATION_SECONDS:
            self._until, self._holds = 0.0, False
            return
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        changes: Json = {"holderIdentity": self._identity, "leaseDurationSeconds": _DURATION_SECONDS, "renewTime": now}
        if not ours:
            changes |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", 0) + 1}
        await self._write(lease, changes)
        self._holds = True
        if not ours and "renewTime" in spec:
            self._from = _clock() + _CATCH_UP_SECONDS
        self._until = began + _ACTS_FOR_SECONDS

    async def _write(self, lease: Json, changes: Json) -> None:
        """Fails with 409 if another replica has written the Lease first."""
        metadata = lease["metadata"]
        body = {"metadata": {"resourceVersion": metadata["resourceVersion"]}, "spec": changes}
        await self._client.merge(Lease, metadata["namespace"], metadata["name"], body)
