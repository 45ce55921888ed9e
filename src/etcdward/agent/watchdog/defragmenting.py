"""The scheduled defragmentation, which shares the backups' schedule and turn. It blocks the member while it runs."""

from __future__ import annotations

import json
import os
import time

from etcdward.agent import supervisors
from etcdward.agent.backup import state, turn
from etcdward.agent.etcd import etcdctl, probes
from etcdward.agent.failure import Failure
from etcdward.agent.member import keyspace, requests
from etcdward.agent.os import commands, lock, processes
from etcdward.agent.watchdog import inspection, remedies
from etcdward.agent.watchdog.places import Places
from etcdward.protocol.backup import Defrag
from etcdward.protocol.facts import Health
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace

# The lease is renewed through the member that is blocked, so it must outlast the longest defragmentation by itself.
_TURN_SECONDS = 1900
_LONGEST_WAIT_SECONDS = 60
# A member that is well answers in milliseconds.
_ANSWER_SECONDS = 3
_BY_HAND = "See `etcdward status`, or run `etcdward defrag`."


def worthwhile(health: Health, settings: Defrag) -> bool:
    gain = health.size - health.size_in_use
    return health.quorate and gain >= settings.least_gain and gain * 100 >= health.size * settings.threshold


def hindrance(health: Health) -> str | None:
    """The others must make a quorum without this member."""
    members = health.members or ()
    if health.alarms:
        return f"the cluster has a {health.alarms[0].kind} alarm"
    if any(member.learner or not member.started for member in members):
        return "a member is joining"
    return "with fewer than three voters, it would stop the cluster" if len(members) < 3 else None


def _unsettled(site: Site) -> str | None:
    """While the command is refused, so is this."""
    if state.recorded_cluster(site).procedure:
        return "a restore or recovery is unfinished"
    return "a restore or recovery has replaced this cluster" if os.path.lexists(site.replaced) else None


def run(site: Site, settings: Defrag) -> None:
    state.update(site, lambda known: replace(known, defrag_looked=time.time()))
    if _wanted(site, settings):
        with turn.taken(site, min(settings.every, _LONGEST_WAIT_SECONDS), _TURN_SECONDS) as ours:
            # Without the turn or the lock, someone else is at work; the next look will do.
            held = lock.take(site.lock, "the scheduled defragmentation", yielding=True) if ours else None
            if isinstance(held, int):
                try:
                    _defragment(site, settings)
                finally:
                    os.close(held)
    if "defrag" in state.read(site).failed:
        state.update(site, lambda known: replace(known, failed=state.without(known.failed, "defrag")))


def _health(site: Site) -> Health | None:
    process = supervisors.find_member(site)[0]
    return probes.health(site, process).health if process else None


def _wanted(site: Site, settings: Defrag) -> Health | None:
    """The member's health, if there is enough to gain."""
    health = _health(site)
    if not (health and worthwhile(health, settings)) or inspection.paused(Places(site)):
        return None
    if reason := hindrance(health) or _unsettled(site):
        raise Failure(reason, _BY_HAND)
    return health


def _defragment(site: Site, settings: Defrag) -> None:
    # The wait for the turn took time.
    health = _wanted(site, settings)
    if not health:
        return
    _require_every_member(site)
    if health.leader:
        remedies.hand_over(site, requests.running_member(site))
        if not processes.wait_until(lambda: (now := _health(site)) and now.quorate and not now.leader, 10):
            raise Failure("the member could not hand on its leadership", _BY_HAND)
    keyspace.defragment(site, health.size_in_use)


def _require_every_member(site: Site) -> None:
    """A linearizable read also fails on a member that lags, or that is itself being defragmented."""
    process = requests.running_member(site)
    argv = [etcdctl.tool(process, "etcdctl"), f"--command-timeout={_ANSWER_SECONDS}s", "get", "-", "--keys-only"]
    for member in json.loads(requests.request(site, "member", "list", "-w", "json"))["members"]:
        env = {**etcdctl.environment(site, process), "ETCDCTL_ENDPOINTS": member.get("clientURLs", [""])[0]}
        if member.get("name") != site.name and commands.attempt(argv, _ANSWER_SECONDS + 5, env).returncode:
            raise Failure(f"{member.get('name')} does not answer a read from this host", _BY_HAND)
