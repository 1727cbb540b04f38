"""The outside world, as the notebook code sees it. Every address in it comes from the admin."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field

from sublet.cluster.client import Client
from sublet.cluster.pod import Pod
from sublet.cluster.writer import Writer
from sublet.dcgm import Prometheus
from sublet.hub import Hub

Route = Callable[[Pod, int], Awaitable[tuple[str, int]]]


async def direct(pod: Pod, port: int) -> tuple[str, int]:
    return pod.status.pod_ip or "", port


@dataclass(frozen=True)
class Dependencies:
    writer: Writer
    hubs: Mapping[str, Hub] = field(default_factory=dict)
    """By the namespace that their servers run in."""
    prometheus: Prometheus | None = None
    chat: Callable[[str], Awaitable[None]] | None = None
    route: Route = direct
    releasing: bool = False
    """Sublet is being removed: there is no webhook, and every loan is claimed."""

    @property
    def client(self) -> Client:
        return self.writer.client
