"""What can happen to a cluster behind etcdward's back. Each names the finding that must come first for it."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from tests.simulation.agent import Agent
from tests.simulation.host import PKI, RECORD, SETTINGS, UNIT
from tests.simulation.reports import DEFAULT_QUOTA
from tests.simulation.scenarios import DAY, with_address
from tests.simulation.world import address_of


class Disturbance(Struct, frozen=True):
    """`strike` and `mend` take the trial and the host. Only a person can end one that has a `mend`."""

    code: str
    strike: Callable
    mend: Callable | None = None
    # Whether it is still there, for one that a client would not notice yet.
    stands: Callable = lambda trial, host: False
    # It costs the member its data, or is about the whole cluster and so comes before any other.
    costs_data: bool = False
    whole: bool = False


def _setting(code, name, bad, good, exits=None):
    def strike(trial, host):
        setattr(host, name, bad)
        if exits and host.server:
            host.exit(trial.sim.etcd.now, exits)

    def stands(trial, host):
        return host.data and getattr(host, name) == bad

    return Disturbance(code, strike, lambda trial, host: setattr(host, name, good), stands)


def _emptied(matches):
    def paths(host):
        return [path for path in host.files if matches(path)]

    def strike(trial, host):
        for path in paths(host):
            fact = host.shown[path]
            host.write(path, "", mode=fact["mode"], owner=fact["owner"], group=fact["group"])

    def stands(trial, host):
        """The files of a CA that was retired, which no other host has, are of no more use."""
        others = [other for other in trial.sim.etcd.hosts.values() if other is not host]
        needed = (path for path in paths(host) if any(path in o.files for o in others))
        return not all(map(host.files.get, needed))

    return Disturbance("damaged-files", strike, stands=stands)


def _old_unit(trial, host):
    if host.server:
        host.returned = replace(host.server.command, argv=("/usr/bin/etcd",))
        host.write(UNIT, "another tool's")


def _old_unit_restarted(trial, host):
    _old_unit(trial, host)
    if host.server:
        trial.sim.etcd.shut_down(host)
        trial.sim.etcd.launch(host)


def _frozen(trial, host):
    if host.server:
        host.server.frozen, host.server.leader = True, None


def _wiped(trial, host):
    host.data = None
    host.exit(trial.sim.etcd.now, "its data is gone")


def _damaged(trial, host):
    if host.data:
        host.data.damaged = True
        host.exit(trial.sim.etcd.now, "killed")


def _roll_back(trial, host, saved):
    """The others have every write by then. Otherwise the roll-back itself could lose one."""
    etcd = trial.sim.etcd
    if etcd.leaders:
        etcd.commit(etcd.leaders[0])
    etcd.shut_down(host)
    host.take_disk_of(saved)
    host.data.forgot_in = etcd.leaders[0].data.log.term if etcd.leaders else None
    host.boot(trial.sim.etcd.now)


def _rolled_back(trial, host):
    saved = host.copy()
    trial.wait(10)
    if saved.data and host.powered:
        _roll_back(trial, host, saved)


def _rolled_back_over_a_rotation(trial, host):
    saved, retired = host.copy(), host.server.peer_trust
    trial.run("cert", "rotate-ca")
    trial.run("cert", "rotate-ca", "--finish")
    trial.retired.append(retired)
    _roll_back(trial, host, saved)


def _cloned(trial, host):
    clone = trial.sim.host("f")
    clone.take_disk_of(host)
    clone.boot(trial.sim.etcd.now)
    trial.spec = with_address(trial.spec, host.name, address_of("f"))


def _aged(days):
    return lambda trial, host: setattr(trial.sim.etcd, "now", trial.sim.etcd.now + days * DAY)


def _alarm(kind, corrupt=False, size=None):
    def strike(trial, host):
        host.data.corrupt = corrupt
        for each in (each for each in trial.sim.etcd.hosts.values() if each.data and size):
            each.data.size = size
        trial.sim.etcd.commit(trial.sim.etcd.leaders[0], alarms=((kind, ""),))

    return strike


def _others(trial, host):
    return [other for other in trial.sim.etcd.hosts.values() if other is not host]


def _quorum_lost(trial, host):
    for other in _others(trial, host):
        other.power_off(None)


def _all_back(trial, host):
    for other in trial.sim.etcd.hosts.values():
        if not other.powered:
            other.boot(trial.sim.etcd.now)


def _fenced_majority_returns(trial, host):
    _quorum_lost(trial, host)
    trial.wait(5)
    trial.decide("recover", "--confirm", "main", *(w for o in _others(trial, host) for w in ("--fenced", o.name)))
    _all_back(trial, host)


def _watchdogs_stop_it(strike):
    def both(trial, host):
        strike(trial, host)
        trial.wait(5)
        for other in _others(trial, host):
            Agent(trial.sim.etcd, other, None).stop_replaced(trial.generation_on(host))

    return both


def _majority_rolled_back_over_a_restore(trial, host):
    saved = {other: other.copy() for other in _others(trial, host)}
    trial.sim.etcd.snapshots["saved.db"] = host.data.log
    trial.decide("restore", "saved.db", "--confirm", "main")
    for other, disk in saved.items():
        other.take_disk_of(disk)
        other.boot(trial.sim.etcd.now)
    trial.sim.watch.forgive(disk.data.log.cluster_id)
    # The newest write may have been on those two disks alone.
    trial.sim.watch.acked_by[host.data.log.cluster_id] &= host.data.log.writes


def _interrupted_restore(trial, host):
    trial.sim.etcd.snapshots["saved.db"] = host.data.log
    trial.kill_at("activate_data", "restore", "saved.db", "--confirm", "main")
    trial.decisions += 1


def _other_settings(trial, host):
    host.write(SETTINGS, host.files[SETTINGS].replace("=1h", "=2h"))
    host.exit(trial.sim.etcd.now, "")


def _is_returned(trial, host):
    return host.returned is not None


DISTURBANCES = {
    "old-unit-restarted": Disturbance("foreign-service", _old_unit_restarted, stands=_is_returned),
    "old-unit-put-back": Disturbance("foreign-service", _old_unit, stands=_is_returned),
    "fenced-majority-returns": Disturbance("two-clusters", _fenced_majority_returns, costs_data=True, whole=True),
    "fenced-majority-stops-itself": Disturbance(
        "replaced-cluster", _watchdogs_stop_it(_fenced_majority_returns), costs_data=True, whole=True
    ),
    "majority-rolled-back": Disturbance("two-clusters", _majority_rolled_back_over_a_restore, whole=True),
    "rolled-back-majority-stops-itself": Disturbance(
        "no-quorum", _watchdogs_stop_it(_majority_rolled_back_over_a_restore), whole=True
    ),
    "rolled-back-over-a-rotation": Disturbance(
        "damaged-files", _rolled_back_over_a_rotation, costs_data=True, whole=True
    ),
    "rolled-back": Disturbance("keeps-exiting", _rolled_back, costs_data=True),
    "cloned": Disturbance(
        "cloned-member",
        _cloned,
        stands=lambda trial, host: host.powered and any(".key" in path for path in host.files),
        whole=True,
    ),
    "disk-full": _setting("disk-full", "free", 0, 1 << 40),
    "died-of-a-full-disk": _setting("disk-full", "free", 1, 1 << 40, exits="no space left on device"),
    "read-only": _setting("disk-unusable", "read_only", True, False, exits="read-only file system"),
    "port-taken": _setting("port-taken", "port_taken", True, False, exits="killed"),
    "killed-again-and-again": _setting("keeps-exiting", "killed_after", 25, None),
    "partitioned": _setting("peer-unreachable", "closed", ("peer",), ()),
    "client-port-closed": _setting("client-unreachable", "closed", ("client",), ()),
    "probe-fails": _setting("member-unknown", "probe_fails", True, False),
    "floating-address": Disturbance("certificate-mismatch", lambda trial, host: setattr(host, "floating", "10.0.0.99")),
    "damaged-log": Disturbance("keeps-exiting", _damaged, costs_data=True),
    "wiped": Disturbance("data-missing", _wiped, costs_data=True),
    "expired": Disturbance("certificate-expired", _aged(1200), whole=True),
    "expiring": Disturbance("certificate-expiring", _aged(800), whole=True),
    "quorum-lost": Disturbance("no-quorum", _quorum_lost, _all_back),
    "host-down": Disturbance("unreachable", lambda trial, host: host.power_off(None), _all_back),
    "stopped": Disturbance("member-down", lambda trial, host: trial.sim.etcd.shut_down(host)),
    "frozen": Disturbance("member-down", _frozen),
    "empty-record": _emptied(lambda path: path == RECORD),
    "empty-ca-key": _emptied(lambda path: path.endswith(".key")),
    "empty-peer-key": _emptied(lambda path: path == f"{PKI}/peer.pem"),
    "empty-server-key": _emptied(lambda path: path == f"{PKI}/server.pem"),
    "empty-trust": _emptied(lambda path: path.endswith(".crt")),
    "empty-unit": _emptied(lambda path: path == UNIT),
    "other-settings": Disturbance("drift", _other_settings, whole=True),
    "false-corruption-alarm": Disturbance("corruption-alarm", _alarm("CORRUPT"), whole=True),
    "corrupt": Disturbance("corruption-alarm", _alarm("CORRUPT", corrupt=True), costs_data=True, whole=True),
    "out-of-space": Disturbance("no-space", _alarm("NOSPACE", size=DEFAULT_QUOTA), whole=True),
    "interrupted-restore": Disturbance("unfinished", _interrupted_restore, whole=True),
}
