"""The simulation's side of the engine's seam: a virtual clock, and links to simulated hosts on which faults strike."""

import contextlib
import copy
from pathlib import Path
from random import Random
from types import GeneratorType

from msgspec.structs import replace

from etcdward import Cluster
from etcdward.core.hosts.agents import Agents
from etcdward.core.hosts.world import World
from etcdward.core.releases.fetch import Release
from etcdward.core.request import Request
from etcdward.errors import EtcdwardError, HostLostError
from etcdward.features import planners
from etcdward.features.backup.reports import Fetched
from etcdward.features.recovery import sources as rebuild
from etcdward.features.recovery.snapshot_contents import Contents
from etcdward.features.runs import begin
from tests.simulation.agent import READING, Agent
from tests.simulation.etcd import Etcd
from tests.simulation.host import Host
from tests.simulation.promises import Watch, require

EPOCH = 1_800_000_000.0
# Far more than any scenario needs; a run that gets here will never end.
_MAX_POINTS = 20_000


class Killed(BaseException):
    """The operator's process ends here."""


def address_of(name):
    return f"10.0.0.{ord(name) - ord('a') + 1}"


class Simulation:
    def __init__(self):
        self.watch = Watch()
        self.etcd = Etcd({}, EPOCH, Random(0), self.watch)
        self._begin(planners.RULES)

    def _begin(self, rules):
        self.rules, self.began = rules, self.etcd.now
        self.rebuild_rules = planners.REBUILD.rules
        self.story, self.operators = [], []
        # Every place where a fault could strike, as (operation, phase); and what strikes, by its index there.
        self.points, self.strikes = [], {}
        # What ends each standing fault, and when.
        self.cures = []
        self.cut_off, self.operator_skew = set(), 0
        # Shuffles the hosts each time that they are all asked at once. Without it, they answer in order.
        self.shuffler = None

    def copy(self, seed, rules=planners.RULES):
        twin = copy.copy(self)
        twin.watch, twin.etcd = copy.copy(self.watch), copy.copy(self.etcd)
        twin.watch.names, twin.watch.actor = dict(self.watch.names), None
        etcd = twin.etcd
        etcd.hosts = {name: host.copy() for name, host in self.etcd.hosts.items()}
        etcd.leaders = [etcd.hosts[leader.name] for leader in etcd.leaders]
        etcd.rng, etcd.watch = Random(seed), twin.watch
        twin._begin(rules)
        return twin

    def host(self, name):
        """Machines come into being when they are first named."""
        if name not in self.etcd.hosts:
            self.etcd.hosts[name] = Host(name, address_of(name))
        return self.etcd.hosts[name]

    def tell(self, text):
        self.story.append((self.etcd.now - self.began, len(self.points), text))

    def shake(self):
        """Something has happened to the hosts that no running operator has seen."""
        for operator in self.operators:
            operator.surprised = True
        if self.watch.actor:
            self.watch.actor.surprised = True
        self.etcd.settle()

    def pass_time(self, seconds):
        self.etcd.pass_time(seconds)
        if self.cures and (due := [cure for cure in self.cures if cure[0] <= self.etcd.now]):
            self.cures = [cure for cure in self.cures if cure not in due]
            for _, cure in due:
                cure()
            self.shake()

    def calm(self):
        """No more faults, and those that stand come to an end."""
        self.strikes = {}
        self.cures = [(0, cure) for _, cure in self.cures]
        for host in self.etcd.hosts.values():
            host.boot_at = host.boot_at and self.etcd.now
        self.tell("faults stop")
        self.shake()
        self.pass_time(0)
        self.pass_time(30)

    def point(self, link, op, phase):
        strike = self.strikes.pop(len(self.points), None)
        self.points.append((op, phase))
        if len(self.points) > _MAX_POINTS:
            require(False, "a rerun finishes the job", "the run does not end")
        if strike:
            strike(link, op, phase)
        if not link.open:
            link.operator.lost.add(link.host and link.host.name)
            raise HostLostError("the connection was lost", "Check the host, and run again.", host=link.member.name)

    def run(self, spec, command, options=None, name="operator", cut_off=None):
        """One command, as one process. Returns its result, its error, or `Killed`."""
        operator = Operator(self, name, spec, options or {}, self.cut_off if cut_off is None else cut_off)
        for member in spec.members:
            self.watch.names[member.address] = member.name
        self.watch.create_asked |= bool(operator.asked("create"))
        if command == "repair":
            hosts = self.etcd.hosts.items()
            operator.rebuilds = [
                name
                for name, host in hosts
                if not self.etcd.leader_of(host)
                or host.data.corrupt
                or host.data.log.cluster_id != self.watch.log.cluster_id
            ]
        self.watch.ending |= command == "destroy"
        self.tell(f"{name} runs {command} {options or ''}")
        self.operators.append(operator)
        try:
            outcome = getattr(_Cluster(spec, on_event=operator.hear, world=operator), command)(**operator.options)
        except (EtcdwardError, Killed) as error:
            outcome = error
            self.tell(f"{name} ends: {error!s}" if isinstance(error, EtcdwardError) else f"{name} is dead")
        else:
            self.tell(f"{name} succeeds")
            if command in ("apply", "rotate_ca", "restore", "recover"):
                require(operator.proved, "success is true", "no write was committed")
                if not operator.surprised and not operator.asked("without"):
                    # A rotation applies no setting from the spec.
                    bare = tuple(replace(member, flags=()) for member in spec.members)
                    self.watch.matches(self.etcd, replace(spec, members=bare) if command == "rotate_ca" else spec)
            if not operator.surprised and command not in ("stop", "destroy", "leave", "status"):
                self.watch.none_left_down(self.etcd, operator.seen_serving, operator.lost)
        self.operators.remove(operator)
        return outcome


class _Cluster(Cluster):
    """With the simulation's choice of safety rules."""

    def _recorded(self, command, work, plan_id=None):
        with Agents(self.spec, self._world, self._world.name) as agents:
            return work(agents, None)

    def _run(self, command, planner, request):
        with Agents(self.spec, self._world, self._world.name) as agents:
            return begin(agents, replace(planner, rules=self._world.sim.rules), request, self._on_event).carry_out(None)

    def _rebuild(self, asked, confirm_name):
        world, emit = self._world, self._on_event
        with Agents(self.spec, world, world.name) as agents:
            restore = asked.kind == "restore"
            source = (
                rebuild.with_snapshot(agents, asked, emit, self._fetch)
                if restore
                else rebuild.with_readings(agents, asked, emit)
            )
            with source as found:
                request = Request(create=True, rebuild=replace(found, **world.sim.etcd.saved_ca))
                return begin(agents, replace(planners.REBUILD, rules=world.sim.rebuild_rules), request, emit).carry_out(
                    None
                )

    def _fetch(self, agents, s, reference, emit):
        """A snapshot's name serves as its checksum. The engine asks the file only for its size."""
        revision = self._world.sim.etcd.snapshots[reference].index
        return contextlib.nullcontext((Fetched(__file__, reference, 1), Contents(revision, None)))


class Operator(World):
    remembers = False

    def __init__(self, sim, name, spec, options, cut_off):
        self.sim, self.name, self.spec, self.options, self.cut_off = sim, name, spec, options, cut_off
        self.surprised = self.overtaken = self.acted = self.passed = self.proved = False
        self.versions_found = {n: h.server.command.version for n, h in sim.etcd.hosts.items() if sim.etcd.leader_of(h)}
        # The members that `repair` may rebuild without being told: those that do not serve, or are corrupt.
        self.rebuilds = ()
        self.nap, self.warnings, self.lost = 0.0, [], set()
        # The hosts whose members were serving at its first look at each.
        self.seen_serving, self.looked_at = set(), set()

    def asked(self, option):
        return self.rebuilds if option == "replace" and self.rebuilds else self.options.get(option, ())

    def hear(self, event):
        if event.kind == "step":
            self.sim.tell(f"  {event.host}: {event.text}")
        elif event.kind == "warning":
            self.warnings.append(event.text)

    def connect(self, member, ssh):
        return Link(self, member)

    def now(self):
        return self.sim.etcd.now + self.sim.operator_skew

    def monotonic(self):
        return self.sim.etcd.now

    def sleep(self, seconds):
        """Oversleeps more and more, as a busy machine may, so that a long wait takes few looks.

        But not from one election into the next, which no run could tell from one that never ends.
        """
        self.nap = min(max(self.nap * 2.5, 0.4), 20 if self.sim.etcd.election_at is None else 3)
        self.sim.pass_time(max(seconds, self.nap))

    def token(self):
        return f"{self.sim.etcd.rng.getrandbits(128):032x}"

    def author(self):
        return self.name

    def release(self, source, version, arch, progress):
        return Release(Path(version.release_name(arch)), "0" * 64, 1, "the simulation")

    def each(self, function, items):
        if function.__name__ == "look" and self.spec.members[0].name in items:
            # A look at all the hosts begins: from here on the run can know what has happened so far.
            self.surprised, self.overtaken = False, self.passed
            self.sim.pass_time(0.02)
        results, errors, order = [None] * len(items), {}, list(range(len(items)))
        if self.sim.shuffler:
            self.sim.shuffler.shuffle(order)
        for index in order:
            try:
                results[index] = function(items[index])
            except EtcdwardError as error:
                errors[index] = error
        if errors:
            raise errors[min(errors)]
        return results


class Link:
    def __init__(self, operator, member):
        self.operator, self.sim, self.member = operator, operator.sim, member
        hosts = self.sim.etcd.hosts.values()
        self.host = next((host for host in hosts if member.ssh in host.addresses), None)
        self.open = bool(self.host and self.host.powered and self.host.name not in operator.cut_off)
        if self.open:
            self.host.links.append(self)
            self.agent = Agent(self.sim.etcd, self.host, member)

    def close(self):
        if self.open:
            self.open = False
            self.host.links.remove(self)
            self.host.lock = None if self.host.lock is self else self.host.lock

    def call(self, op, args, patience):
        args = {name: value for name, value in args.items() if name != "announce"}
        self.sim.point(self, op, "before")
        if op == "observe" and args["patience"]:
            # It waits for a lock, and makes nothing of what it has seen so far, or sees now.
            self.operator.seen_serving, self.operator.looked_at = set(), set()
        if op == "observe" and args["holder"] and (busy := self._lock(args["patience"])):
            return busy
        if op == "observe" and not args["patience"] and self.host.name not in self.operator.looked_at:
            self.operator.looked_at.add(self.host.name)
            if self.sim.etcd.leader_of(self.host) and self.sim.etcd.admits_admin(self.host):
                self.operator.seen_serving.add(self.host.name)
        if op in READING:
            return getattr(self.agent, op)(**args)
        self._act()
        result = getattr(self.agent, op)(**args)
        if isinstance(result, GeneratorType):
            result = self._in_parts(op, result)
        self.operator.nap = 0.0
        self.operator.proved |= op == "prove_write"
        self._took_effect(op, args, 0.01)
        self.sim.point(self, op, "after")
        return result

    def _lock(self, patience):
        host, sim = self.host, self.sim
        if host.lock is self:
            return None
        lingers = host.lock_lingers - sim.etcd.now
        if patience and (host.lock or lingers > 0):
            sim.pass_time(patience if host.lock else min(patience, lingers + 0.01))
        if host.lock:
            return {"busy": {"holder": host.lock.operator.name, "yielding": False}}
        if host.lock_lingers > sim.etcd.now:
            return {"busy": {"holder": "a killed run", "yielding": True}}
        host.lock = self
        return None

    def _act(self):
        self.sim.watch.acting(self.operator, self.host, self.host.lock is self)
        self.operator.acted = True
        for other in self.sim.operators:
            if other is not self.operator:
                other.passed, other.surprised = other.acted, True

    def _in_parts(self, op, parts):
        while True:
            try:
                seconds = next(parts)
            except StopIteration as end:
                return end.value
            self._took_effect(op, {}, seconds)
            self.sim.point(self, op, "inside")
            self.sim.watch.actor = self.operator

    def _took_effect(self, op, args, seconds):
        # Most writes are of the record, which etcd does not read.
        if not (op == "write_files" and args and args["entries"][-1].path.endswith(".json")):
            self.sim.etcd.settle()
            self.sim.watch.can_boot(self.host)
        self.sim.pass_time(seconds)
