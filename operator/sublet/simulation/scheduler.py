"""The interface of a scheduler in a replay."""

from abc import ABC, abstractmethod

from sublet.simulation.clock import Clock
from sublet.simulation.meter import Meter
from sublet.simulation.nodes import Nodes
from sublet.simulation.notebook import Notebook
from sublet.simulation.outcome import Estimate
from sublet.simulation.scenario import Scenario
from sublet.simulation.training import Site, Training


class Scheduler(ABC):
    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.settings = scenario, scenario.settings
        self.site = self._build_site()
        self.clock, self.nodes = self.site.clock, self.site.nodes
        self.notebooks: dict[str, Notebook] = {}
        """The notebooks that are open."""
        self.estimates: list[Estimate] = []

    def _build_site(self) -> Site:
        nodes = Nodes(self.scenario.nodes, self.settings.gpus_per_node)
        return Site(Clock(), nodes, Meter(self.scenario), self.settings.costs)

    @abstractmethod
    def job_changed(self, job: Training) -> None:
        """Called when a job joins the queue, and when it ends."""

    def notebook_changed(self, notebook: Notebook) -> None:
        if notebook.open:
            self.notebooks[notebook.key] = notebook
        else:
            self.notebooks.pop(notebook.key, None)

    @abstractmethod
    def decide(self) -> None:
        """Called once in each minute in which something has happened."""

    def _without_pods(self) -> list[Notebook]:
        """The notebooks that wait for a pod, with the longest wait first."""
        waiting = (each for each in self.notebooks.values() if each.node is None and each.asked_at is not None)
        return sorted(waiting, key=lambda notebook: (notebook.asked_at, notebook.key))

    def _bind(self, notebook: Notebook) -> bool:
        """Starts a notebook on the fullest node that has room, as kube-scheduler does when it is configured to pack."""
        if nodes := self.nodes.tightest(notebook.gpus):
            notebook.start(nodes[0], notebook.gpus)
        return bool(nodes)
