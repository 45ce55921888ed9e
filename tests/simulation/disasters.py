"""What a cluster must be restored or recovered from, and an operator who does it."""

from collections.abc import Callable
from functools import cache

import msgspec
from msgspec import Struct

from etcdward.core.record import Record
from etcdward.spec.model import Spec
from tests.simulation.host import RECORD
from tests.simulation.promises import Violation
from tests.simulation.rebuild_promises import RebuildWatch
from tests.simulation.scenarios import SECURE, THREE, dead, founded, spec_of, stopped, with_address
from tests.simulation.world import Killed


def damaged(names):
    def prepare(sim):
        for host in map(sim.host, names):
            host.stop()
            host.data.damaged = True

    return prepare


def blank(names):
    def prepare(sim):
        for host in map(sim.host, names):
            host.stop()
            host.reinstall()

    return prepare


def lost(names):
    return lambda sim: [dead(name)(sim) for name in names]


def back(names):
    return lambda sim: [sim.host(name).boot(sim.etcd.now) for name in names]


def _ca_saved(sim):
    files = sim.host("a").files
    key = next(text for path, text in files.items() if path.endswith(".key"))
    sim.etcd.saved_ca = {"authority": msgspec.json.decode(files[RECORD], type=Record).cluster.authority, "ca_key": key}


def _ca_key_lost(sim):
    for host in sim.etcd.hosts.values():
        for path in [path for path in host.files if path.endswith(".key")]:
            host.remove(path)


def _moved(sim):
    stopped("ab")(sim)
    for member in MOVED.members:
        sim.host(member.name).addresses = (member.address,)


class Disaster(Struct, frozen=True):
    command: str
    # They strike in turn, and the client writes in between.
    troubles: tuple[Callable, ...] = ()
    fenced: str = ""
    before: Spec = THREE
    spec: Spec | None = None


TWO = spec_of("ab")
MOVED = with_address(with_address(TWO, "a", "10.0.2.1"), "b", "10.0.2.2")
DISASTERS = {
    "restore": Disaster("restore"),
    "restore-onto-blank-hosts": Disaster("restore", (blank("abc"),)),
    "restore-with-the-saved-ca": Disaster("restore", (_ca_saved, blank("abc")), before=SECURE),
    "restore-with-the-saved-key": Disaster("restore", (_ca_saved, _ca_key_lost, blank("c")), before=SECURE),
    "restore-onto-one-blank-host": Disaster("restore", (lost("bc"), blank("a")), "bc"),
    "recover-from-lost-hosts": Disaster("recover", (lost("bc"),), "bc"),
    "recover-from-damage": Disaster("recover", (damaged("a"), lost("c")), "c"),
    "recover-after-a-move": Disaster("recover", (_moved,), before=TWO, spec=MOVED),
}


class Incident:
    def __init__(self, disaster, seed=1, without=None):
        """Seed 0 would draw the token that founded the old cluster."""
        self.disaster = disaster = DISASTERS.get(disaster, disaster)
        self.spec = disaster.spec or disaster.before
        sim = self.sim = founded(disaster.before).copy(seed)
        sim.rebuild_rules = [rule for rule in sim.rebuild_rules if rule is not without]
        self.snapshot = sim.etcd.leaders[0].data.log
        sim.etcd.snapshots = {"saved.db": self.snapshot}
        self.happen(*disaster.troubles)
        sim.pass_time(1)
        sim.watch = sim.etcd.watch = RebuildWatch(sim.watch, sim.etcd)

    def happen(self, *troubles):
        for trouble in troubles:
            trouble(self.sim)
            self.sim.shake()
            for _ in range(3):
                self.sim.pass_time(3)

    def run(self, command=None, **options):
        command = command or self.disaster.command
        if command in ("restore", "recover"):
            options = {"confirm_name": "main", "fenced": self.disaster.fenced, **options}
            options |= {"backup": "saved.db"} if command == "restore" else {}
        try:
            return self.sim.run(self.spec, command, options)
        except Violation as violation:
            violation.add_note(self.story())
            raise

    def story(self):
        return "\n".join(text for _, _, text in self.sim.story)

    def interrupted(self, point, *troubles):
        """Run the command, and at that point kill it or, with troubles, let those strike."""

        def strike(*_):
            if not troubles:
                for link in [link for host in self.sim.etcd.hosts.values() for link in host.links]:
                    link.close()
                raise Killed
            self.happen(*troubles)

        self.sim.strikes[point] = strike
        return self.run()

    def point_after(self, op, nth=1):
        return [at for at, point in enumerate(points_of(self.disaster)) if point == (op, "after")][nth - 1]

    def kill_after(self, op, nth=1):
        assert isinstance(self.interrupted(self.point_after(op, nth)), Killed)

    def has_concluded(self):
        records = (host.files.get(RECORD, "") for host in self.sim.etcd.hosts.values())
        return any('"last_procedure":{' in record.replace(" ", "") for record in records)

    def succeeds(self, command=None, **options):
        outcome = self.run(command, **options)
        assert not isinstance(outcome, BaseException), self.story()

    def ends_well(self):
        sim = self.sim
        sim.pass_time(5)
        sim.watch.matches(sim.etcd, self.spec)
        sim.watch.nothing_else_was_lost(sim.etcd, self.snapshot if self.disaster.command == "restore" else None)


@cache
def points_of(disaster):
    incident = Incident(disaster)
    incident.succeeds()
    return tuple(incident.sim.points)
