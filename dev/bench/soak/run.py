"""The state that all the actors of one soak share: the cluster, the history, the random seed and the clock."""

import asyncio
import random
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from dev.bench.rig import Rig, insist, place_of
from dev.demo.kubectl import Json
from dev.faults.history import NEVER, History, Timeline
from sublet.api.base import Resource
from sublet.cluster.client import ApiError

T = TypeVar("T")


@dataclass
class Run:
    rig: Rig
    seed: int
    seconds: float
    silent_port: int
    """A port of 127.0.0.1 that accepts connections and never answers.

    Each real Jupyter server listens on the same port number, at a loopback address of its own.
    """
    token: str = field(default_factory=secrets.token_hex)
    """The token of every Jupyter server."""
    history: History = field(default_factory=History)
    began: float = NEVER
    """The time in the history at which the cluster was ready and the first job was submitted."""
    closing: bool = False
    """Whether the run is ending.

    The faults are then over, nobody starts anything new, and running work ends at once.
    """

    @property
    def elapsed(self) -> float:
        return self.history.now() - self.began

    def dice(self, actor: str) -> random.Random:
        """Returns an actor's own random generator, so its choices do not depend on the order in which actors run."""
        return random.Random(f"{self.seed} {actor}")

    def rounds(self, seconds: float) -> Iterator[int]:
        """Yields round numbers for an activity that takes `seconds`: always one, then more while the run has time."""
        number = 0
        while number == 0 or self.elapsed + seconds < self.seconds:
            yield number
            number += 1

    async def pause(self, seconds: float, unless: Callable[[], object] = lambda: False) -> None:
        """Sleeps for `seconds`, or until the run closes or `unless` returns true."""
        await at_most(seconds, lambda: self.closing or unless())

    async def create(self, kind: type[Resource], namespace: str, body: Json) -> Json:
        """Creates an object, and retries during an outage.

        If the object exists, it is returned, because the response to an earlier try may have been lost.
        """
        while True:
            try:
                return await self.rig.client.create(kind, namespace, body)
            except ApiError as error:
                if error.reason == "AlreadyExists":
                    return await self.rig.client.get(kind, namespace, body["metadata"]["name"])
                if not error.transient:
                    raise
            await asyncio.sleep(0.5)

    async def timeline_of(self, item: Json) -> Timeline:
        """Waits until the history has seen an object that `create` returned, and returns its timeline."""
        return await until(lambda: self.history.timeline(item["kind"], item["metadata"]["uid"]))

    async def merge(self, kind: type[Resource], namespace: str, name: str, changes: Json, part: str = "") -> None:
        await insist(lambda: self.rig.client.merge(kind, namespace, name, changes, part))

    async def delete(self, kind: type[Resource], item: Json) -> None:
        """Deletes an object, and records in the history that a person deleted it rather than Sublet."""
        self.history.note("deletion", uid=(uid := item["metadata"]["uid"]))
        await insist(lambda: self.rig.client.delete(kind, *place_of(item), {"preconditions": {"uid": uid}}))


async def until(probe: Callable[[], T | None]) -> T:
    """Polls `probe` until it returns a true value, and returns that value."""
    while not (found := probe()):  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    return found


async def at_most(seconds: float, probe: Callable[[], object]) -> None:
    """Waits for `seconds`, or until `probe` returns a true value."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await until(probe)


def deck(dice: random.Random, cards: Iterable[T]) -> Iterator[T]:
    """Yields the items in shuffled rounds, for ever. None repeats within a round, so even a short run gets them all."""
    cards = list(cards)
    while True:
        yield from dice.sample(cards, len(cards))
