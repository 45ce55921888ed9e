"""What the operator sets out to do, and from which cluster."""

from collections.abc import Callable
from functools import cache

from msgspec import Struct
from msgspec.structs import replace

from etcdward.errors import FailedError, RefusedError
from etcdward.protocol.version import Version
from etcdward.spec.model import Adopt, Backup, Member, Rollout, Spec, Tls, Watchdog
from tests.simulation.agent import UNKNOWN_FLAG
from tests.simulation.etcd import FATAL_FLAG, ISOLATING_FLAG, LATE_FLAG
from tests.simulation.host import Data, Log, Peer
from tests.simulation.old_service import CA_KEY, CLUSTER_ID, run_by_another_tool
from tests.simulation.reports import DEFAULT_QUOTA
from tests.simulation.world import Simulation, address_of

DAY = 86400


def _member(name, flags=()):
    return Member(name, address_of(name), address_of(name), watchdog=False, flags=flags)


def spec_of(names="abc", version="3.5.33", tls="off", flags=()):
    members = tuple(_member(name, flags) for name in names)
    background = {"watchdog": Watchdog(enabled=False), "backup": Backup(enabled=False)}
    return Spec("main", Version.parse(version), members, tls=Tls(tls), **background)


def with_flags(spec, *flags):
    members = (replace(m, flags=tuple(sorted(dict(m.flags + flags).items()))) for m in spec.members)
    return replace(spec, members=tuple(members))


def with_members(spec, add="", drop=""):
    kept = [member for member in spec.members if member.name not in drop]
    return replace(spec, members=(*kept, *(_member(name, spec.members[0].flags) for name in add)))


def with_address(spec, name, address):
    members = (replace(m, address=address, ssh=address) if m.name == name else m for m in spec.members)
    return replace(spec, members=tuple(members))


def with_peer_port(spec, port):
    return replace(spec, members=tuple(replace(member, peer_port=port) for member in spec.members))


def with_version(spec, version):
    return replace(spec, version=Version.parse(version))


def with_soak(spec, seconds):
    return replace(spec, rollout=Rollout(seconds))


def adopting(spec):
    return replace(spec, adopt=Adopt(CLUSTER_ID, CA_KEY))


@cache
def founded(spec):
    """A cluster that has run for a while. Copy it before use."""
    sim = Simulation()
    for member in spec.members:
        sim.host(member.name)
    outcome = sim.run(spec, "apply", {"create": True})
    assert not isinstance(outcome, BaseException), outcome
    sim.pass_time(60)
    return sim


def dead(name):
    return lambda sim: sim.host(name).power_off(None)


def stopped(names):
    return lambda sim: [sim.etcd.shut_down(sim.host(name)) or sim.etcd.settle() for name in names]


def isolated(name):
    def prepare(sim):
        sim.host(name).partitioned = True
        sim.cures.append((float("inf"), lambda: setattr(sim.host(name), "partitioned", False)))

    return prepare


def wiped(names):
    def prepare(sim):
        for host in map(sim.host, names):
            host.data = None
            host.exit(sim.etcd.now, "its data is gone")

    return prepare


def corrupt(sim):
    sim.host("c").data.corrupt = True
    sim.etcd.commit(sim.etcd.leaders[0], alarms=(("CORRUPT", sim.host("c").data.id),))


def full(sim):
    for host in sim.etcd.hosts.values():
        host.data.size = DEFAULT_QUOTA
    sim.etcd.commit(sim.etcd.leaders[0], alarms=(("NOSPACE", sim.host("a").data.id),))


def addressed(*addresses):
    return lambda sim: setattr(sim.host("c"), "addresses", addresses)


def aged(days):
    return lambda sim: setattr(sim.etcd, "now", sim.etcd.now + days * DAY)


def cannot_run(name, version):
    return lambda sim: setattr(sim.host(name), "broken_versions", (Version.parse(version),))


def on_every_host(name, value):
    return lambda sim: [setattr(host, name, value) for host in sim.etcd.hosts.values()]


def spoiled_for_a_while(sim):
    aged(800)(sim)
    on_every_host("spoils_certificates", True)(sim)
    sim.cures.append((float("inf"), lambda: on_every_host("spoils_certificates", False)(sim)))


def slow_clock(sim):
    sim.host("c").skew, sim.etcd.now = -2 * DAY, sim.etcd.now + 3 * DAY
    sim.cures.append((float("inf"), lambda: setattr(sim.host("c"), "skew", 0)))


def left_to_die(spec, watched):
    """The change is applied with no soak, and nobody looks again for a while."""

    def prepare(sim):
        on_every_host("watched", watched)(sim)
        on_every_host("dying_versions", (DYING,))(sim)
        assert sim.run(spec, "apply").changed
        sim.watch.actor, sim.points = None, []
        sim.pass_time(95)

    return prepare


def dies_once_the_run_is_under_way(sim):
    sim.cures.append((sim.etcd.now + 10.2, lambda: sim.host("c").exit(sim.etcd.now, "killed")))


def once_ran(line):
    return lambda sim: [setattr(host.data, "oldest_writer", line) for host in sim.etcd.hosts.values()]


def v2_keys(sim):
    sim.host("b").v2_keys = True


def foreign_data(sim):
    sim.host("d").data = Data("f00", Log("0the7", (Peer("f00", "http://10.9.9.9:2380"),)))


def disk_on_wrong_host(sim):
    stopped("c")(sim)
    sim.host("d").data, sim.host("c").data = sim.host("c").data, None


def unseen_and_isolated(sim):
    """b serves, but no operator can log in to it; c is cut off from its peers."""
    isolated("c")(sim)
    sim.cut_off.add("b")
    sim.cures.append((float("inf"), lambda: sim.cut_off.discard("b")))


class Scenario(Struct, frozen=True):
    before: Spec
    spec: Spec
    # Each is a method of `Cluster` and its options.
    commands: tuple[tuple[str, dict], ...] = (("apply", {}),)
    prepare: Callable | None = None
    # The error that the command must end in, and the spec that the operator then settles for, if any will do.
    error: type | None = None
    then: Spec | None = None
    exists: bool = True
    # How often a seed picks it. Short scenarios come up more, so that a long run stays affordable.
    weight: int = 2
    # What must hold when the commands have succeeded; and the kinds of fault that it is not tried with.
    check: Callable | None = None
    spared: tuple[str, ...] = ()


def _apply(**options):
    return (("apply", options),)


def _mistake(before, spec, commands=(("apply", {}),), prepare=None, error=RefusedError, weight=2):
    return Scenario(before, spec, commands, prepare, error, then=before, weight=weight)


def _before_takeover(spec, commands=(("apply", {}),), error=RefusedError):
    return Scenario(THREE, adopting(spec), commands, run_by_another_tool, error, then=adopting(THREE), weight=1)


ONE, THREE, FIVE, SECURE = spec_of("a"), spec_of(), spec_of("abcde"), spec_of(tls="auto")
V34, V36 = spec_of(version="3.4.45"), spec_of(version="3.6.14")
V37, DYING = spec_of(version="3.7.1"), Version(3, 5, 34)
LATE = with_flags(THREE, LATE_FLAG)
LAX = spec_of(flags=(("strict-reconfig-check", "false"),))
_TUNED = ("snapshot-count", "5000")
_FOUR, _MOVED = with_members(THREE, add="d"), "10.0.1.3"
_SUCCEEDED = adopting(with_members(THREE, add="d", drop="c"))
_DOWNTIME = {"allow_downtime": True}
_RENEWAL = (("renew_certificates", {}),)
_ROTATION = (("rotate_ca", {}), ("rotate_ca", {"finish": True}))

SCENARIOS = {
    "create": Scenario(THREE, THREE, _apply(create=True), exists=False, weight=6),
    "create-one": Scenario(ONE, ONE, _apply(create=True), exists=False, weight=8),
    "create-tls": Scenario(SECURE, SECURE, _apply(create=True), exists=False, weight=1),
    "settings": Scenario(THREE, with_flags(THREE, _TUNED), weight=8),
    "settings-one": Scenario(ONE, with_flags(ONE, _TUNED), _apply(**_DOWNTIME), weight=8),
    "settings-five": Scenario(FIVE, with_flags(FIVE, _TUNED), weight=1),
    "fatal-setting": _mistake(THREE, with_flags(THREE, FATAL_FLAG), error=FailedError, weight=4),
    "isolating-setting": _mistake(THREE, with_flags(THREE, ISOLATING_FLAG), error=FailedError),
    "soaked-setting": Scenario(THREE, with_soak(with_flags(THREE, _TUNED), 30)),
    "late-death-in-soak": _mistake(THREE, with_soak(LATE, 30), error=FailedError),
    "late-death-corrected": Scenario(THREE, THREE, prepare=left_to_die(LATE, watched=False)),
    "late-death-retuned": Scenario(THREE, with_flags(THREE, _TUNED), prepare=left_to_die(LATE, watched=True)),
    "dying-release-corrected": Scenario(THREE, THREE, prepare=left_to_die(replace(THREE, version=DYING), False)),
    "exit-during-change": _mistake(
        THREE, with_flags(THREE, _TUNED), prepare=dies_once_the_run_is_under_way, error=FailedError
    ),
    "exit-during-restart": _mistake(THREE, THREE, (("restart", {}),), dies_once_the_run_is_under_way, FailedError),
    "unnamed-retry": _mistake(THREE, LATE, prepare=left_to_die(LATE, watched=True)),
    "grow": Scenario(THREE, _FOUR, weight=6),
    "grow-from-one": Scenario(ONE, THREE, weight=4),
    "shrink": Scenario(_FOUR, THREE, _apply(remove=["d"]), weight=8),
    "shrink-to-one": Scenario(THREE, ONE, _apply(remove=["b", "c"]), weight=6),
    "shrink-from-five": Scenario(FIVE, THREE, _apply(remove=["d", "e"])),
    "swap": Scenario(THREE, with_members(THREE, add="d", drop="a"), _apply(remove=["a"])),
    "remove-dead": Scenario(_FOUR, THREE, _apply(remove=["d"]), dead("d"), weight=6),
    "replace-dead": Scenario(THREE, with_address(THREE, "c", address_of("d")), _apply(replace=["c"]), dead("c")),
    "replace-elsewhere": Scenario(THREE, with_address(THREE, "c", address_of("d")), _apply(replace=["c"])),
    "replace-wiped": Scenario(THREE, THREE, _apply(replace=["c"]), wiped("c"), weight=6),
    "replace-corrupt": Scenario(THREE, THREE, _apply(replace=["c"]), corrupt, weight=4),
    "replace-corrupt-and-grow": Scenario(THREE, _FOUR, _apply(replace=["c"]), corrupt, weight=1),
    "replace-tls": Scenario(SECURE, SECURE, _apply(replace=["b"]), weight=1),
    "second-address": Scenario(THREE, with_address(THREE, "c", _MOVED), prepare=addressed(address_of("c"), _MOVED)),
    "changed-address": Scenario(THREE, with_address(THREE, "c", _MOVED), prepare=addressed(_MOVED), weight=4),
    "changed-address-tls": Scenario(SECURE, with_address(SECURE, "c", _MOVED), prepare=addressed(_MOVED), weight=1),
    "raise-quota": Scenario(THREE, with_flags(THREE, ("quota-backend-bytes", str(4 << 30))), prepare=full),
    "upgrade": Scenario(V34, THREE, weight=4),
    "failed-upgrade": _mistake(V34, THREE, prepare=cannot_run("c", "3.5.33"), error=FailedError),
    "late-death-before-no-return": _mistake(
        THREE, V36, prepare=on_every_host("dying_versions", (V36.version,)), error=FailedError
    ),
    "upgrade-and-grow": Scenario(THREE, with_members(V36, add="d"), weight=1),
    "downgrade-and-grow": Scenario(V36, with_members(THREE, add="d"), _apply(allow_downgrade=True), weight=1),
    "upgrade-over-entries-of-3.5": Scenario(V36, V37, prepare=once_ran((3, 5)), weight=1),
    "upgrade-over-entries-of-3.4": Scenario(THREE, V36, prepare=once_ran((3, 4)), weight=1),
    "failed-downgrade": _mistake(V36, THREE, _apply(allow_downgrade=True), cannot_run("c", "3.5.33"), FailedError),
    "patch-downgrade": Scenario(THREE, with_version(THREE, "3.5.30"), _apply(allow_downgrade=True)),
    "line-downgrade": Scenario(V36, THREE, _apply(allow_downgrade=True)),
    "plaintext-to-tls": Scenario(THREE, SECURE, weight=1),
    "rotate-ca": Scenario(SECURE, SECURE, _ROTATION, weight=1),
    "renew": Scenario(SECURE, SECURE, prepare=aged(800), weight=1),
    "renew-from-the-future": Scenario(
        SECURE, SECURE, _RENEWAL, lambda sim: setattr(sim, "operator_skew", 2 * DAY), weight=1
    ),
    "renew-with-a-slow-clock": _mistake(SECURE, SECURE, _RENEWAL, slow_clock, weight=1),
    "bad-certificates": _mistake(SECURE, SECURE, prepare=spoiled_for_a_while, error=FailedError, weight=1),
    "renew-expired": Scenario(SECURE, SECURE, prepare=aged(1200), weight=1),
    "stop-start": Scenario(THREE, THREE, (("stop", {"member": "a"}), ("start", {"member": "a"})), weight=8),
    "stop-start-all": Scenario(THREE, THREE, (("stop", _DOWNTIME), ("start", {})), weight=6),
    "start-by-apply": Scenario(THREE, THREE, prepare=stopped("abc"), weight=8),
    "restart": Scenario(THREE, THREE, (("restart", {}),), weight=8),
    "destroy": Scenario(THREE, THREE, (("destroy", {"confirm_name": "main"}),), weight=8),
    "takeover": Scenario(THREE, adopting(THREE), prepare=run_by_another_tool, weight=4),
    "takeover-one": Scenario(ONE, adopting(ONE), _apply(**_DOWNTIME), run_by_another_tool, weight=4),
    "takeover-tls": Scenario(SECURE, adopting(SECURE), prepare=run_by_another_tool, weight=1),
    "takeover-less-one": Scenario(
        THREE, _SUCCEEDED, _apply(remove=["c"]), lambda sim: run_by_another_tool(sim) or dead("c")(sim)
    ),
    "failed-takeover": _before_takeover(with_flags(THREE, FATAL_FLAG), error=FailedError),
    "isolating-takeover": _before_takeover(with_flags(THREE, ISOLATING_FLAG), error=FailedError),
    "takeover-and-upgrade": _before_takeover(V36),
    "takeover-and-tls": _before_takeover(SECURE),
    "stop-before-takeover": _before_takeover(THREE, (("stop", {"member": "a"}),)),
    "no-create": Scenario(THREE, THREE, exists=False, error=RefusedError),
    "unknown-flag": _mistake(THREE, with_flags(THREE, UNKNOWN_FLAG)),
    "unnamed-removal": _mistake(_FOUR, THREE),
    "unnamed-downgrade": _mistake(THREE, with_version(THREE, "3.5.30")),
    "unnamed-wipe": _mistake(THREE, THREE, prepare=wiped("c")),
    "unnamed-outage": _mistake(ONE, with_flags(ONE, _TUNED)),
    "skipped-line": _mistake(V34, V36),
    "v2-keys": _mistake(THREE, V36, prepare=v2_keys),
    "tls-off": _mistake(SECURE, THREE, weight=1),
    "foreign-data": _mistake(THREE, _FOUR, prepare=foreign_data),
    "disk-on-wrong-host": _mistake(THREE, _FOUR, _apply(replace=["c", "d"]), disk_on_wrong_host),
    "change-while-corrupt": _mistake(THREE, with_flags(THREE, _TUNED), prepare=corrupt),
    "restart-while-corrupt": _mistake(THREE, THREE, (("restart", {"member": "b"}),), corrupt),
    "stop-second": _mistake(THREE, THREE, (("stop", {"member": "b"}),), stopped("c")),
    "restart-second": _mistake(FIVE, FIVE, (("restart", {"member": "b"}),), stopped("e")),
    "remove-needed": _mistake(LAX, with_members(LAX, drop="b"), _apply(remove=["b"]), unseen_and_isolated),
    "all-wiped": Scenario(THREE, THREE, _apply(create=True), wiped("abc"), RefusedError),
}
