"""Bringing the local cluster up and down."""

import os
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import yaml

from dev.api_client import ApiClient
from dev.cluster import busybox, cgroups, health, machine, prerequisites
from dev.cluster import chart as helm_chart
from dev.cluster.containerd import Containerd
from dev.cluster.layout import NODES, RUN, STATE
from dev.console import DevError, step
from dev.credentials import Credentials
from dev.images import build, recipes
from dev.images.store import Image
from dev.locking import locked
from dev.paths import KUBECONFIG, ROOT
from dev.waiting import wait_until

_DEFAULT_IMAGES = ("operator", "notebook", "pytorch")


def up(images: Sequence[str] = (), *, chart: bool = True, source: Path = ROOT) -> None:
    """Start the cluster unless it is running, and bring its images and Sublet's chart up to date.

    `images` names workload images to load besides the default ones; `all` stands for every one.
    `source` is the checkout from which the images and the chart come.
    """
    wanted = recipes.select([*_DEFAULT_IMAGES, *images], source)
    prerequisites.require_root()
    with _exclusively():
        prerequisites.ensure()
        built = {recipe.name: build.for_cluster(recipe) for recipe in wanted}
        if not machine.is_up():
            with step("Starting the cluster"):
                machine.start()
        for image in (busybox.image(), *built.values()):
            _load(image)
        if chart:
            helm_chart.install(built["operator"], source)


def down() -> None:
    """Stop the cluster, or whatever an interrupted start left. Its logs and unpacked images stay."""
    if os.geteuid() != 0 and not cgroups.process_ids():
        return
    prerequisites.require_root()
    with _exclusively():
        machine.stop()


@contextmanager
def node_down(name: str) -> Iterator[None]:
    """Freeze a node's kubelet. The block starts once the node is NotReady, and ends once it takes pods again.

    As when a node is cut off from the API server, its containers keep running, and its pods cannot finish deleting.
    """
    node = next((node for node in NODES if node.name == name), None)
    if node is None:
        raise DevError(f"There is no node called {name}. Choose from: {', '.join(node.name for node in NODES)}.")
    kubelet = machine.kubelet_pid(node)
    api = ApiClient(yaml.safe_load(KUBECONFIG.read_text())["clusters"][0]["cluster"]["server"], Credentials(RUN))
    os.kill(kubelet, signal.SIGSTOP)
    try:
        wait_until(lambda: not health.is_ready(api, node), f"{name} to be NotReady")
        yield
    finally:
        os.kill(kubelet, signal.SIGCONT)
        wait_until(lambda: health.takes_gpu_pods(api, node), f"{name} to come back")


def _exclusively() -> AbstractContextManager[None]:
    return locked(STATE / "lock", "the local cluster")


def _load(image: Image) -> None:
    runtimes = (Containerd(machine.kubelet_pid(node)) for node in NODES)
    if lacking := [runtime for runtime in runtimes if not runtime.has(image)]:
        with step(f"Loading sublet/{image.name}:dev into the nodes"), ThreadPoolExecutor() as pool:
            list(pool.map(lambda runtime: runtime.load(image, build.STORE), lacking))
