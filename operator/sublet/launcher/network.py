"""Resolve names, and find the network interface that leads to another worker."""

from __future__ import annotations

import fcntl
import ipaddress
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

_SIOCGIFADDR = 0x8915


def resolves(host: str) -> bool:
    try:
        return bool(socket.getaddrinfo(host, None, type=socket.SOCK_STREAM))
    except OSError:
        return False


def interface_towards(host: str) -> str | None:
    """Return the interface with the address from which this pod would reach `host`."""
    with suppress(OSError):
        for family, kind, _, _, address in sorted(socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)):
            with suppress(OSError), socket.socket(family, kind) as route:
                route.connect(address)  # For UDP this only picks a route; nothing is sent.
                source = ipaddress.ip_address(route.getsockname()[0].partition("%")[0])
                for name, packed in _interface_addresses():
                    if packed == source.packed:
                        return name
    return None


def _interface_addresses() -> Iterator[tuple[str, bytes]]:
    for _, name in socket.if_nameindex():
        with suppress(OSError), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as handle:
            yield name, fcntl.ioctl(handle, _SIOCGIFADDR, struct.pack("40s", name.encode()))[20:24]
    with suppress(OSError), open("/proc/net/if_inet6") as table:
        for columns in map(str.split, table):
            yield columns[-1], bytes.fromhex(columns[0])
