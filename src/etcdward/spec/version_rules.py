"""Which releases may be installed, and which moves between them are safe."""

from msgspec import Struct

from etcdward.protocol.version import Line, Version
from etcdward.spec.version_flags import default_flags, flag_problems, merge_flags
from etcdward.spec.version_table import DEFAULT_VERSION, KNOWN_BAD, LINES, MEMBER_LIST_NEEDS_LOGIN

__all__ = [
    "Objection",
    "change_objection",
    "change_warnings",
    "default_flags",
    "flag_problems",
    "has_downgrade_protocol",
    "has_etcdutl",
    "known_bad",
    "merge_flags",
    "needs_raft_snapshot",
    "route",
    "start_environment",
    "uses_downgrade_protocol",
    "version_warnings",
]


class Objection(Struct, frozen=True):
    reason: str
    remedy: str


def has_etcdutl(version: Version) -> bool:
    return LINES[version.line].has_etcdutl if version.line in LINES else version.line > max(LINES)


def start_environment(version: Version, arch: str) -> dict[str, str]:
    rules = LINES.get(version.line)
    return {"ETCD_UNSUPPORTED_ARCH": arch} if rules and arch not in rules.architectures else {}


def known_bad(version: Version) -> Objection | None:
    """Invariant: no release is installed that is known to lose data, or whose line has no rules here."""
    if version.line not in LINES:
        return Objection(_outside_table(version), f'Set version = "{DEFAULT_VERSION}", or another in that range.')
    for first, last, harm in KNOWN_BAD:
        if first <= version <= last:
            return Objection(f"etcd {version} {harm}", f'Set version = "{LINES[version.line].newest}".')
    return None


def version_warnings(version: Version) -> list[str]:
    """At most one: the first thing to do about this version."""
    rules = LINES.get(version.line)
    if rules is None or known_bad(version):
        return []
    if version < rules.floor:
        return [f"etcd {version} is older than {rules.floor}: {rules.below_floor}. Move to {rules.newest}."]
    if rules.end_of_life:
        return [f"etcd {_name(version.line)} gets no more fixes. Plan a move to {LINES[_above(version.line)].newest}."]
    return []


def has_downgrade_protocol(running: Version) -> bool:
    return running.line in LINES and LINES[running.line].downgrades


def uses_downgrade_protocol(running: Version, target: Version) -> bool:
    return running.line == _above(target.line) and has_downgrade_protocol(running)


def needs_raft_snapshot(running: Version, target: Version) -> bool:
    return target.line > running.line and running.line in LINES and LINES[running.line].leaves_after_raft_snapshot


def change_objection(running: Version, target: Version, *, auth_enabled: bool, v2_in_use: bool) -> Objection | None:
    """Why members on `running` must not be restarted on `target`. Ask once for each version that is running."""
    if running == target:
        return None
    if objection := known_bad(target):
        return objection
    if running.line == target.line:
        return None
    if running.line not in LINES:
        remedy = "Bring the cluster into that range one line at a time, by etcd's own guides, then run this again."
        return Objection(_outside_table(running), remedy)
    if target < running:
        return _downgrade_objection(running, target)
    return (
        _skips_a_line(running, target)
        or _leaves_from_old_patch(running, target)
        or (_leaves_with_auth(running, target) if auth_enabled else None)
        or (_strands_v2_data(running, target) if v2_in_use else None)
    )


def change_warnings(running: Version, target: Version) -> list[str]:
    warnings = []
    if running not in MEMBER_LIST_NEEDS_LOGIN and target in MEMBER_LIST_NEEDS_LOGIN:
        warnings.append(
            f"With auth on, etcd {target} lists members and alarms only to clients that log in; {running} did not ask. "
            "Patroni before 4.1.1 breaks on this, so upgrade such clients first."
        )
    if _has_v2_store(running) and target > running and not _has_v2_store(target):
        warnings.append(
            f"etcd {target} has no v2 API. Clients that use it, such as Patroni's `etcd:` section, get 404."
        )
    return warnings


def _skips_a_line(running: Version, target: Version) -> Objection | None:
    """Invariant: members are never more than one line apart."""
    if target.line == _above(running.line):
        return None
    return Objection(f"etcd upgrades one line at a time, and {running} to {target} skips one", _follow(running, target))


def _leaves_from_old_patch(running: Version, target: Version) -> Objection | None:
    """Invariant: a line is left only from a patch that has repaired what the next line trusts, such as membership."""
    needed = LINES[running.line].leave_from
    if running >= needed:
        return None
    reason = (
        f"every member must run {needed} or later before the move to {_name(target.line)}, and {running} is running"
    )
    return Objection(reason, _follow(running, target))


def _leaves_with_auth(running: Version, target: Version) -> Objection | None:
    """Invariant: lines that log auth requests differently never run together with auth on."""
    if LINES[running.line].leaves_with_auth:
        return None
    return Objection(
        f"etcd does not support a rolling upgrade from {_name(running.line)} to {_name(target.line)} with auth on",
        f"Set enabled = false under [auth] and apply, upgrade {running} -> {target}, then turn auth on again. "
        "Users and roles are kept, but nothing enforces them meanwhile.",
    )


def _strands_v2_data(running: Version, target: Version) -> Objection | None:
    """Invariant: a cluster that uses the v2 store stays on a line that has one."""
    if _has_v2_store(target) or not _has_v2_store(running):
        return None
    return Objection(
        f"the v2 API is on or the v2 store holds keys; etcd {target} has no v2 API and will not start with such keys",
        f"Move the v2 clients to the v3 API, delete the v2 keys, remove enable-v2 from the flags and apply. "
        f"Then upgrade {running} -> {target}.",
    )


def _downgrade_objection(running: Version, target: Version) -> Objection | None:
    """Invariant: data written by one line is opened by the line before only through etcd's downgrade protocol."""
    if uses_downgrade_protocol(running, target):
        return None
    stuck = [line for line in LINES if target.line < line <= running.line and not LINES[line].downgrades]
    if stuck:
        return Objection(
            f"etcd has no downgrade protocol from {_name(max(stuck))} to {_name(target.line)}",
            f'Set version = "{running}" again. To go back regardless, restore the snapshot saved before the upgrade '
            f"into a cluster on {target}; writes made since are lost.",
        )
    return Objection(
        f"etcd downgrades one line at a time, and {running} to {target} skips one", _follow(running, target)
    )


def _follow(running: Version, target: Version) -> str:
    way = " -> ".join(map(str, (running, *route(running, target))))
    return f"Add --stepwise, which goes through the releases between: {way}."


def _has_v2_store(version: Version) -> bool:
    return version.line in LINES and LINES[version.line].has_v2_store


def _outside_table(version: Version) -> str:
    return f"etcdward knows etcd {_name(min(LINES))} to {_name(max(LINES))}, not {version}"


def _above(line: Line) -> Line:
    return (line[0], line[1] + 1)


def _name(line: Line) -> str:
    return f"{line[0]}.{line[1]}"


def route(running: Version, target: Version) -> tuple[Version, ...]:
    """The releases to go through, and then `target`."""
    low, high = sorted((running.line, target.line))
    stops = [LINES[line].newest for line in sorted(LINES, reverse=target < running) if low < line < high]
    if running.line < target.line and running.line in LINES and running < LINES[running.line].leave_from:
        stops.insert(0, LINES[running.line].newest)
    return (*stops, target)
