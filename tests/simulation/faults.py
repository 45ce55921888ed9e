"""What can go wrong, and when."""

from msgspec import Struct

from etcdward.errors import PassingError
from tests.simulation.agent import ASKING_ETCD
from tests.simulation.etcd import majority
from tests.simulation.scenarios import with_flags, with_members
from tests.simulation.world import Killed


class Fault(Struct, frozen=True):
    # An index into the schedule's points: before, inside and after each operation.
    point: int
    kind: str
    # Which host it strikes, counted from the one that is being worked on; or which variant it is.
    aim: int = 0
    seconds: float = 20


def _aimed_at(play, link, fault):
    hosts = list(play.sim.etcd.hosts.values())
    host = hosts[(hosts.index(link.host) + fault.aim) % len(hosts)] if link.host else hosts[0]
    play.sim.tell(f"    it strikes {host.name} ({fault.seconds:g} s)")
    return host


def _for_a_while(play, fault, cure):
    play.sim.cures.append((play.sim.etcd.now + fault.seconds, cure))


def kill(play, link, fault):
    """Inside an operation the agent dies too, and leaves it half done. Its lock may outlive the operator a little."""
    if link.open and fault.aim % 2:
        link.host.lock_lingers = play.sim.etcd.now + 10
    raise Killed


def lost_reply(play, link, fault):
    link.close()


def etcd_timeout(play, link, fault):
    """After the request, this leaves its outcome unknown."""
    if play.sim.points[-1][0] in ASKING_ETCD:
        raise PassingError("etcd turned down the request", "Run the command again.", evidence=["request timed out"])
    link.close()


def crash(play, link, fault):
    host = _aimed_at(play, link, fault)
    if host.server:
        host.exit(play.sim.etcd.now, "killed")


def freeze(play, link, fault):
    if server := _aimed_at(play, link, fault).server:
        server.frozen, server.leader = True, None
        _for_a_while(play, fault, lambda: setattr(server, "frozen", False))


def reboot(play, link, fault):
    host = _aimed_at(play, link, fault)
    if host.powered:
        host.power_off(play.sim.etcd.now + fault.seconds)


def power_cut(play, link, fault):
    for at, host in enumerate(play.sim.etcd.hosts.values()):
        if host.powered:
            host.power_off(play.sim.etcd.now + 1 + (at + fault.aim) % 3 * fault.seconds)


def partition(play, link, fault):
    host = _aimed_at(play, link, fault)
    host.partitioned = True
    _for_a_while(play, fault, lambda: setattr(host, "partitioned", False))


def ssh_outage(play, link, fault):
    host = _aimed_at(play, link, fault)
    play.sim.cut_off.add(host.name)
    for other in list(host.links):
        other.close()
    _for_a_while(play, fault, lambda: play.sim.cut_off.discard(host.name))


def _can_spare(play, host):
    """Nothing survives the loss of a majority's disks, or of the last copy of a write, so faults stop short of it."""
    watch, hosts = play.sim.watch, play.sim.etcd.hosts.values()
    if watch.log is None:
        return not any(other.data for other in hosts)
    rest = [
        o.data for o in hosts if o is not host and o.powered and o.enabled and o.data and o.data.id in watch.log.voters
    ]
    sound = [data for data in rest if not data.corrupt]
    return len(sound) >= majority(len(watch.log.voters)) and any(not watch.acked & ~d.log.writes for d in sound)


def wipe(play, link, fault):
    host = _aimed_at(play, link, fault)
    # What another tool's service does without its data is that tool's affair.
    if host.data and not host.old and _can_spare(play, host):
        host.data = None
        if host.server:
            host.exit(play.sim.etcd.now, "its data is gone")


def reinstall(play, link, fault):
    host = _aimed_at(play, link, fault)
    if host.powered and _can_spare(play, host):
        host.power_off(play.sim.etcd.now + fault.seconds)
        host.reinstall()


def _other_spec(play, fault):
    return (play.before, with_flags(play.spec, ("heartbeat-interval", "120")), play.spec)[fault.aim % 3]


def rival(play, link, fault):
    """A colleague applies an old checkout, another change or the same one, at this very moment."""
    play.sim.run(_other_spec(play, fault), "apply", name=f"rival {fault.point}")


def split_rival(play, link, fault):
    """The network parts the operator from every host but this one, and a colleague reaches just those."""
    for host in play.sim.etcd.hosts.values():
        for other in [other for other in host.links if other is not link]:
            other.close()
    cut_off = {link.host.name} if link.host else set()
    play.sim.run(_other_spec(play, fault), "apply", name=f"rival {fault.point}", cut_off=cut_off)


def edit(play, link, fault):
    """The operator interrupts the run, and goes back to the old spec, changes a setting or adds a member."""
    # A spec that names no certificate for a newcomer would not load.
    if fault.aim % 3 == 2 and play.spec.tls.mode != "external":
        play.sim.host("g")
        play.edit(with_members(play.spec, add="" if play.spec.member("g") else "g"))
    else:
        play.edit(_other_spec(play, fault))
        play.went_back |= fault.aim % 3 == 0
    raise Killed


_ALL = (kill, lost_reply, etcd_timeout, crash, freeze, reboot, power_cut, partition, ssh_outage, wipe, reinstall)
KINDS = {function.__name__.replace("_", "-"): function for function in (*_ALL, rival, split_rival, edit)}
# How many values of `aim` make a difference, where that is not three.
AIMS = {"kill": 1, "lost-reply": 1, "etcd-timeout": 1, "power-cut": 1}
