"""The true state of the simulated nodes and their pods, which can differ from what the API server shows."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from dev.demo.kubectl import Json
from dev.demo.notebook import gpus_of
from sublet.jupyter import Server


@dataclass(eq=False)
class Machine:
    name: str
    pool: str
    gpus: int
    clock_skew: int
    """The number of seconds by which the node's clock is ahead."""
    connected: bool = True
    """Whether its kubelet can reach the API server."""
    fault: str | None = None
    boots: int = 0
    sandboxes: list["Sandbox"] = field(default_factory=list)
    """The pods that hold its GPUs."""

    @property
    def free_gpus(self) -> int:
        return self.gpus - sum(gpus_of(sandbox.pod) for sandbox in self.sandboxes)

    def time(self) -> str:
        return f"{datetime.now(UTC) + timedelta(seconds=self.clock_skew):%Y-%m-%dT%H:%M:%SZ}"


@dataclass(eq=False)
class Sandbox:
    """The state of one pod on its node."""

    pod: Json
    """The pod's latest version in the API server. The kubelet acts on it only while the node is connected."""
    machine: Machine
    address: str
    boot: int = 0
    removed: bool = False
    """Whether the pod has gone from the API server."""
    running: bool = False
    unkillable: bool = False
    server: Server | None = None
    """A notebook's Jupyter server, or None while it is not serving."""

    @property
    def uid(self) -> str:
        return str(self.pod["metadata"]["uid"])

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.pod["metadata"].get("labels", {}))

    @property
    def deleted(self) -> bool:
        return self.removed or "deletionTimestamp" in self.pod["metadata"]

    @property
    def rebooted(self) -> bool:
        return self.boot != self.machine.boots

    @property
    def killed(self) -> bool:
        """Whether the container is killed at once, with no grace period."""
        return self.rebooted or (self.removed and self.machine.connected and not self.unkillable)

    @property
    def must_stop(self) -> bool:
        told = self.deleted or "activeDeadlineSeconds" in self.pod["spec"]
        return self.killed or (told and self.machine.connected and not self.unkillable)
