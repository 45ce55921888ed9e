"""Requests to the cluster, through the running release's own etcdctl and this host's member."""

from __future__ import annotations

import json
import os
import subprocess
from typing import Any

from . import commands, files, probes, supervisors
from .failure import Failure
from .processes import Process
from .site import Site

ADMIN_USER = "etcdward"
# etcd gives up on a request after 7 s by default; we wait long enough to hear it say so.
_REQUEST_SECONDS = 8
# After any of these, the cause should pass or the outcome is unknown: the planner looks again.
_PASSING = (
    "unhealthy cluster",
    "no leader",
    "not leader",
    "leader changed",
    "too many requests",
    "can only promote a learner member",
    "not enough started members",
    "timed out",
    "deadline exceeded",
    "server stopped",
    "proposal dropped",
    "transport is closing",
    "error reading from server",
    "Peer URLs already exists",
    "member not found",
    "invalid auth token",
)
_ALARM_KINDS = {1: "NOSPACE", 2: "CORRUPT"}


def running_member(site: Site) -> Process:
    process = supervisors.find_member(site)[0]
    if not process:
        raise Failure("etcd is not running", f"Start it: etcdward start {site.name}", kind="retry")
    return process


def tool(process: Process, name: str) -> str:
    return f"{os.path.dirname(process.argv[0])}/{name}"


def environment(site: Site, process: Process, login: str | None = None) -> dict[str, str]:
    """Credentials go here and not in arguments, which every user of the host can read."""
    endpoint = probes.local_url(process, "client")
    # The user's own certificates may name the member's address and no other.
    advertised = (process.flag("advertise-client-urls") or "").split(",")[0]
    env = {"ETCDCTL_API": "3", "ETCDCTL_ENDPOINTS": endpoint}
    if endpoint.startswith("https"):
        own = _issued_by_us(process)
        env["ETCDCTL_ENDPOINTS"] = endpoint if own and "//127.0.0.1:" in endpoint else advertised
        env.update(ETCDCTL_CACERT=process.flag("trusted-ca-file") or "", ETCDCTL_CERT=site.admin_leaf)
        env["ETCDCTL_KEY"] = site.admin_leaf
    password = files.read_text(site.admin_password)
    if login:
        env["ETCDCTL_USER"] = login
    # Our own admin certificate logs in by its name, which is far quicker than a password.
    elif password and not (endpoint.startswith("https") and _issued_by_us(process)):
        env["ETCDCTL_USER"] = f"{ADMIN_USER}:{password.strip()}"
    return env


def _issued_by_us(process: Process) -> bool:
    return process.flag("peer-cert-allowed-cn") == f"{ADMIN_USER}-peer"


def attempt(
    site: Site,
    arguments: list[str],
    seconds: float = _REQUEST_SECONDS,
    stdin: str = "",
    login: str | None = None,
    process: Process | None = None,
) -> subprocess.CompletedProcess[str]:
    process = process or running_member(site)
    argv = [tool(process, "etcdctl"), f"--command-timeout={seconds}s", *arguments]
    return commands.attempt(argv, seconds + 5, environment(site, process, login), stdin)


def request(site: Site, *arguments: str, seconds: float = _REQUEST_SECONDS, stdin: str = "") -> str:
    result = attempt(site, list(arguments), seconds, stdin)
    if result.returncode == 0:
        return result.stdout
    lines = result.stderr.strip().splitlines()
    evidence = [line for line in lines if line.startswith("Error")] or lines[-2:]
    kind = "retry" if any(text in " ".join(evidence) for text in _PASSING) else "failed"
    remedy = f"See `etcdward status` and `etcdward logs {site.name}`, then run the command again."
    raise Failure(f"etcd turned down `{' '.join(arguments[:2])}`", remedy, evidence, kind)


def run_for_user(site: Site, arguments: list[str], stdin: str, limit: float) -> dict[str, Any]:
    process = running_member(site)
    result = commands.attempt([tool(process, "etcdctl"), *arguments], limit, environment(site, process), stdin)
    # Values need not be text, and JSON must be.
    out, err = (stream.encode(errors="surrogateescape").hex() for stream in (result.stdout, result.stderr))
    return {"status": result.returncode, "stdout": out, "stderr": err}


def alarms(site: Site, process: Process) -> list[dict[str, Any]]:
    """Empty if etcd would not list them."""
    result = attempt(site, ["alarm", "list", "-w", "json"], probes.PROBE_SECONDS, process=process)
    found = json.loads(result.stdout).get("alarms", []) if result.returncode == 0 else []
    return [
        {"kind": _ALARM_KINDS.get(alarm["alarm"], "UNKNOWN"), "member_id": f"{alarm.get('memberID', 0):x}".lstrip("0")}
        for alarm in found
    ]


def prove_write(site: Site) -> None:
    """A lease goes through raft like any write, and leaves no key and no revision."""
    lease = json.loads(request(site, "lease", "grant", "30", "-w", "json"))["ID"]
    request(site, "lease", "revoke", f"{lease:x}")


def add_learner(site: Site, name: str, peer_url: str) -> None:
    request(site, "member", "add", name, "--learner", f"--peer-urls={peer_url}", "-w", "json")


def promote(site: Site, member_id: str) -> None:
    request(site, "member", "promote", member_id)


def remove(site: Site, member_id: str) -> None:
    request(site, "member", "remove", member_id)


def update_peer_url(site: Site, member_id: str, peer_url: str) -> None:
    request(site, "member", "update", member_id, f"--peer-urls={peer_url}")


def move_leader(site: Site, member_id: str) -> None:
    try:
        request(site, "move-leader", member_id)
    except Failure as failure:
        # Leadership may have moved by itself, and etcdctl has several ways to say so.
        failure.kind = "retry"
        raise


def disarm(site: Site) -> None:
    request(site, "alarm", "disarm")


def enable_downgrade(site: Site, line: str) -> None:
    request(site, "downgrade", "validate", line)
    request(site, "downgrade", "enable", line)
