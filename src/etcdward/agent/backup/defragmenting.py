"""The scheduled defragmentation, which shares the backups' schedule and turn. It blocks the member while it runs."""

from __future__ import annotations

import json
import os
import time
from typing import Any

from .. import commands, etcdctl, keyspace, lock, probes, processes
from ..failure import Failure
from ..site import Site
from ..watchdog import inspection, remedies
from ..watchdog.places import Places
from . import state, turn

# The lease is renewed through the member that is blocked, so it must outlast the longest defragmentation by itself.
_TURN_SECONDS = 1900
_LONGEST_WAIT_SECONDS = 60
# A member that is well answers in milliseconds.
_ANSWER_SECONDS = 3
_BY_HAND = "See `etcdward status`, or run `etcdward defrag`."


def worthwhile(health: dict[str, Any], settings: dict[str, Any]) -> bool:
    size = health.get("size", 0)
    gain = size - health.get("size_in_use", size)
    return bool(health.get("quorate") and gain >= settings["least_gain"] and gain * 100 >= size * settings["threshold"])


def hindrance(health: dict[str, Any]) -> str | None:
    """The others must make a quorum without this member."""
    members = health.get("members") or ()
    if health.get("alarms"):
        return f"the cluster has a {health['alarms'][0]['kind']} alarm"
    if any(member["learner"] or not member["started"] for member in members):
        return "a member is joining"
    return "with fewer than three voters, it would stop the cluster" if len(members) < 3 else None


def _unsettled(site: Site) -> str | None:
    """While the command is refused, so is this."""
    if state.charter(site).get("procedure"):
        return "a restore or recovery is unfinished"
    return "a restore or recovery has replaced this cluster" if os.path.lexists(site.replaced) else None


def run(site: Site, settings: dict[str, Any]) -> None:
    with state.changing(site) as known:
        known["defrag_looked"] = time.time()
    if _wanted(site, settings):
        with turn.taken(site, min(settings["every"], _LONGEST_WAIT_SECONDS), _TURN_SECONDS) as ours:
            # Without the turn or the lock, someone else is at work; the next look will do.
            held = lock.take(site.lock, "the scheduled defragmentation", yielding=True) if ours else None
            if isinstance(held, int):
                try:
                    _defragment(site, settings)
                finally:
                    os.close(held)
    if "defrag" in known["failed"]:
        with state.changing(site) as known:
            known["failed"].pop("defrag", None)


def _health(site: Site) -> dict[str, Any]:
    try:
        return dict(probes.health(site, etcdctl.running_member(site)).get("health", {}))
    except Failure:
        return {}


def _wanted(site: Site, settings: dict[str, Any]) -> dict[str, Any] | None:
    """The member's health, if there is enough to gain."""
    health = _health(site)
    if not worthwhile(health, settings) or inspection.paused(Places(site)):
        return None
    if reason := hindrance(health) or _unsettled(site):
        raise Failure(reason, _BY_HAND)
    return health


def _defragment(site: Site, settings: dict[str, Any]) -> None:
    # The wait for the turn took time.
    health = _wanted(site, settings)
    if not health:
        return
    _require_every_member(site)
    if health["leader"]:
        remedies.hand_over(site, etcdctl.running_member(site))
        if not processes.wait_until(lambda: (now := _health(site)).get("quorate") and not now["leader"], 10):
            raise Failure("the member could not hand on its leadership", _BY_HAND)
    keyspace.defragment(site, health["size_in_use"])


def _require_every_member(site: Site) -> None:
    """A linearizable read also fails on a member that lags, or that is itself being defragmented."""
    process = etcdctl.running_member(site)
    argv = [etcdctl.tool(process, "etcdctl"), f"--command-timeout={_ANSWER_SECONDS}s", "get", "-", "--keys-only"]
    for member in json.loads(etcdctl.request(site, "member", "list", "-w", "json"))["members"]:
        env = {**etcdctl.environment(site, process), "ETCDCTL_ENDPOINTS": member.get("clientURLs", [""])[0]}
        if member.get("name") != site.name and commands.attempt(argv, _ANSWER_SECONDS + 5, env).returncode:
            raise Failure(f"{member.get('name')} does not answer a read from this host", _BY_HAND)
