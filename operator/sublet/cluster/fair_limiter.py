"""Limits concurrent work in such a way that work which hangs delays only its own group.

A plain semaphore is not enough. An admission webhook that does not answer holds each request for 10 to 30 seconds, so
one namespace's requests would soon take every slot.
"""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from functools import partial

SLOW_AFTER_SECONDS = 2.0
# That time is counted in timer ticks. A long planning cycle blocks the event loop, so no response can be read during
# it, but it counts as only one tick.
_TICKS = 8


class FairLimiter:
    """Serves groups, such as namespaces, round robin. A group holds at most `each` slots at a time.

    A group counts as slow from when it has held a slot for too long until it releases one in good time. The slow groups
    share `at_once` slots, and the other groups share another `at_once`. A slow group can always have one slot, so it
    finds out that it has recovered however many other groups hang.
    """

    def __init__(self, *, at_once: int, each: int) -> None:
        self._at_once, self._each = at_once, each
        self._waiting: dict[Hashable, deque[asyncio.Future[None]]] = {}
        self._held = Counter[Hashable]()
        self._held_by_slowness = Counter[bool]()
        self._overdue = Counter[Hashable]()
        self._slow: set[Hashable] = set()

    def slow(self, group: Hashable) -> bool:
        return group in self._slow

    @property
    def overdue(self) -> frozenset[Hashable]:
        """The groups that are holding a slot now, and have held it for too long."""
        return frozenset(self._overdue)

    @asynccontextmanager
    async def take(self, group: Hashable) -> AsyncIterator[None]:
        await self._wait(group)
        overdue = False
        timer: asyncio.TimerHandle
        later = partial(asyncio.get_running_loop().call_later, SLOW_AFTER_SECONDS / _TICKS)

        def tick(left: int) -> None:
            nonlocal overdue, timer
            if left:
                timer = later(tick, left - 1)
                return
            overdue = True
            _add(self._overdue, group, 1)
            self._set_slow(group, True)
            self._hand_out()

        timer = later(tick, _TICKS - 1)
        try:
            yield
        finally:
            timer.cancel()
            if overdue:
                _add(self._overdue, group, -1)
            elif group not in self._overdue:
                self._set_slow(group, False)
            self._release(group)

    async def _wait(self, group: Hashable) -> None:
        granted = asyncio.get_running_loop().create_future()
        self._waiting.setdefault(group, deque()).append(granted)
        if self._has_room(group):
            self._hand_out()
        try:
            await granted
        except asyncio.CancelledError:
            if not granted.cancelled():  # The slot was granted just before the cancellation.
                self._release(group)
            raise

    def _release(self, group: Hashable) -> None:
        self._count(group, -1)
        self._hand_out()

    def _hand_out(self) -> None:
        while (group := next(filter(self._has_room, self._waiting), None)) is not None:
            queue = self._waiting.pop(group)
            granted = queue.popleft()
            if queue:
                self._waiting[group] = queue  # The group moves to the back of the rotation.
            if not granted.cancelled():
                self._count(group, 1)
                granted.set_result(None)

    def _has_room(self, group: Hashable) -> bool:
        held, slow = self._held[group], group in self._slow
        return held < self._each and (self._held_by_slowness[slow] < self._at_once or (slow and not held))

    def _count(self, group: Hashable, turns: int) -> None:
        _add(self._held, group, turns)
        self._held_by_slowness[group in self._slow] += turns

    def _set_slow(self, group: Hashable, slow: bool) -> None:
        if slow != (group in self._slow):
            self._slow ^= {group}
            self._held_by_slowness[slow] += self._held[group]
            self._held_by_slowness[not slow] -= self._held[group]


def _add(counter: Counter[Hashable], group: Hashable, amount: int) -> None:
    counter[group] += amount
    if not counter[group]:
        del counter[group]
