"""Simulates the notebook controller: it offers notebooks to the planner, and carries out saves and restarts."""

from dataclasses import dataclass, field

from sublet.planner.constraints import PodRequirements
from sublet.planner.model import GiveBackRequest, Lender, PodUsage, Resize, Stay
from sublet.simulation.clock import Timer
from sublet.simulation.notebook import Notebook
from sublet.simulation.snapshot import GPU, node_index, node_name, requirements, time_of
from sublet.simulation.training import Site

_SETTLING = 1
"""Unclaimed GPUs go back only after staying free for this many minutes."""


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
        self._begun = self._saved = False
        self._offered_since: int | None = None
        self.borrower: str | None = None
        """The key of the workload for which the current save is being made."""
        self.offer = Offer()

    def changed(self) -> None:
        notebook, since = self._notebook, self._notebook.quiet_since
        if notebook.busy or notebook.node is None:
            self.cancel()
        if since is not None and (left := since + self._idle_after - self._clock.now) > 0:
            self._going_idle.set(left, self.changed)
            since = None
        self.offer = self._make_offer(since)

    def _make_offer(self, idle_since: int | None) -> Offer:
        notebook, offer = self._notebook, Offer()
        if notebook.node is None:
            return offer
        node, held, title = node_name(notebook.node), requirements(notebook.held), f"notebook {notebook.key}"

        def occupy(pod: PodRequirements, stay: Stay = Stay.STAYING, may_lend: int = 0) -> None:
            offer.pod_usages.append(PodUsage(notebook.team, title, pod, node, stay, may_lend=may_lend))

        where = notebook.key, notebook.team, notebook.key, node, GPU
        if notebook.restarting_with is not None and notebook.restarting_with < notebook.held:
            occupy(held, Stay.LEAVING)
            occupy(requirements(notebook.restarting_with), Stay.ARRIVING)
            return offer
        occupy(held, may_lend=notebook.held if idle_since is None else 0)
        if idle_since is not None and notebook.held:
            offer.lender = Lender(
                *where, held, requirements(0), time_of(idle_since), save_begun=self._begun, saved=self._saved
            )
        if notebook.restarting_with is None and notebook.held < notebook.gpus:
            since, claimed = time_of(notebook.pod_started), notebook.asked_at is not None
            offer.give_back_request = GiveBackRequest(
                *where, held, requirements(notebook.gpus), since, claimed, self._saved
            )
        return offer

    def follow(self, resize: Resize) -> bool:
        """Takes the next step of a resize. Returns True if that step was the restart."""
        notebook, now = self._notebook, self._clock.now
        gpus, node = resize.requirements.requests[GPU], node_index(resize.node)
        if not self._begun and gpus > notebook.held and notebook.asked_at is None:
            self._offered_since = now if self._offered_since is None else self._offered_since
            if now < self._offered_since + _SETTLING:
                self._clock.wake(self._offered_since + _SETTLING)
                return False
        self.borrower = resize.borrower.key if resize.borrower else None
        if not self._begun:
            self._begun = True
            self._saving.set(self._site.costs.save, self._finish_saving)
            self.changed()
        elif resize.restart:
            self.cancel()
            notebook.start(node, gpus)
            return True
        return False

    def cancel(self) -> None:
        self._saving.cancel()
        self._begun = self._saved = False
        self._offered_since = self.borrower = None

    def _finish_saving(self) -> None:
        self._saved = True
        self.changed()
