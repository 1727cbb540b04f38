"""One node: containerd, a kubelet and simulated GPUs, in a mount namespace of its own."""

import json
import os
import sys
from pathlib import Path

from dev import tools
from dev.cluster import debian
from dev.cluster.containerd import Containerd
from dev.cluster.layout import BRIDGE, GATEWAY, NODE_VIEW, POD_NETWORK, RUN, Node
from dev.paths import ROOT
from dev.shell import Arg, run
from dev.supervisor import Supervisor

# The kubelet requires these machine-wide settings. Private files are mounted over them, so that it sees these values
# and does not change the host's.
_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
_TOOLS, _CONTAINERD, _RUN = NODE_VIEW / "tools", NODE_VIEW / "containerd", NODE_VIEW / "run"
_PATH = {"PATH": f"{_TOOLS}/bin:{_CONTAINERD}/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
_CRI = "io.containerd.grpc.v1.cri"


def start(node: Node, supervisor: Supervisor) -> None:
    holder = _make_namespace(node, supervisor)
    enter = _enter(holder)
    _write_configuration(node)
    view = _RUN / node.name

    # containerd first runs without its CRI plugin, so that it does not try to recover the last run's pods.
    containerd, name = Containerd(holder), f"{node.name}-containerd"
    supervisor.start(name, *enter, "containerd", f"--config={view}/cleanup.toml", env=_PATH)
    supervisor.wait_until(containerd.answers, name)
    containerd.forget_last_run()
    supervisor.stop(name)
    supervisor.start(name, *enter, "containerd", f"--config={view}/containerd.toml", env=_PATH)
    supervisor.wait_until(containerd.answers, name)

    options = (f"--config={view}/kubelet.json", f"--kubeconfig={_RUN}/kubeconfig", kubelet_marker(node))
    supervisor.start(f"{node.name}-kubelet", *enter, "kubelet", *options, env=_PATH)
    plugin = (sys.executable, "-m", "dev.cluster.gpu_plugin", node.name, node.directory / "lib/kubelet/device-plugins")
    supervisor.start(f"{node.name}-gpus", *plugin, env={"PYTHONPATH": str(ROOT)})


def kubelet_marker(node: Node) -> str:
    """Return the command-line option that identifies this node's kubelet among the cluster's processes."""
    return f"--node-ip={node.address}"


def _enter(pid: int) -> tuple[str, ...]:
    return ("nsenter", f"--target={pid}", "--mount", "--uts")


def _make_namespace(node: Node, supervisor: Supervisor) -> int:
    """Create a node's mount namespace, and return the id of a process that keeps it open.

    A kubelet uses fixed paths, so two kubelets cannot share a mount namespace.
    """
    holder = supervisor.start(f"{node.name}-namespace", "unshare", "--mount", "--uts", "sleep", "infinity")
    # Wait until unshare has executed sleep, because only then are the new namespace's mounts private.
    supervisor.wait_until(lambda: Path(f"/proc/{holder}/comm").read_text() == "sleep\n", f"{node.name}'s namespace")

    def inside(*command: Arg) -> None:
        run(*_enter(holder), *command)

    inside("hostname", node.name)
    for folder in (node.images, *(node.directory / name for name in ("run", "log", "lib/containerd"))):
        folder.mkdir(parents=True, exist_ok=True)
    for sysctl, value in _SYSCTLS.items():
        if os.path.exists(target := f"/proc/sys/{sysctl}"):
            (stand_in := node.directory / Path(sysctl).name).write_text(f"{value}\n")
            inside("mount", "--bind", stand_in, target)

    # The new /run is assembled elsewhere and then moved, because a mount could otherwise hide the checkout.
    new_run = node.directory / "run"
    inside("mount", "-t", "tmpfs", "-o", "mode=755", "run", new_run)
    sources = {_TOOLS: tools.PREFIX, _CONTAINERD: debian.CONTAINERD, _RUN: RUN, NODE_VIEW / "images": node.images}
    for view, source in sources.items():
        inside("mkdir", "--parents", mount_point := new_run / view.relative_to("/run"))
        inside("mount", "--bind", source, mount_point)
    inside("mount", "--no-mtab", "--move", new_run, "/run")
    inside("mount", "--bind", _RUN / node.name / "log", "/var/log")
    inside("mount", "--bind", _RUN / node.name / "lib", "/var/lib")
    inside("mount", "--bind", NODE_VIEW / "images", "/var/lib/containerd")
    inside("mount", "--make-rshared", "/")
    return holder


def _write_configuration(node: Node) -> None:
    view = _RUN / node.name
    # AppArmor is off because its profiles would be loaded into the host's kernel. The `opt` plugin gets another path
    # because it would write to the host's /opt.
    containerd = f"""
        [plugins."io.containerd.internal.v1.opt"]
        path = "{view}/opt"
        [plugins."{_CRI}"]
        sandbox_image = "docker.io/sublet/busybox:dev"
        disable_apparmor = true
        disable_hugetlb_controller = true
        restrict_oom_score_adj = true
        cni = {{ bin_dir = "{_TOOLS}/lib/cni", conf_dir = "{view}/cni" }}
    """
    (node.directory / "containerd.toml").write_text(f"version = 2{containerd}")
    (node.directory / "cleanup.toml").write_text(f'version = 2\ndisabled_plugins = ["{_CRI}"]{containerd}')

    prefix = node.address.removesuffix(".1")
    pool = {"subnet": POD_NETWORK, "rangeStart": f"{prefix}.2", "rangeEnd": f"{prefix}.254", "gateway": GATEWAY}
    ipam = {"type": "host-local", "ranges": [[pool]], "routes": [{"dst": "0.0.0.0/0", "gw": GATEWAY}]}
    bridge = {"type": "bridge", "bridge": BRIDGE, "hairpinMode": True, "ipam": ipam}
    (node.directory / "cni").mkdir()
    (node.directory / "cni/pods.conflist").write_text(
        json.dumps({"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]})
    )

    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": node.address,
        "healthzPort": 0,
        "authentication": {"webhook": {"enabled": False}, "x509": {"clientCAFile": f"{_RUN}/ca.crt"}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        "cgroupRoot": f"/{node.name}",
        "failSwapOn": False,
        "clusterDNS": [GATEWAY],
        "clusterDomain": "cluster.local",
        "resolvConf": "",
        "makeIPTablesUtilChains": False,
        "volumePluginDir": f"{view}/volume-plugins",
        "syncFrequency": "10s",  # how soon a pod sees a changed ConfigMap
        # Image collection and disk eviction are off, because a deleted image could not be pulled again, and a
        # developer's disk is often nearly full.
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
    }
    (node.directory / "kubelet.json").write_text(json.dumps(kubelet))
