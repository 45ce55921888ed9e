"""Whether members will be able to reach each other, tried before any of them is started."""

from __future__ import annotations

import socket
from concurrent.futures import ThreadPoolExecutor

from . import machine
from .site import Site

# A firewall that drops packets shows only as silence. This allows for one lost packet on a slow link.
_DIAL_SECONDS = 3.0

_listeners: list[socket.socket] = []


def listen(site: Site, ip: str, port: int | None) -> None:
    """Stand in for etcd on its peer port. With no port, stop doing so."""
    while _listeners:
        _listeners.pop().close()
    if port:
        _listeners.append(socket.create_server((ip, port), family=machine.family_of(ip), backlog=32))


def dial(site: Site, targets: list[tuple[str, int]]) -> list[str | None]:
    """For each target, why it could not be reached, or None."""
    with ThreadPoolExecutor(max(len(targets), 1)) as pool:
        return list(pool.map(lambda target: _dial(*target), targets))


def _dial(address: str, port: int) -> str | None:
    try:
        socket.create_connection((address, port), _DIAL_SECONDS).close()
    except OSError as error:
        return str(error)
    return None
