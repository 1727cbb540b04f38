"""Boots the cluster from inside its namespaces, and keeps it running: python -m dev.cluster.boot LISTENER_FD."""

import socket
import sys
import time
from pathlib import Path
from threading import Thread

from dev.cluster import cgroups, health, network, node, relay, storage
from dev.cluster.layout import GATEWAY, NODES, READY, RUN
from dev.console import DevError, say
from dev.control_plane import ControlPlane
from dev.paths import KUBECONFIG
from dev.shell import run, succeeds


def main(listener: socket.socket) -> None:
    if b"dev.cluster.boot" not in Path("/proc/1/cmdline").read_bytes():
        raise DevError("This rearranges mounts and the network, so it runs only where `make up` puts it.")
    _protect_host_settings()
    cgroups.mount_inside([each.name for each in NODES])
    network.create()
    say("Starting the control plane")
    with ControlPlane(RUN, address=GATEWAY) as control_plane:
        api, supervisor = control_plane.api, control_plane.supervisor
        Thread(target=relay.relay_forever, args=(listener, (GATEWAY, control_plane.port)), daemon=True).start()
        storage.create_classes(api)
        Thread(target=storage.provision_forever, args=(api,), daemon=True).start()
        network.start_dns(control_plane)
        for each in NODES:
            say(f"Starting {each.name}")
            node.start(each, supervisor)
        supervisor.wait_until(lambda: all(health.takes_gpu_pods(api, each) for each in NODES), "the nodes")
        say("Starting Services")
        network.start_proxy(control_plane)
        supervisor.wait_until(lambda: succeeds("nft", "list", "table", "ip", "kube-proxy"), "kube-proxy")

        control_plane.credentials.write_kubeconfig(KUBECONFIG, "https://{}:{}".format(*listener.getsockname()))
        READY.touch()
        while True:
            time.sleep(1)
            supervisor.restart_exited()


def _protect_host_settings() -> None:
    for folder in ("/proc/sys/vm", "/proc/sys/fs", "/proc/sys/kernel"):
        run("mount", "--bind", "-o", "ro", folder, folder)


if __name__ == "__main__":
    try:
        main(socket.socket(fileno=int(sys.argv[1])))
    except DevError as error:
        sys.exit(str(error))
