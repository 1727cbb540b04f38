"""One user's notebook: what the user does with it, and what a scheduler can do to it."""

from collections import deque
from collections.abc import Callable

from sublet.simulation.clock import Timer
from sublet.simulation.meter import Tally
from sublet.simulation.sessions import User
from sublet.simulation.training import Site


class Notebook:
    def __init__(
        self, site: Site, key: str, user: User, idle_after: int, on_change: Callable[["Notebook"], None]
    ) -> None:
        """`on_change` is called after every change of the notebook's state."""
        self._site, self._clock, self._on_change, self._idle_after = site, site.clock, on_change, idle_after
        self._next_step, self._pod_ready, self._goes_idle = (Timer(site.clock) for _ in range(3))
        self._visits, self._cells = deque(user.visits), deque[tuple[int, int]]()
        self._waiting_since: int | None = None
        self._was_open = False
        self.key, self.team, self.gpus = key, user.team, user.gpus

        self.open = False
        self.node: int | None = None
        """The node of its pod, or None if it has no pod."""
        self.held = 0
        self.restarting_with: int | None = None
        """While the notebook is starting, the number of GPUs of its new pod."""
        self.asked_at: int | None = None
        """The minute since which its user has been waiting for its GPUs."""
        self.busy = False
        self.last_used = -idle_after
        self.pod_started = 0
        self.wanted_at = 0
        """The minute in which its user next acts. Only the oracle may read this."""

        self.interruptions = self.restarts = self.losses = self.minutes_waited = 0
        self._clock.at(user.visits[0].start, self._arrive)

    @property
    def has_its_gpus(self) -> bool:
        return self.held == self.gpus and self.restarting_with is None

    @property
    def in_use(self) -> bool:
        return self.busy or self._clock.now < self.last_used + self._idle_after

    @property
    def quiet_since(self) -> int | None:
        """The minute since which an operator would see the notebook as quiet. A new pod resets it."""
        settled = self.node is not None and self.restarting_with is None and self.asked_at is None
        return max(self.last_used, self.pod_started) if settled and not self.busy else None

    def start(self, node: int, gpus: int) -> None:
        """Starts the notebook, or restarts it with its variables.

        GPUs that it gives up are free once it has started.
        """
        assert self.open
        assert not self.busy, "a running cell is never cut short"
        self.restarts += self.node is not None
        self._hold(node, max(gpus, self.held))
        self.restarting_with = gpus
        self._changed()
        self._pod_ready.set(self._site.costs.restart, self._started)

    def stop(self) -> None:
        """Stops the notebook, which loses its variables."""
        assert not self.busy, "a running cell is never cut short"
        self.restarts += 1
        self.losses += 1
        self._hold(None, 0)
        self._changed()

    def _started(self) -> None:
        self._hold(self.node, self.restarting_with or 0)
        self.restarting_with, self.pod_started = None, self._clock.now
        self.asked_at = None if self.has_its_gpus else self.asked_at
        self._changed()
        if self.has_its_gpus and self._waiting_since is not None:
            self._run_cell()

    def _hold(self, node: int | None, gpus: int) -> None:
        if self.node is not None:
            self._site.nodes.release(self.node, self.held)
        if node is not None:
            self._site.nodes.take(node, gpus)
        self.node, self.held = node, gpus

    def _arrive(self) -> None:
        self._cells = deque(self._visits[0].cells)
        self._come_back()

    def _come_back(self) -> None:
        left = self._visits[0].end - self._clock.now
        if left <= 0 or not self._cells:
            self._leave()
        elif self.has_its_gpus:
            self._run_cell()
        else:
            self._waiting_since, self._was_open, self.open = self._clock.now, self.open, True
            self.asked_at = self._clock.now if self.asked_at is None else self.asked_at
            self._next_step.set(left, self._leave)
            self._changed()

    def _stop_waiting(self) -> None:
        if self._waiting_since is not None and (minutes := self._clock.now - self._waiting_since):
            self.minutes_waited += minutes
            self.interruptions += self._was_open
        self._waiting_since = None

    def _run_cell(self) -> None:
        self._stop_waiting()
        minutes, pause = self._cells.popleft()
        self.busy = True
        self._next_step.set(minutes, lambda: self._pause(pause))
        self._changed()

    def _pause(self, minutes: int) -> None:
        now, visit = self._clock.now, self._visits[0]
        self.busy, self.last_used = False, now
        more = bool(self._cells) and now + minutes < visit.end
        self.wanted_at = now + minutes if more else visit.end if visit.closes else self._visits[1].start
        self._goes_idle.set(self._idle_after, self._changed)
        self._changed()
        self._next_step.set(minutes if more else visit.end - now, self._come_back if more else self._leave)

    def _leave(self) -> None:
        """Ends the user's visit. A request for GPUs remains, unless the user closes the notebook."""
        self._stop_waiting()
        if self._visits.popleft().closes:
            self._pod_ready.cancel()
            self._hold(None, 0)
            self.open, self.asked_at, self.restarting_with = False, None, None
            self.last_used = -self._idle_after
        self._changed()
        if self._visits:
            self.wanted_at = self._visits[0].start
            self._next_step.set(self.wanted_at - self._clock.now, self._arrive)

    def _changed(self) -> None:
        in_use = self.gpus if self.has_its_gpus and self.in_use else 0
        wanted = self.gpus - self.held if self.asked_at is not None else 0
        idle = self.gpus if self.open and self.asked_at is None and not self.in_use else 0
        self._site.meter.note(self, self.team, Tally(self.held, in_use, self.gpus if self.busy else 0, wanted, idle))
        self._on_change(self)
