"""Horovod with its Gloo controller. Ranks are configured by variables, and meet at a store in worker 0's launcher."""

from __future__ import annotations

import re
import socket
from collections.abc import Mapping, Sequence

from .. import user_launchers
from ..commands import invocations, python_source
from ..errors import InvalidCommand, LaunchError
from ..gang import Gang
from ..network import interface_towards
from ..rendezvous.membership import Members, new_credential
from ..rendezvous.proxy import PROXY_ADDRESS, serve_proxy
from ..rendezvous.store import Store, connect_to_store
from ..waiting import Waiter
from .base import Framework, Process, thread_limit

STORE_PORT = 29400

_LAUNCHERS = ("horovodrun", "mpirun", "mpiexec", "horovod.runner.launch")
_BINDINGS = {"torch": r"horovod\.torch", "tensorflow": r"horovod\.(tensorflow|keras)"}
# Gloo uses one time-out for the rendezvous and for every collective. Its default is 30 s, and many checkpoints take
# longer than that.
_MIN_TIMEOUT_SECONDS = 600


class Horovod(Framework):
    def __init__(self) -> None:
        self._store: Store | None = None
        self._store_connection: socket.socket | None = None
        self._proxy_port = 0

    def worker_environment(self, gang: Gang) -> dict[str, str]:
        raise ValueError("a horovod job needs a command, because its ranks meet at a store that the launcher hosts")

    def libraries(self, command: Sequence[str]) -> Sequence[str]:
        source = python_source(command)
        return [library for library, binding in _BINDINGS.items() if re.search(binding, source)] or list(_BINDINGS)

    def check(self, gang: Gang, command: Sequence[str], environment: Mapping[str, str], *, in_worker: bool) -> None:
        for found in invocations(command, read_files=in_worker):
            if found.program in _LAUNCHERS:
                raise InvalidCommand(
                    f"Remove {found.program} from the command: Sublet starts Horovod's ranks itself, one for each GPU. "
                    "Give only the training command, such as [python, train.py]."
                )
        launchers = user_launchers.find(command, gang, environment, in_worker=in_worker)
        user_launchers.check(launchers, copies=gang.ranks_per_worker, watched=True)

    def wait_for_peers(self, gang: Gang, environment: Mapping[str, str], waiter: Waiter) -> None:
        host, port = _store_address(gang, environment)
        credential = new_credential(gang, port)
        if gang.worker == 0:
            store = self._store = Store(gang.workers, gang.ranks_per_worker)
            store.serve(port, Members(gang, port, credential))
            port = store.port
            waiter.until_resolved([host])
            waiter.until(
                lambda: not store.absent_workers(),
                lambda: f"{gang.host(min(store.absent_workers(), default=0))} to reach the store on port {port}",
            )
        else:
            waiter.until_resolved([host])
            self._store_connection = waiter.until(
                lambda: connect_to_store(host, port, credential, gang.worker),
                lambda: f"the rendezvous store at {host}:{port}",
            )
        self._proxy_port = serve_proxy(host, port, credential, gang)

    def processes(self, gang: Gang, command: Sequence[str], environment: Mapping[str, str]) -> list[Process]:
        host, _ = _store_address(gang, environment)
        size = gang.ranks_per_worker
        shared = {
            "HOROVOD_CONTROLLER": "gloo",
            "HOROVOD_CPU_OPERATIONS": "gloo",
            "HOROVOD_GLOO_IFACE": environment.get("HOROVOD_GLOO_IFACE") or _interface(host),
            "HOROVOD_GLOO_TIMEOUT_SECONDS": str(max(gang.wait_seconds, _MIN_TIMEOUT_SECONDS)),
            **thread_limit(size),
            **environment,
            "HOROVOD_GLOO_RENDEZVOUS_ADDR": PROXY_ADDRESS,
            "HOROVOD_GLOO_RENDEZVOUS_PORT": str(self._proxy_port),
            "HOROVOD_HOSTNAME": gang.host(gang.worker),
            "HOROVOD_SIZE": str(gang.workers * size),
            "HOROVOD_LOCAL_SIZE": str(size),
            "HOROVOD_CROSS_RANK": str(gang.worker),
            "HOROVOD_CROSS_SIZE": str(gang.workers),
        }
        return [
            Process(rank, {**shared, "HOROVOD_RANK": str(rank), "HOROVOD_LOCAL_RANK": str(local_rank)})
            for local_rank, rank in enumerate(range(gang.worker * size, (gang.worker + 1) * size))
        ]

    def needed_by_peers(self) -> bool:
        return self._store is not None and self._store.has_connections()


def _store_address(gang: Gang, environment: Mapping[str, str]) -> tuple[str, int]:
    port = environment.get("HOROVOD_GLOO_RENDEZVOUS_PORT", str(STORE_PORT))
    if not port.isdecimal() or int(port) > 65535:
        raise LaunchError(f"HOROVOD_GLOO_RENDEZVOUS_PORT is {port!r}, which is not a port. Remove it from env.")
    return environment.get("HOROVOD_GLOO_RENDEZVOUS_ADDR", gang.host(0)), int(port)


def _interface(host: str) -> str:
    interface = interface_towards(host)
    if interface is None:
        raise LaunchError(f"Cannot tell which network interface leads to {host}. Set HOROVOD_GLOO_IFACE in env.")
    return interface
