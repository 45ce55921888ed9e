"""Requests to the cluster, through this host's member."""

from __future__ import annotations

import json
from collections.abc import Sequence

from etcdward.agent import supervisors
from etcdward.agent.etcd import credentials, endpoints, etcdctl
from etcdward.agent.failure import Failure
from etcdward.agent.os import commands, http
from etcdward.agent.os.processes import Process
from etcdward.protocol.operations import Output
from etcdward.protocol.site import ADMIN_USER, Site


def running_member(site: Site) -> Process:
    process = supervisors.find_member(site)[0]
    if not process:
        raise Failure("etcd is not running", f"Start it: etcdward start {site.name}", kind="retry")
    return process


def request(site: Site, *arguments: str, seconds: float = etcdctl.REQUEST_SECONDS, stdin: str = "") -> str:
    result = etcdctl.attempt(site, running_member(site), list(arguments), seconds, stdin)
    if result.returncode == 0:
        return result.stdout
    raise etcdctl.failure_of(site, arguments, result)


def run_for_user(site: Site, arguments: Sequence[str], stdin: str, limit: float) -> Output:
    process = running_member(site)
    # etcdctl refuses a flag whose variable is set too.
    as_another = any(argument.partition("=")[0] == "--user" for argument in arguments)
    env = etcdctl.environment(site, process, "" if as_another else None)
    result = commands.attempt([etcdctl.tool(process, "etcdctl"), *arguments], limit, env, stdin)
    if "ETCDCTL_USER" in env:
        # --debug prints every setting.
        result.stderr = result.stderr.replace(env["ETCDCTL_USER"], f"{ADMIN_USER}:(hidden)")
    if result.returncode and not as_another and any(text in result.stderr for text in etcdctl.TURNED_AWAY[:2]):
        result.stderr += f"etcdward could not log in from {site.name}. {etcdctl.WAY_IN}\n"
    return Output(
        result.returncode, *(text.encode(errors="surrogateescape") for text in (result.stdout, result.stderr))
    )


def prove_write(site: Site) -> None:
    """A lease goes through raft like any write, and leaves no key and no revision."""
    if not _leases_through_gateway(site):
        lease = json.loads(request(site, "lease", "grant", "30", "-w", "json"))["ID"]
        request(site, "lease", "revoke", f"{lease:x}")


def _leases_through_gateway(site: Site) -> bool:
    """Several times quicker than starting etcdctl twice; but with auth on, the gateway does not let us in."""
    process = running_member(site)
    url, identity = endpoints.local_url(process, "client"), credentials.client_identity(site, process)
    try:
        status, _, granted = http.request(url, "/v3/lease/grant", identity, '{"TTL": 30}')
        revoke = json.dumps({"ID": json.loads(granted)["ID"]}) if status == 200 else None
        return revoke is not None and http.request(url, "/v3/lease/revoke", identity, revoke)[0] == 200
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
