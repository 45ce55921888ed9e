"""The spec that the cluster runs by, which lacks every change that has yet to be applied."""

import contextlib

import msgspec
from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.record import Peer, RunConfig
from etcdward.features.health.findings.cluster import overriding
from etcdward.spec.model import Auth, Member, Spec, Tls, TlsMode


class _Applied(msgspec.Struct):
    tls: TlsMode
    members: list[Member]


def _last_applied(s: Situation) -> _Applied:
    with contextlib.suppress(msgspec.ValidationError):
        if s.cluster and s.cluster.applied:
            return msgspec.convert(s.cluster.applied.spec, _Applied)
    return _Applied(s.spec.tls.mode, [])


def _config(s: Situation, peer: Peer) -> RunConfig | None:
    key = s.host_of(peer) or ""
    record = s.record(key)
    return (s.good(key) or (record.good if record else None)) if key in s.facts else None


def running_spec(s: Situation) -> Spec:
    """Only the way to each host is taken from the present spec."""
    applied, spec, members = _last_applied(s), s.spec, []
    for peer in (peer for peer in s.peers if peer.member):
        known, config = next((each for each in applied.members if each.name == peer.name), None), _config(s, peer)
        host = s.hosts.get(s.host_of(peer) or "")
        member = config.member if config else known or peer.member
        if member and host:
            members.append(replace(member, ssh=host.member.ssh))
    # Those that have dropped out, such as by a recovery. Their hosts may have a cluster that was replaced.
    last = {member.name: member for member in applied.members}
    for member in (each for each in spec.members if not s.peer(each.name)):
        if member.name in s.replaced or member.name in last:
            members.append(replace(last.get(member.name, member), ssh=member.ssh))
    if not members or s.old_services or overriding(s):
        return spec
    version = max(s.versions, default=spec.version)
    has_jwt = any(",priv-key=" in dict(each.flags).get("auth-token", "") for each in members)
    return replace(
        spec,
        members=tuple(members),
        version=version,
        source=spec.source if version == spec.version else replace(spec.source, checksums=()),
        tls=_tls(s, applied.tls, {each.name for each in members}),
        auth=Auth(jwt=True) if has_jwt and spec.auth and spec.auth.jwt else None,
        watchdog=replace(spec.watchdog, enabled=members[0].watchdog),
        warnings=(),
    )


def _tls(s: Situation, mode: TlsMode, names: set[str]) -> Tls:
    tls = s.spec.tls if mode == s.spec.tls.mode else Tls(mode)
    running = next((config for peer in s.peers if (config := _config(s, peer)) and config.flag("cert-file")), None)
    if running:
        asks = (
            "login"
            if running.flag("client-cert-auth")
            else "certificate"
            if running.flag("trusted-ca-file")
            else "none"
        )
        tls = replace(tls, client_auth=asks)
    return replace(tls, files=tuple(each for each in tls.files if each[0] in names))
