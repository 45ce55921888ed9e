"""Running the etcdctl of a member's own release, as an administrator."""

from __future__ import annotations

import json
import os
import re
from base64 import b64decode
from collections.abc import Sequence
from typing import TYPE_CHECKING

from etcdward.agent.etcd import credentials, endpoints
from etcdward.agent.failure import Failure
from etcdward.agent.os import commands, files, http, machine
from etcdward.agent.os.alterable import alterable_part
from etcdward.agent.os.processes import Process
from etcdward.protocol.facts import Alarm
from etcdward.protocol.site import ADMIN_USER, COMMON_NAMES, Site

if TYPE_CHECKING:
    import subprocess

# etcd gives up on a request after 7 s by default; we wait long enough to hear it say so.
REQUEST_SECONDS = 8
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
WAY_IN = "With an [auth] table in the spec, `etcdward apply` repairs that or says how."
_ALARM_KINDS = {1: "NOSPACE", 2: "CORRUPT"}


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
        identity = credentials.client_identity(site, process)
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
    local, authority = endpoints.local_url(process, "client"), process.flag("trusted-ca-file")
    if not (authority and process.settings is None and local.startswith("https")):
        return local, None
    if _has_common_name(process.flag("cert-file") or "", COMMON_NAMES["server"]):
        loopback = re.search(r"https://127\.0\.0\.1:\d+", process.flag("listen-client-urls") or "")
        return loopback[0] if loopback else local, authority
    advertised = (process.flag("advertise-client-urls") or "").split(",")[0]
    own = any(map(machine.owns, machine.resolve(http.split(advertised)[1])))
    return (advertised, authority) if own else (local, None)


def _own_login(site: Site, process: Process, endpoint: str) -> str:
    password = (files.read_text(site.admin_password) or "").strip()
    if not (password and password.isprintable()):
        return ""
    # Our own certificate logs in by its name, which is far quicker.
    by_name = endpoint.startswith("https") and process.settings is None and process.flag("client-cert-auth")
    is_ours = credentials.client_identity(site, process) == site.admin_leaf
    return "" if by_name and is_ours and _has_common_name(site.admin_leaf, ADMIN_USER) else f"{ADMIN_USER}:{password}"


def _has_common_name(path: str, name: str) -> bool:
    parts = files.certificates_in(path).split("-----")
    try:
        return len(parts) > 2 and _COMMON_NAME + bytes([len(name)]) + name.encode() in b64decode(parts[2])
    except ValueError:
        return False


def attempt(
    site: Site,
    process: Process,
    arguments: list[str],
    seconds: float = REQUEST_SECONDS,
    stdin: str = "",
    login: str | None = None,
) -> subprocess.CompletedProcess[str]:
    argv = [tool(process, "etcdctl"), f"--command-timeout={seconds}s", *arguments]
    return commands.attempt(argv, seconds + 5, environment(site, process, login), stdin)


def failure_of(site: Site, arguments: Sequence[str], result: subprocess.CompletedProcess[str]) -> Failure:
    lines = result.stderr.strip().splitlines()
    evidence = [line for line in lines if line.startswith("Error")] or lines[-2:]
    kind = "retry" if any(text in " ".join(evidence) for text in _PASSING) else "failed"
    remedy = f"See `etcdward status` and `etcdward logs {site.name}`, then run the command again."
    if any(text in " ".join(evidence) for text in TURNED_AWAY):
        remedy = f"Auth is on, and this host could not log in. {WAY_IN}"
    return Failure(f"etcd turned down `{' '.join(arguments[:2])}`", remedy, evidence, kind)


def alarms(site: Site, process: Process) -> tuple[Alarm, ...]:
    """Empty if etcd would not list them."""
    try:
        result = attempt(site, process, ["alarm", "list", "-w", "json"], http.PROBE_SECONDS)
    except (OSError, Failure):
        # A missing etcdctl must not keep the host from being observed, and so from being repaired.
        return ()
    found = json.loads(result.stdout).get("alarms", []) if result.returncode == 0 else []
    return tuple(
        Alarm(_ALARM_KINDS.get(alarm["alarm"], "UNKNOWN"), f"{alarm.get('memberID', 0):x}".lstrip("0"))
        for alarm in found
    )
