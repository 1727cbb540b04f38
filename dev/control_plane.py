"""A real Kubernetes control plane: etcd, API server, controller manager and scheduler. It needs no root."""

import platform
import shutil
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from dev import tools
from dev.api_client import ApiClient
from dev.credentials import Credentials
from dev.supervisor import Supervisor

SERVICE_NETWORK = "10.96.0.0/16"
_API_SERVICE = "10.96.0.1"
_LOOPBACK = "127.0.0.1"
_reserved: list[socket.socket] = []


class ControlPlane:
    """Runs an empty cluster on free loopback ports during a `with` block. Logs go to `directory`/logs.

    There are no kubelets. A Node object keeps whatever status it is given, and pods can be bound to it at once. The
    local cluster does have kubelets. It passes the `address` at which they and their pods reach the API server, which
    also turns on the usual node health checks.
    """

    def __init__(self, directory: Path, *, address: str | None = None, feature_gates: Sequence[str] = ()) -> None:
        self._directory = directory.resolve()
        self._has_kubelets = address is not None
        self._gates = [f"--feature-gates={name}=true" for name in feature_gates]
        self.address = address or _LOOPBACK
        self.kubeconfig = self._directory / "kubeconfig"
        self.credentials = Credentials(self._directory)

    def __enter__(self) -> Self:
        tools.ensure()
        self._directory.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(self._directory / "etcd", ignore_errors=True)
        self.port, self._etcd_port, peer_port = reserve_ports(3)
        self.server = f"https://{self.address}:{self.port}"
        self.credentials.create([_LOOPBACK, _API_SERVICE, self.address])
        self.credentials.write_kubeconfig(self.kubeconfig, self.server)
        self.api = ApiClient(self.server, self.credentials)
        self.supervisor = Supervisor(self._directory / "logs")
        try:
            self._start_etcd(peer_port)
            self._start_api_server()
            self._start_controllers()
        except BaseException:
            self.supervisor.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.supervisor.close()

    def restart_api_server(self) -> None:
        """Kills the API server with SIGKILL, starts a new one, and returns once that answers."""
        self.supervisor.stop("kube-apiserver")
        self._start_api_server()

    def _start_etcd(self, peer_port: int) -> None:
        clients, peers = f"http://{_LOOPBACK}:{self._etcd_port}", f"http://{_LOOPBACK}:{peer_port}"
        self.supervisor.start(
            "etcd",
            tools.path("etcd"),
            f"--data-dir={self._directory / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",  # the data is thrown away, and an image build can stall the disk for seconds
            "--experimental-watch-progress-notify-interval=5s",
            env={"ETCD_UNSUPPORTED_ARCH": "arm64"} if platform.machine() == "aarch64" else {},
        )

    def _start_api_server(self) -> None:
        authority, certificate, key = self.credentials.authority, self.credentials.certificate, self.credentials.key
        with_kubelets = (
            f"--kubelet-client-certificate={certificate}",
            f"--kubelet-client-key={key}",
            "--kubelet-preferred-address-types=InternalIP",
        )
        # TaintNodesByCondition gives each new node a not-ready taint, which no controller here would remove.
        without_kubelets = ("--disable-admission-plugins=TaintNodesByCondition", "--endpoint-reconciler-type=none")
        self.supervisor.start(
            "kube-apiserver",
            tools.path("kube-apiserver"),
            f"--etcd-servers=http://{_LOOPBACK}:{self._etcd_port}",
            f"--bind-address={self.address}",
            f"--advertise-address={self.address}",
            f"--secure-port={self.port}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--client-ca-file={authority}",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--allow-privileged",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--service-cluster-ip-range={SERVICE_NETWORK}",
            *self._gates,
            *(with_kubelets if self._has_kubelets else without_kubelets),
        )
        self.supervisor.wait_until(lambda: self.api.answers("/readyz"), "the API server")

    def _start_controllers(self) -> None:
        common = (
            f"--kubeconfig={self.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
            *self._gates,
        )
        self.supervisor.start("kube-scheduler", tools.path("kube-scheduler"), *common)
        self.supervisor.start(
            "kube-controller-manager",
            tools.path("kube-controller-manager"),
            *common,
            f"--root-ca-file={self.credentials.authority}",
            f"--service-account-private-key-file={self.credentials.key}",
            # Without this, the controller manager creates a folder under /usr.
            f"--flex-volume-plugin-dir={self._directory / 'volume-plugins'}",
            "--pvclaimbinder-sync-period=2s",
            "--node-monitor-grace-period=30s" if self._has_kubelets else "--controllers=*,-node-lifecycle-controller",
        )
        default_account = "/api/v1/namespaces/default/serviceaccounts/default"
        self.supervisor.wait_until(lambda: self.api.answers(default_account), "the controller manager")


def reserve_ports(count: int) -> list[int]:
    """Return loopback ports that the kernel gives to nobody else for as long as this process lives.

    A port that is merely free could go to some outgoing connection while its server restarts. Each of these stays
    bound to a socket that does not listen, which does not hinder a server that also sets SO_REUSEADDR.
    """
    for _ in range(count):
        _reserved.append(holder := socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((_LOOPBACK, 0))
    return [holder.getsockname()[1] for holder in _reserved[-count:]]
