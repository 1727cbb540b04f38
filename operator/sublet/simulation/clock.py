"""A virtual clock that moves in whole minutes."""

import heapq
from collections.abc import Callable

Action = Callable[[], None]


class Clock:
    def __init__(self) -> None:
        self.now = 0
        self._minutes: list[int] = []
        self._due: dict[int, list[Action]] = {}

    @property
    def next(self) -> int | None:
        """The next minute in which something happens."""
        return self._minutes[0] if self._minutes else None

    def wake(self, minute: int) -> None:
        if minute not in self._due:
            heapq.heappush(self._minutes, minute)
            self._due[minute] = []

    def at(self, minute: int, action: Action) -> None:
        self.wake(minute)
        self._due[minute].append(action)

    def after(self, minutes: int, action: Action) -> None:
        """Schedules an action. With a delay of zero, it runs at once."""
        if minutes > 0:
            self.at(self.now + minutes, action)
        else:
            action()

    def advance(self) -> None:
        self.now = heapq.heappop(self._minutes)
        for action in self._due.pop(self.now):
            action()


class Timer:
    """Schedules one action. Setting the timer again cancels the previous action."""

    def __init__(self, clock: Clock) -> None:
        self._clock, self._generation = clock, 0

    def set(self, minutes: int, action: Action) -> None:
        generation = self._generation = self._generation + 1
        self._clock.after(minutes, lambda: action() if generation == self._generation else None)

    def cancel(self) -> None:
        self._generation += 1
