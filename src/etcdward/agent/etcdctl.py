"""Requests to the cluster, through the running release's own etcdctl and this host's member."""

from __future__ import annotations

import json
import os
import re
import subprocess
from base64 import b64decode
from collections.abc import Sequence
from typing import Any

from . import commands, files, machine, probes, supervisors
from .alterable import alterable_part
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
    "revision of auth store is old",
    "connection refused",
)
TURNED_AWAY = ("authentication failed", "user name is empty", "user name not found", "etcdserver: permission denied")
# How DER begins a common name.
_COMMON_NAME = b"\x06\x03\x55\x04\x03\x0c"
_WAY_IN = "With an [auth] table in the spec, `etcdward apply` repairs that or says how."
_ALARM_KINDS = {1: "NOSPACE", 2: "CORRUPT"}


def running_member(site: Site) -> Process:
    process = supervisors.find_member(site)[0]
    if not process:
        raise Failure("etcd is not running", f"Start it: etcdward start {site.name}", kind="retry")
    return process


def tool(process: Process, name: str) -> str:
    """A process chooses its own command line, so root runs what it names only from a place that is root's alone."""
    named = f"{process.tools or os.path.dirname(process.argv[0])}/{name}"
    path = os.path.realpath(named)
    if not os.path.exists(path):
        raise Failure(f"{path} is missing", "Run `etcdward apply`, which installs it.")
    guarded = os.geteuid() == 0 and process.user != "root"
    # As it was named too: through a link of its own, the user could name any of root's programs.
    if guarded and (part := _open_part(path) or alterable_part(named, process.user)):
        raise Failure(f"someone other than root can alter {part}", "Give it to root alone.", kind="refused")
    return path


def _open_part(part: str) -> str | None:
    while part != "/":
        status = os.stat(part)
        if status.st_uid or status.st_mode & 0o1002 == 0o002:
            return part
        part = os.path.dirname(part)
    return None


def environment(site: Site, process: Process, login: str | None = None) -> dict[str, str]:
    """Credentials go here and not in arguments, which every user of the host can read.

    `login` is "user:password", or "" for none. By default it is etcdward's own.
    """
    endpoint, authority = _endpoint(process)
    env = {"ETCDCTL_ENDPOINTS": endpoint}
    if endpoint.startswith("https"):
        env |= {"ETCDCTL_CACERT": authority} if authority else {"ETCDCTL_INSECURE_SKIP_TLS_VERIFY": "true"}
        identity = probes.client_identity(site, process)
        if identity:
            pair = (identity, identity) if isinstance(identity, str) else identity
            env.update(ETCDCTL_CERT=pair[0], ETCDCTL_KEY=pair[1])
    if login is None:
        login = _own_login(site, process, endpoint)
    return {**env, "ETCDCTL_USER": login} if login else env


def _endpoint(process: Process) -> tuple[str, str | None]:
    """Always a listener of this host's, since behind NAT it may be unable to reach its own address.

    With the URL comes the CA to check it by, if its certificate names that URL. If not, nothing is lost: we found
    the process by its pid.
    """
    local, authority = probes.local_url(process, "client"), process.flag("trusted-ca-file")
    if not (authority and process.settings is None and local.startswith("https")):
        return local, None
    if _has_common_name(process.flag("cert-file") or "", f"{ADMIN_USER}-server"):
        loopback = re.search(r"https://127\.0\.0\.1:\d+", process.flag("listen-client-urls") or "")
        return loopback[0] if loopback else local, authority
    advertised = (process.flag("advertise-client-urls") or "").split(",")[0]
    own = any(map(machine.owns, machine.resolve(probes.split(advertised)[1])))
    return (advertised, authority) if own else (local, None)


def _own_login(site: Site, process: Process, endpoint: str) -> str:
    password = (files.read_text(site.admin_password) or "").strip()
    if not (password and password.isprintable()):
        return ""
    # Our own certificate logs in by its name, which is far quicker.
    by_name = endpoint.startswith("https") and process.settings is None and process.flag("client-cert-auth")
    return "" if by_name and _has_common_name(site.admin_leaf, ADMIN_USER) else f"{ADMIN_USER}:{password}"


def _has_common_name(path: str, name: str) -> bool:
    parts = files.certificates_in(path).split("-----")
    try:
        return len(parts) > 2 and _COMMON_NAME + bytes([len(name)]) + name.encode() in b64decode(parts[2])
    except ValueError:
        return False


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
    raise failure_of(site, arguments, result)


def failure_of(site: Site, arguments: Sequence[str], result: subprocess.CompletedProcess[str]) -> Failure:
    lines = result.stderr.strip().splitlines()
    evidence = [line for line in lines if line.startswith("Error")] or lines[-2:]
    kind = "retry" if any(text in " ".join(evidence) for text in _PASSING) else "failed"
    remedy = f"See `etcdward status` and `etcdward logs {site.name}`, then run the command again."
    if any(text in " ".join(evidence) for text in TURNED_AWAY):
        remedy = f"Auth is on, and this host could not log in. {_WAY_IN}"
    return Failure(f"etcd turned down `{' '.join(arguments[:2])}`", remedy, evidence, kind)


def run_for_user(site: Site, arguments: list[str], stdin: str, limit: float) -> dict[str, Any]:
    process = running_member(site)
    # etcdctl refuses a flag whose variable is set too.
    as_another = any(argument.partition("=")[0] == "--user" for argument in arguments)
    env = environment(site, process, "" if as_another else None)
    result = commands.attempt([tool(process, "etcdctl"), *arguments], limit, env, stdin)
    if "ETCDCTL_USER" in env:
        # --debug prints every setting.
        result.stderr = result.stderr.replace(env["ETCDCTL_USER"], f"{ADMIN_USER}:(hidden)")
    if result.returncode and not as_another and any(text in result.stderr for text in TURNED_AWAY[:2]):
        result.stderr += f"etcdward could not log in from {site.name}. {_WAY_IN}\n"
    # Values need not be text, and JSON must be.
    out, err = (stream.encode(errors="surrogateescape").hex() for stream in (result.stdout, result.stderr))
    return {"status": result.returncode, "stdout": out, "stderr": err}


def alarms(site: Site, process: Process) -> list[dict[str, Any]]:
    """Empty if etcd would not list them."""
    try:
        result = attempt(site, ["alarm", "list", "-w", "json"], probes.PROBE_SECONDS, process=process)
    except (OSError, Failure):
        # A missing etcdctl must not keep the host from being observed, and so from being repaired.
        return []
    found = json.loads(result.stdout).get("alarms", []) if result.returncode == 0 else []
    return [
        {"kind": _ALARM_KINDS.get(alarm["alarm"], "UNKNOWN"), "member_id": f"{alarm.get('memberID', 0):x}".lstrip("0")}
        for alarm in found
    ]


def prove_write(site: Site) -> None:
    """A lease goes through raft like any write, and leaves no key and no revision."""
    if not _leases_through_gateway(site):
        lease = json.loads(request(site, "lease", "grant", "30", "-w", "json"))["ID"]
        request(site, "lease", "revoke", f"{lease:x}")


def _leases_through_gateway(site: Site) -> bool:
    """Several times quicker than starting etcdctl twice; but with auth on, the gateway does not let us in."""
    url = probes.local_url(running_member(site), "client")
    try:
        status, _, granted = probes.request(url, "/v3/lease/grant", site.admin_leaf, '{"TTL": 30}')
        revoke = json.dumps({"ID": json.loads(granted)["ID"]}) if status == 200 else None
        return revoke is not None and probes.request(url, "/v3/lease/revoke", site.admin_leaf, revoke)[0] == 200
    except OSError:
        return False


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


def cancel_downgrade(site: Site) -> None:
    try:
        request(site, "downgrade", "cancel")
    except Failure as failure:
        if "no inflight downgrade job" not in " ".join(failure.evidence):
            raise
