"""What all the actors of one soak share: the cluster, the history, the dice and the time."""

import asyncio
import random
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from dev.bench.rig import Rig, insist, place_of
from dev.demo.kubectl import Json
from dev.faults.history import NEVER, History
from sublet.api.base import Resource
from sublet.cluster.client import ApiError

T = TypeVar("T")


@dataclass
class Run:
    rig: Rig
    seed: int
    seconds: float
    silent_port: int
    """A port of 127.0.0.1 that accepts connections and never answers. Each notebook has it on an address of its own."""
    token: str = field(default_factory=secrets.token_hex)
    """Of every Jupyter server."""
    history: History = field(default_factory=History)
    began: float = NEVER
    """When, by the history, the cluster was ready and the first job was submitted."""
    closing: bool = False
    """The faults are over. Nobody starts anything new, and all that runs finishes at once."""

    @property
    def elapsed(self) -> float:
        return self.history.now() - self.began

    def dice(self, actor: str) -> random.Random:
        """Each actor has its own, so that its choices do not depend on the order in which the actors run."""
        return random.Random(f"{self.seed} {actor}")

    def rounds(self, seconds: float) -> Iterator[int]:
        """Numbers the rounds of something that takes this long: one, and as many more as there is time for."""
        number = 0
        while number == 0 or self.elapsed + seconds < self.seconds:
            yield number
            number += 1

    async def pause(self, seconds: float, unless: Callable[[], object] = lambda: False) -> None:
        """It ends early when the run closes."""
        await at_most(seconds, lambda: self.closing or unless())

    async def create(self, kind: type[Resource], namespace: str, body: Json) -> Json:
        """Through an outage, in which the answer to an earlier try may have been lost."""
        while True:
            try:
                return await self.rig.client.create(kind, namespace, body)
            except ApiError as error:
                if error.reason == "AlreadyExists":
                    return await self.rig.client.get(kind, namespace, body["metadata"]["name"])
                if not error.transient:
                    raise
            await asyncio.sleep(0.5)

    async def merge(self, kind: type[Resource], namespace: str, name: str, changes: Json, part: str = "") -> None:
        await insist(lambda: self.rig.client.merge(kind, namespace, name, changes, part))

    async def delete(self, kind: type[Resource], item: Json) -> None:
        """As a person does."""
        self.history.note("deletion", uid=(uid := item["metadata"]["uid"]))
        await insist(lambda: self.rig.client.delete(kind, *place_of(item), {"preconditions": {"uid": uid}}))


async def until(probe: Callable[[], T | None]) -> T:
    """Returns the probe's first true answer."""
    while not (found := probe()):  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    return found


async def at_most(seconds: float, probe: Callable[[], object]) -> None:
    """Waits for this long, or until the probe's answer is true."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await until(probe)


def deck(dice: random.Random, cards: Iterable[T]) -> Iterator[T]:
    """Deals every card once before it deals any again, so that even a short run draws them all."""
    cards = list(cards)
    while True:
        yield from dice.sample(cards, len(cards))
