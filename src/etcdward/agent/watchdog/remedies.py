"""What the watchdog does to a member, with the host's lock held.

A hung member is signalled, never stopped and started: its supervisor goes on wanting it throughout, so a deliberate
stop that arrives at any moment has the last word.
"""

from __future__ import annotations

import re
import signal
from typing import Literal

from etcdward.agent.etcd import data, etcdctl, probes
from etcdward.agent.failure import Failure
from etcdward.agent.os import machine, processes
from etcdward.agent.os.processes import Process
from etcdward.agent.supervisors import Supervisor
from etcdward.protocol.site import Site

# Time to hand on leadership and close the store. One that has hung for long is unlikely to use it.
GRACE_SECONDS = 3.0
# The kernel may take seconds to free a large process.
_DYING_SECONDS = 10.0
# A handover is one round trip, and the request may never return from a member whose disk has stalled.
_HAND_OVER_SECONDS = 5.0
# Enough to reach back past a removed member's shutdown.
_LAST_WORDS = 200


def obstacle(site: Site, supervisor: Supervisor, dead: bool) -> Literal["removed", "no-data"] | None:
    """Why a start would be in vain. The second is what the start guard refuses."""
    if dead and was_removed(supervisor.log(site, None, _LAST_WORDS)[0]):
        return "removed"
    return "no-data" if machine.unmounted(site) or not data.wal_files(data.location(site)) else None


def was_removed(log: list[str]) -> bool:
    """Only the last run counts: a member that was replaced has its predecessor's words in its log."""
    last_run = re.split("starting an etcd server|etcd Version: ", "\n".join(log))[-1]
    return "permanently removed from" in last_run


def restart(site: Site, supervisor: Supervisor, process: Process, frozen: bool) -> None:
    """A frozen process cannot act on TERM, so it gets no grace."""
    if not frozen:
        processes.send_signal(process.pid, signal.SIGTERM)
    if frozen or not processes.wait_until(lambda: processes.ended(process.pid), GRACE_SECONDS):
        processes.send_signal(process.pid, signal.SIGKILL)
    if not processes.wait_until(lambda: processes.ended(process.pid), _DYING_SECONDS):
        raise Failure(f"etcd (pid {process.pid}) outlives SIGKILL", "Look at the host's disks.")
    if supervisor.wanted(site):
        supervisor.revive(site)


def hand_over(site: Site, process: Process) -> None:
    members = probes.membership(process).members
    voters = [member for member in members if member.name not in ("", site.name) and not member.learner]
    for voter in voters[:4]:
        moved = etcdctl.attempt(site, process, ["move-leader", voter.id], _HAND_OVER_SECONDS)
        if moved.returncode == 0:
            return
    raise Failure("no other voter took over leadership at its request", "Look at the host's disks.")
