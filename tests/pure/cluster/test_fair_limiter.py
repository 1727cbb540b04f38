import asyncio
import time
from collections import Counter

import pytest

from sublet.cluster import fair_limiter
from sublet.cluster.fair_limiter import FairLimiter


class Crowd:
    """Tasks that each hold a slot until they are told to finish."""

    def __init__(self, **limits):
        self.limiter, self.holding, self.tasks = FairLimiter(**limits), [], []

    async def add(self, *groups):
        self.tasks += [asyncio.create_task(self._hold(group)) for group in groups]
        await settle()

    async def finish(self, group):
        next(done for name, done in self.holding if name == group).set()
        await settle()

    def held(self):
        return Counter(group for group, _ in self.holding)

    async def _hold(self, group):
        async with self.limiter.take(group):
            self.holding.append(entry := (group, asyncio.Event()))
            try:
                await entry[1].wait()
            finally:
                self.holding.remove(entry)


async def settle():
    for _ in range(100):
        await asyncio.sleep(0)


@pytest.fixture
def hanging(monkeypatch):
    """Sets whether the slots that are taken from now on become overdue at once, or never."""

    def set_to(hang):
        monkeypatch.setattr(fair_limiter, "SLOW_AFTER_SECONDS", 0 if hang else 3600)

    set_to(False)
    return set_to


async def test_groups_are_served_in_rotation_within_both_limits(hanging):
    crowd = Crowd(at_once=3, each=2)
    await crowd.add(*"aaaaaaaabbc")
    assert crowd.held() == {"a": 2, "b": 1}
    for _ in range(2):
        await crowd.finish("b")
    assert crowd.held() == {"a": 2, "c": 1}


async def test_any_number_of_hung_groups_leave_every_place_to_the_others(hanging):
    crowd = Crowd(at_once=4, each=4)
    hanging(True)
    await crowd.add(*list(range(20)) * 10)
    assert set(crowd.held()) == set(range(20))
    for _ in range(6):  # A group that is known to hang keeps only the one slot that any group can have.
        await crowd.finish(0)
    assert crowd.held()[0] == 1
    hanging(False)
    await crowd.add(*"aaaaa")
    assert crowd.held()["a"] == 4


async def test_a_group_recovers_while_others_hang(hanging):
    crowd = Crowd(at_once=1, each=1)
    hanging(True)
    await crowd.add("a", "b")
    await crowd.finish("a")
    assert crowd.limiter.slow("a")
    hanging(False)
    await crowd.add("a")
    await crowd.finish("a")
    assert (crowd.limiter.slow("a"), crowd.limiter.slow("b")) == (False, True)


async def test_a_cancelled_task_keeps_no_turn(hanging):
    crowd = Crowd(at_once=1, each=1)
    await crowd.add(*"abcd")
    crowd.tasks[1].cancel()  # while it waits
    crowd.holding[0][1].set()
    await asyncio.sleep(0)
    crowd.tasks[2].cancel()  # This task's slot has just been granted.
    await settle()
    assert crowd.held() == {"d": 1}


async def test_time_in_which_the_event_loop_was_blocked_makes_no_group_overdue(monkeypatch):
    monkeypatch.setattr(fair_limiter, "SLOW_AFTER_SECONDS", 0.4)
    crowd = Crowd(at_once=3, each=2)
    await crowd.add("a")
    time.sleep(0.5)  # noqa: ASYNC251
    for _ in range(5):
        await asyncio.sleep(0)
    assert not crowd.limiter.overdue
    async with asyncio.timeout(60):
        while not crowd.limiter.overdue:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    await crowd.finish("a")
