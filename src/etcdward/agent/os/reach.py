"""Whether members will be able to reach each other, tried before any of them is started."""

from __future__ import annotations

import socket
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from etcdward.agent.os import machine
from etcdward.protocol.site import Site

# A firewall that drops packets shows only as silence. This allows for one lost packet on a slow link.
_DIAL_SECONDS = 3.0

_listeners: list[socket.socket] = []


def listen(site: Site, places: Sequence[tuple[str, int]]) -> None:
    """Stand in for etcd on these IPs and ports, and no longer on any others."""
    while _listeners:
        _listeners.pop().close()
    for ip, port in places:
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


def recognise(site: Site, peers: list[tuple[str, tuple[str, ...]]]) -> list[bool]:
    """For each address, whether etcd here would find it behind one of the DNS names in a peer's certificate."""
    with ThreadPoolExecutor(max(len(peers), 1)) as pool:
        return list(pool.map(lambda peer: _recognises(*peer), peers))


def _recognises(ip: str, names: Sequence[str]) -> bool:
    """A wildcard can be matched only against the address's reverse name."""
    if any(ip in machine.resolve(name) for name in names if not name.startswith("*.")):
        return True
    try:
        first, aliases, _ = socket.gethostbyaddr(ip)
    except OSError:
        return False
    patterns = tuple(name[1:] for name in names if name.startswith("*."))
    return any(found in names or found.endswith(patterns) for found in (first.lower(), *map(str.lower, aliases)))
