"""The gangs whose pods are being created. Planning gives way to them, because each of their writes would wake it."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from sublet.cluster.fair_limiter import FairLimiter

_AT_ONCE, _FOR_EACH_NAMESPACE = 24, 16
_SECONDS_EACH, _MOST_SECONDS = 0.05, 0.5


class LaunchLimiter:
    """Nothing waits for the launches of a namespace that is slow, as one is whose admission webhook hangs."""

    def __init__(self) -> None:
        self._limiter = FairLimiter(at_once=_AT_ONCE, each=_FOR_EACH_NAMESPACE)
        self._counts = Counter[str]()
        self._none_left = asyncio.Event()

    @property
    def backed_up(self) -> bool:
        return self._worth_waiting_for() > _FOR_EACH_NAMESPACE

    @asynccontextmanager
    async def turn(self, namespace: str) -> AsyncIterator[None]:
        """One gang after another, so that the first need not wait for the last."""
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
