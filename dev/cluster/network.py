"""The network inside the cluster's namespace: one bridge, Services and DNS. No route leads out of it."""

from pathlib import Path

from dev import tools
from dev.cluster.layout import BRIDGE, GATEWAY, NODES, POD_NETWORK, RUN
from dev.control_plane import SERVICE_NETWORK, ControlPlane
from dev.credentials import CONTEXT
from dev.shell import run


def create() -> None:
    prefix_length = POD_NETWORK.partition("/")[2]
    commands = [
        "link set lo up",
        # Without an address of its own, a bridge borrows a pod's, and changes it as pods come and go.
        f"link add {BRIDGE} address 02:00:0a:f4:00:01 type bridge",
        *(f"address add {ip}/{prefix_length} dev {BRIDGE}" for ip in (GATEWAY, *(node.address for node in NODES))),
        f"link set {BRIDGE} up",
        f"route add {SERVICE_NETWORK} dev {BRIDGE}",
    ]
    run("ip", "-batch", "-", stdin="\n".join(commands))
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def start_dns(control_plane: ControlPlane) -> None:
    (corefile := RUN / "Corefile").write_text(f"""
        cluster.local in-addr.arpa {{
            errors
            kubernetes {{
                kubeconfig "{control_plane.kubeconfig}" {CONTEXT}
                pods insecure
            }}
        }}
        . {{
            template ANY ANY {{
                rcode NXDOMAIN
            }}
        }}
    """)
    control_plane.supervisor.start("coredns", tools.path("coredns"), "-conf", corefile)


def start_proxy(control_plane: ControlPlane) -> None:
    """The nodes share the network namespace, so one kube-proxy serves them both."""
    control_plane.supervisor.start(
        "kube-proxy",
        tools.path("kube-proxy"),
        f"--kubeconfig={control_plane.kubeconfig}",
        f"--hostname-override={NODES[0].name}",
        "--proxy-mode=nftables",
        # Without this, a reply would go straight back across the bridge, and its address would not be translated.
        "--masquerade-all",
        # Zero leaves the host's connection tracking as it is.
        "--conntrack-max-per-core=0",
        "--conntrack-tcp-timeout-established=0",
        "--conntrack-tcp-timeout-close-wait=0",
    )
