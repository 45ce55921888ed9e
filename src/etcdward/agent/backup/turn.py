"""Taking turns across hosts, through a lease with a fixed ID: etcd grants it to one asker at a time.

Unlike a lock, it leaves no key and no revision in the user's data. etcdctl cannot ask for an ID, and the JSON gateway
refuses certificates with a name, so this one call is made in gRPC.
"""

from __future__ import annotations

import contextlib
import subprocess
import time
from collections.abc import Iterator

from etcdward.agent.etcd import etcdctl
from etcdward.agent.failure import Failure
from etcdward.agent.member import requests, session
from etcdward.agent.os import commands
from etcdward.agent.os.children import die_with_parent
from etcdward.protocol.protobuf import field
from etcdward.protocol.site import Site

LEASE = int.from_bytes(b"etcdward", "big")
# How long a host that dies keeps the others waiting.
_TTL_SECONDS = 30


@contextlib.contextmanager
def taken(site: Site, patience: float, ttl: int = _TTL_SECONDS) -> Iterator[bool]:
    """False if the turn did not come in time, or if etcd grants no lease, as under an alarm or without quorum."""
    if not _await_lease(site, patience, ttl):
        yield False
        return
    process, quiet = requests.running_member(site), subprocess.DEVNULL
    argv = [etcdctl.tool(process, "etcdctl"), "lease", "keep-alive", f"{LEASE:x}"]
    env = etcdctl.environment(site, process)
    holder = subprocess.Popen(argv, env=env, stdin=quiet, stdout=quiet, stderr=quiet, preexec_fn=die_with_parent())
    try:
        yield True
    finally:
        # If it has ended, the lease ran out, and may be another host's by now.
        held = holder.poll() is None
        commands.end(holder)
        with contextlib.suppress(Failure):
            if held:
                requests.request(site, "lease", "revoke", f"{LEASE:x}")


def _await_lease(site: Site, patience: float, ttl: int) -> bool:
    deadline, refusals = time.monotonic() + patience, 0
    with contextlib.suppress(OSError, Failure):
        while not _grant(site, ttl):
            # Once can mean that its holder has only just let go.
            refusals = refusals + 1 if "expired" in requests.request(site, "lease", "timetolive", f"{LEASE:x}") else 0
            if refusals == 3 or time.monotonic() > deadline:
                return False
            time.sleep(0 if refusals else 0.5)
        return True
    return False


def _grant(site: Site, ttl: int) -> bool:
    with session.opened(site) as channel:
        return channel.call("Lease/LeaseGrant", field(1, ttl) + field(2, LEASE)) is not None
