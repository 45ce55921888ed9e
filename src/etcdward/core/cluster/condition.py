"""Why a member does not serve, and the one way back to a quorum."""

from etcdward.core.cluster.observed import Observed, quorum_of
from etcdward.core.command import Command, each, typed
from etcdward.core.record import Peer
from etcdward.protocol.site import LEAST_FREE_BYTES


def why_not_serving(s: Observed, peer: Peer) -> str:
    key = s.host_of(peer) or ""
    facts = s.facts.get(key)
    if facts is None:
        return "its host cannot be reached"
    health, exits = facts.health, facts.exits
    if key in s.replaced:
        return "its host has a cluster that was replaced"
    if exits and exits.repeated and not (health and health.quorate):
        return "it keeps exiting"
    if facts.process is None:
        return "its data is gone" if peer.joined and facts.data.state == "absent" else "not running"
    if facts.silence == "unknown":
        return f"unknown, since it could not be asked: {facts.probe_problem}"
    if health is None:
        return "starting" if facts.silence == "loading" else "running, but it does not answer"
    if health.defragmenting:
        return "defragmenting"
    if not health.has_leader:
        return "it sees no leader"
    if not health.quorate:
        return "catching up, or cut off from the leader"
    if health.client_problem:
        return f"its client port does not answer: {health.client_problem}"
    return f"it answers as member {health.member_id}, not as {peer.id}"


def disk_is_full(s: Observed, key: str) -> bool:
    facts = s.facts[key]
    return facts.data.state != "absent" and (facts.volume_in_use or facts.data_volume).free < LEAST_FREE_BYTES


def host_is_unfit(s: Observed, key: str) -> bool:
    """No start can last until a person has seen to the host."""
    facts = s.facts[key]
    read_only = (facts.volume_in_use or facts.data_volume).read_only
    return disk_is_full(s, key) or read_only or bool(facts.unmounted or (facts.process is None and facts.taken_ports))


def has_sound_data(s: Observed, key: str) -> bool:
    exits = s.facts[key].exits
    return s.holds_own_data(key) and not (exits and exits.cause in ("damaged-data", "removed"))


def worth_starting(s: Observed, key: str) -> bool:
    """A member that keeps exiting is not, unless the cause was a full disk and that has room again."""
    facts = s.facts[key]
    in_vain = facts.exits and facts.exits.repeated and facts.exits.cause != "no-space"
    return facts.process is None and has_sound_data(s, key) and not (in_vain or host_is_unfit(s, key) or facts.replaced)


def sound_voters(s: Observed) -> list[str]:
    hosts = {peer.name: key for peer in s.voters if (key := s.host_of(peer) or "") in s.facts}
    return [name for name, key in hosts.items() if has_sound_data(s, key) and not s.facts[key].replaced]


def way_to_quorum(s: Observed) -> tuple[str, Command | None]:
    """A remedy, and its command if that loses nothing."""
    hosts = {peer.name: s.host_of(peer) or "" for peer in s.voters}
    sound = sound_voters(s)
    running = [name for name in sound if s.facts[hosts[name]].process]
    stopped = [name for name in sound if worth_starting(s, hosts[name])]
    frozen = [name for name in running if s.facts[hosts[name]].silence == "hung"]
    needed, command = quorum_of(len(s.voters)), None
    if len(running) + len(stopped) >= needed and (stopped or frozen):
        command = ("start", *stopped) if len(running) - len(frozen) + len(stopped) >= needed and stopped else None
        command = command or ("restart", *frozen, *stopped)
        # Only `apply` knows the hosts that the spec no longer lists.
        command = command if all(hosts[name] == name for name in command[1:]) else ("apply",)
        return f"Run `{typed(command)}`.", command
    if len(sound) >= needed:
        remedy = "Enough members have their data, so nothing need be lost. See why they do not run or reach each other"
        return f"{remedy}: {', '.join(f'`etcdward logs {name}`' for name in sound)}.", None
    return _beyond_starting(s, [name for name in hosts if name not in sound], sound), None


def _beyond_starting(s: Observed, missing: list[str], sound: list[str]) -> str:
    unreachable = {host.member.name for host in s.hosts.values() if host.trouble}
    unreachable |= {peer.name for peer in s.peers if peer.member is None}
    begin = ("recover",) if sound else ("restore", "latest")
    command = (*begin, "--confirm", s.spec.name, *each("--fenced", unreachable))
    loss = f"any write that {' and '.join(sound)} did not get" if sound else "every write since that backup"
    fence = f"make sure that {' and '.join(sorted(unreachable))} stay off, and " if unreachable else ""
    return (
        f"Bring back {' or '.join(missing)} with the data that it had (start its host, or mount its volume); that "
        f"loses nothing. If that cannot be done, {fence}run `{typed(command)}`, which loses {loss}."
    )
