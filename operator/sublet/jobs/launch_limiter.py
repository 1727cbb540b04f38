"""Limits how many gangs have their pods created at once.

The loop also waits briefly for these launches, because each of their writes would otherwise trigger a cycle.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sublet.cluster.fair_limiter import FairLimiter

_AT_ONCE, _FOR_EACH_NAMESPACE = 24, 16
_SECONDS_EACH, _MOST_SECONDS = 0.05, 0.5


class LaunchLimiter:
    """Launches in a slow namespace, such as one whose admission webhook hangs, are never waited for."""

    def __init__(self) -> None:
        self._limiter = FairLimiter(at_once=_AT_ONCE, each=_FOR_EACH_NAMESPACE)
        self._counts = Counter[str]()
        self._none_left = asyncio.Event()

    @property
    def backed_up(self) -> bool:
        return self._worth_waiting_for() > _FOR_EACH_NAMESPACE

    @asynccontextmanager
    async def turn(self, namespace: str) -> AsyncIterator[None]:
        """Waits for a slot. Launching a few gangs at a time lets the first start without waiting for the last."""
        self._counts[namespace] += 1
        try:
            async with self._limiter.take(namespace):
                yield
        finally:
            self._counts[namespace] -= 1
            if not self._counts[namespace]:
                del self._counts[namespace]
                if not self._worth_waiting_for():
                    self._none_left.set()

    async def wait_for_launches(self) -> None:
        if count := self._worth_waiting_for():
            self._none_left.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(min(count * _SECONDS_EACH, _MOST_SECONDS)):
                    await self._none_left.wait()

    def _worth_waiting_for(self) -> int:
        return sum(count for namespace, count in self._counts.items() if not self._limiter.slow(namespace))
