"""Puts a simulated notebook before the operator's own rules for lending, and plays out its saves and restarts."""

from dataclasses import dataclass, field

from sublet.notebooks.activity.model import Activity
from sublet.notebooks.eligibility.assess import assess
from sublet.notebooks.eligibility.give_back import settling_time
from sublet.notebooks.eligibility.user_requests import UserRequests
from sublet.planner.model import GiveBackRequest, Lender, PodUsage, Resize, Stay
from sublet.simulation.clock import Timer
from sublet.simulation.notebook import Notebook
from sublet.simulation.notebook_objects import as_the_operator_sees_it
from sublet.simulation.snapshot import GPU, minute_of, node_index, node_name, requirements, time_of
from sublet.simulation.training import Site


@dataclass
class Offer:
    """What one notebook adds to the planner's snapshot."""

    pod_usages: list[PodUsage] = field(default_factory=list)
    lender: Lender | None = None
    give_back_request: GiveBackRequest | None = None


class Loan:
    """One notebook's side of lending, under a NotebookGpuQuota with the default settings."""

    def __init__(self, site: Site, notebook: Notebook, idle_after: int) -> None:
        self._site, self._clock, self._notebook, self._idle_after = site, site.clock, notebook, idle_after
        self._saving, self._going_idle = Timer(site.clock), Timer(site.clock)
        self._saving_for: int | None = None
        """While a save is under way or done, the number of GPUs that the notebook is to have next."""
        self._saved = False
        self.borrower: str | None = None
        """The key of the workload for which the current save is being made."""
        self.offer = Offer()

    def changed(self) -> None:
        notebook = self._notebook
        if notebook.busy or notebook.node is None:
            self.cancel()
        if notebook.node is None:
            self.offer = Offer()
        elif notebook.restarting_with is None:
            self.offer = self._assess(node_name(notebook.node))
        elif notebook.restarting_with < notebook.held:
            shrunk = self._pod(notebook.restarting_with, Stay.ARRIVING)
            self.offer = Offer([self._pod(notebook.held, Stay.LEAVING), shrunk])
        else:
            self.offer = Offer([self._pod(notebook.held, may_lend=notebook.held)])

    def _pod(self, gpus: int, stay: Stay = Stay.STAYING, may_lend: int = 0) -> PodUsage:
        notebook = self._notebook
        node = node_name(notebook.node or 0)
        return PodUsage(notebook.team, f"notebook {notebook.key}", requirements(gpus), node, stay, may_lend=may_lend)

    def _assess(self, node: str) -> Offer:
        notebook, now, claimed = self._notebook, time_of(self._clock.now), self._notebook.asked_at is not None
        seen = as_the_operator_sees_it(notebook.gpus, notebook.held, self._saving_for, self._saved, self._idle_after)
        started, busy = time_of(notebook.pod_started), "is running a cell" if notebook.busy else None
        activity = Activity("", now, time_of(notebook.last_used), running_since=started, busy=busy, inspected_at=now)
        assessment = assess(seen, activity, UserRequests(claim=claimed), now)
        if assessment.lends_at and assessment.lends_at > now:
            self._going_idle.set(round(minute_of(assessment.lends_at)) - self._clock.now, self.changed)
        offer = Offer([self._pod(notebook.held, may_lend=notebook.held if assessment.lends_later else 0)])
        where = notebook.key, notebook.team, notebook.key, node, GPU, requirements(notebook.held)
        since, begun = assessment.idle_since or started, self._saving_for is not None
        if assessment.lends:
            offer.lender = Lender(*where, requirements(0), since, save_begun=begun, saved=self._saved)
        if assessment.may_take_back:
            offer.give_back_request = GiveBackRequest(
                *where, requirements(notebook.gpus), since, claimed, self._saved, settling=settling_time(seen)
            )
        return offer

    def follow(self, resize: Resize) -> bool:
        """Takes the next step of a resize. Returns True if that step was the restart."""
        gpus = resize.requirements.requests[GPU]
        self.borrower = resize.borrower.key if resize.borrower else None
        if self._saving_for is None:
            self._saving_for = gpus
            self._saving.set(self._site.costs.save, self._finish_saving)
            self.changed()
        elif resize.restart:
            self.cancel()
            self._notebook.start(node_index(resize.node), gpus)
            return True
        return False

    def cancel(self) -> None:
        self._saving.cancel()
        self._saving_for, self._saved, self.borrower = None, False, None

    def _finish_saving(self) -> None:
        self._saved = True
        self.changed()
