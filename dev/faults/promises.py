"""The observer's checks of gangs, for tests that watch only pods."""

from dev.demo.kubectl import Json
from dev.faults.history import History
from dev.faults.observer import gangs
from dev.faults.observer.objects import gangs_of


class Promises:
    def __init__(self) -> None:
        self._history = History()

    def see(self, event: str, pod: Json) -> None:
        self._history.see("Pod", event, pod)

    @property
    def gangs_seen(self) -> int:
        return len(gangs_of(self._history))

    def at_the_end(self) -> list[str]:
        return [*gangs.whole(self._history), *gangs.one_at_a_time(self._history)]
