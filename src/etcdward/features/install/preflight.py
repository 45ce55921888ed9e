"""Whether each host can run its member. Everything that is wrong is reported at once."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from ipaddress import ip_address

from etcdward.core.cluster.identity import other_etcd_remedy
from etcdward.core.cluster.situation import Situation
from etcdward.core.observation import Facts
from etcdward.core.outcomes import Blocked, Do, Outcome
from etcdward.features.install.steps import CheckPeerNames, CheckPeers, PeerClaim, Route
from etcdward.protocol.certificates import CertificateFile, Leaf
from etcdward.protocol.facts import Volume
from etcdward.spec.model import LOCAL, UNPRIVILEGED, Member

MIB = 1 << 20
# etcd allocates two 64 MB log files at once, and needs room for its database beside them.
DATA_BYTES = 256 * MIB
# The archive and the programs in it, side by side.
INSTALL_BYTES = 128 * MIB
ARCHITECTURES = ("amd64", "arm64", "ppc64le", "s390x")

_REMOUNT_INSTALL = "Remount it, or choose another install_dir."

Fault = tuple[str, str]


def hosts_qualify(s: Situation) -> Blocked | None:
    faults = [
        (member.name, *fault)
        for member, facts in s.present
        for check in (_platform, _address, _ports, _data_volume, _install_volume)
        for fault in check(s, member, facts)
    ]
    return refusal_of(faults)


def refusal_of(faults: list[tuple[str, str, str]]) -> Blocked | None:
    """Each is a host, a reason and a remedy."""
    if not faults:
        return None
    if len(faults) == 1:
        host, reason, remedy = faults[0]
        return Blocked(reason, remedy, host)
    evidence = tuple(f"{host}: {reason}" for host, reason, _ in faults)
    remedies = " ".join(dict.fromkeys(remedy for _, _, remedy in faults))
    return Blocked(f"{len(faults)} checks of the hosts failed", remedies, None, evidence)


def _platform(s: Situation, member: Member, facts: Facts) -> Iterator[Fault]:
    machine = facts.machine
    if machine.arch not in ARCHITECTURES:
        yield f"etcd has no release for {machine.arch}", f"Use a host that is one of {', '.join(ARCHITECTURES)}."
    for path in facts.taken_paths if s.spec.watchdog.enabled or s.spec.has_scheduled_jobs else ():
        reason = f"{path} belongs to another service, and the member's watchdog needs that name"
        yield reason, "Give the member, or that service, another name: see `service` in the spec."
    for obstacle in facts.obstacles:
        yield obstacle.message, obstacle.remedy
    supervisor = s.desired[member.name].member.supervisor
    if supervisor not in machine.supervisors:
        reason = (
            "no init system that etcdward knows is running" if supervisor == "auto" else f"{supervisor} is not running"
        )
        choices = ", ".join(f'"{name}"' for name in (*machine.supervisors, UNPRIVILEGED))
        yield reason, f"Set `supervisor` to one that this host has: {choices}."


@lru_cache(maxsize=64)
def _local_only(ip: str) -> bool:
    return ip_address(ip).is_loopback or ip_address(ip).is_unspecified


def _address(s: Situation, member: Member, facts: Facts) -> Iterator[Fault]:
    machine = facts.machine
    spans_hosts = len({declared.ssh for declared in s.spec.members}) > 1
    local_only = [ip for ip in machine.resolved if _local_only(ip)]
    if not machine.resolved:
        yield f"{member.address} does not resolve on the host", "Correct the address, or the host's DNS or /etc/hosts."
    elif spans_hosts and local_only:
        remedy = "Correct that line of the host's /etc/hosts, or use its IP address in the spec."
        yield f"{member.address} resolves to {local_only[0]} on the host, which no other member can reach", remedy
    elif not machine.owned and member.listen is None:
        remedy = "Correct `address` or `ssh`. Behind NAT, set `listen` to an address that the host does have."
        yield f"the host has no interface with the address {member.address}", remedy
    if not machine.listen_owned:
        yield f"the host has no interface with the address {member.listen}", "Correct `listen` in the spec."


def _ports(s: Situation, member: Member, facts: Facts) -> Iterator[Fault]:
    for holder in dict.fromkeys(taken.holder for taken in facts.taken_ports):
        ports = ", ".join(str(taken.port) for taken in facts.taken_ports if taken.holder == holder)
        is_etcd = holder is not None and holder.argv[0].endswith("etcd")
        remedy = other_etcd_remedy(member) if is_etcd else "Stop that program, or choose other ports in the spec."
        yield f"port {ports} is held by {holder.describe() if holder else 'a process that we cannot see'}", remedy


def _data_volume(s: Situation, member: Member, facts: Facts) -> Iterator[Fault]:
    data = facts.data
    if facts.unmounted:
        yield f"{facts.unmounted} is not mounted", "Mount it: the spec requires it for the data."
        return
    if data.state == "unknown" and member.name not in s.request.replace and not s.request.rebuild:
        remedy = f"Check the disk, or rebuild the member: etcdward apply --replace {member.name}"
        yield f"the data in {data.path} cannot be read: {data.problem}", remedy
    for key, volume in (("data_dir", facts.data_volume), ("wal_dir", facts.wal_volume)):
        if volume is None:
            continue
        is_new = data.state == "absent" or (
            key == "wal_dir" and data.wal_dir != member.wal_dir and not facts.old_service
        )
        if volume.read_only:
            yield f"{key} is on {volume.mount}, which is mounted read-only", f"Remount it, or choose another {key}."
        elif is_new and volume.free < DATA_BYTES:
            yield _too_full(volume, key, DATA_BYTES)
        if volume.closed_folder not in (None, *member.data_folders, member.home):
            yield _closed(member, volume, key)


def _install_volume(s: Situation, member: Member, facts: Facts) -> Iterator[Fault]:
    volume = facts.install_volume
    if volume.noexec:
        yield f"install_dir is on {volume.mount}, which is mounted noexec", _REMOUNT_INSTALL
    if volume.closed_folder:
        yield _closed(member, volume, "install_dir")
    if volume.open_folder:
        remedy = "Root runs programs from install_dir: give that folder to root alone, or choose another install_dir."
        yield f"someone other than root can alter {volume.open_folder}", remedy
    if s.installed(member.name, s.desired[member.name]):
        return
    if volume.read_only:
        yield f"install_dir is on {volume.mount}, which is mounted read-only", _REMOUNT_INSTALL
    elif volume.free < INSTALL_BYTES:
        yield _too_full(volume, "install_dir", INSTALL_BYTES)


def _too_full(volume: Volume, key: str, needed: int) -> Fault:
    reason = f"{key} is on {volume.mount}, which has {volume.free // MIB} MiB free of the {needed // MIB} MiB needed"
    return reason, f"Make room there, or choose another {key}."


def _closed(member: Member, volume: Volume, key: str) -> Fault:
    reason = f"user {member.user} cannot enter {volume.closed_folder}, on the way to {key}"
    return reason, f"Open it (chmod o+x), or choose another {key}."


def dialled_ports(member: Member) -> tuple[int, ...]:
    """Where clients come by an address of their own, the other hosts may rightly have no way to it."""
    apart = member.client_address not in (None, member.address)
    apart = apart or bool(member.client_listen and {"0.0.0.0", "::", member.address}.isdisjoint(member.client_listen))
    return (member.peer_port,) if apart else (member.peer_port, member.client_port)


def dialling_leaf(leaves: dict[str, Leaf]) -> Leaf | None:
    return leaves.get("peer-client") or leaves.get("peer")


def dialling_path(files: Iterable[CertificateFile]) -> str:
    by_role = {file.role: file.cert for file in files}
    return by_role.get("peer-client") or by_role["peer"]


def unlisted_sources(facts: Facts, leaf: Leaf | None) -> list[str]:
    """The addresses that the member connects from and its peer certificate does not list. One with no list passes."""
    names = leaf.certificate.sans if leaf else ()
    return [source for source in facts.machine.sources if names and source not in names]


def peers_recognised(s: Situation) -> Outcome | None:
    """etcd hangs up on a peer whose certificate lacks the address that it comes from, and the peer is not told why."""
    installs = not s.request.targets
    if len(s.spec.members) < 2 or s.done(CheckPeerNames) or (installs and not s.request.external):
        return None
    claims, binding = [], set()
    for member, facts in s.present:
        key, installed = member.name, dialling_leaf(s.trust.leaves(member.name))
        leaf = dialling_leaf(s.request.external.leaves[key]) if installs and s.request.external else installed
        never_used = installed is None or (s.spec.tls.on_hosts and not s.current(key) and key not in s.old_services)
        is_new = leaf is not None and (never_used or leaf.certificate != (installed and installed.certificate))
        starts = key in s.request.targets or (installs and not s.runs_desired(key))
        unchecked = any(name.endswith("skip-client-san-verification") and on == "true" for name, on in member.flags)
        if leaf and (is_new or starts) and not unchecked:
            claims += [PeerClaim(key, source, leaf.certificate.sans) for source in unlisted_sources(facts, leaf)]
            # A member that has served with it may well serve again, since its peers dial it too.
            binding |= {key} if is_new else set()
    hosts = tuple(member.name for member, _ in s.present)
    return Do((CheckPeerNames(hosts[0], hosts, tuple(claims), frozenset(binding)),)) if claims else None


def peers_reachable(s: Situation) -> Outcome | None:
    """Before a new host gets anything: a closed port would otherwise show only as a cluster that never forms."""
    idle = [m.name for m, facts in s.present if facts.process is None]
    # Once a run has taken a member out, a refusal would come too late.
    joining = [key for key in idle if s.witness and s.facts[key].data.state == "absent" and not s.history]
    new = {key for key in idle if not s.record(key) or key in joining}
    if not new or s.done(CheckPeers) or all(member.ssh == LOCAL for member in s.spec.members):
        return None
    listeners = tuple(
        (m.name, tuple((m.listen or facts.machine.owned[0], port) for port in dialled_ports(m)))
        for m, facts in s.present
        if m.name in new
    )
    targets = {m.name: m for m, _ in s.present if m.name in new}
    # A member that the spec has moved may no longer be at the address it runs with.
    targets |= {
        m.name: config.member
        for m, f in s.present
        if f.health and (config := s.running(m.name)) and config.member.address == m.address
    }
    routes = tuple(
        Route(source.name, name, target.address, port)
        for source, _ in s.present
        for name, target in targets.items()
        if source.name != name and new & {source.name, name}
        for port in dialled_ports(target)
    )
    return Do((CheckPeers(listeners[0][0], listeners, routes),)) if routes else None
