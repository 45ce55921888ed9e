"""A schedule is a scenario, its faults and a seed for the timing. A model operator plays it to the end."""

import re
import traceback
from functools import cache, partial
from random import Random

from msgspec import Struct

from etcdward.errors import EtcdwardError, RefusedError
from etcdward.features import planners
from tests.simulation import scenarios, upkeep_scenarios
from tests.simulation.agent import ASKING_ETCD
from tests.simulation.faults import AIMS, KINDS, Fault
from tests.simulation.promises import Violation, require
from tests.simulation.scenarios import founded, with_members
from tests.simulation.world import Simulation, address_of

SCENARIOS = scenarios.SCENARIOS | upkeep_scenarios.SCENARIOS
# Once faults have stopped, each rerun may bring one more remedy to follow.
_RERUNS = 6
_CONVERGES = "a rerun finishes the job"


class Schedule(Struct, frozen=True):
    scenario: str
    faults: tuple[Fault, ...] = ()
    seed: int = 0
    shuffled: bool = False

    def __str__(self):
        faults = "".join(f" --fault {f.point}:{f.kind}:{f.aim}:{f.seconds:g}" for f in self.faults)
        timing = f"--timing {self.seed}{' --shuffled' * self.shuffled}"
        return f"python -m tests.simulation --scenario {self.scenario} {timing}{faults}"


class Playable:
    """It is played once, and keeps the kinds of fault that struck and the promise that was broken."""

    def __init__(self):
        self.struck, self.violation, self.beyond_repair = [], None, False

    def run(self):
        try:
            self._play()
        except Violation as violation:
            self.violation = violation
        except Exception:
            self.violation = Violation("no traceback", traceback.format_exc())
        return self

    def _strike(self, fault, link, op, phase):
        self.struck.append(fault.kind)
        self.sim.tell(f"FAULT {fault.kind}, {phase} {op} on {link.member.name}")
        try:
            KINDS[fault.kind](self, link, fault)
        finally:
            self.sim.shake()


class Play(Playable):
    def __init__(self, schedule, rules=planners.RULES):
        super().__init__()
        self.schedule, self.scenario = schedule, SCENARIOS[schedule.scenario]
        self.before, self.spec = self.scenario.before, self.scenario.spec
        self.sim = (founded(self.before) if self.scenario.exists else Simulation()).copy(schedule.seed, rules)
        self.name, self.last_command = schedule.scenario, None
        # The spec is the old one again, perhaps with later edits.
        self.went_back = False
        for name in "abcde":
            if any(member.address == address_of(name) for member in self.spec.members):
                self.sim.host(name)
        if self.scenario.prepare:
            self.scenario.prepare(self.sim)
            self.sim.shake()
            self.sim.pass_time(10)
        self.sim.shuffler = Random(schedule.seed) if schedule.shuffled else None
        self.sim.strikes = {fault.point: partial(self._strike, fault) for fault in schedule.faults}

    def edit(self, spec):
        self.spec, self.went_back = spec, self.went_back and spec != self.scenario.spec
        self.sim.tell(f"    the spec is now etcd {spec.version} on {[m.name for m in spec.members]}")

    def _play(self):
        sim, scenario = self.sim, self.scenario
        for command, options in scenario.commands:
            if scenario.error:
                self._blunder(command, options)
            elif not self._pursue(command, dict(options)):
                return
        self.length = len(sim.points)
        if scenario.check:
            scenario.check(sim, self.spec)
        if command == "leave":
            return
        if sim.watch.ending:
            left = [host.name for host in sim.etcd.hosts.values() if host.server or host.enabled]
            require(not left, "success is true", f"etcd is still on {left}")
        elif scenario.then or not scenario.error:
            self.spec = scenario.then or self.spec
            shaken = self.struck or scenario.error
            if scenario.error or sim.cures or not sim.etcd.leaders:
                sim.calm()
            if shaken and not self._as_declared() and not self._pursue("apply", {}):
                return
            sim.calm()
            if self._as_declared() or not shaken or self._pursue("apply", {}):
                upkeep_scenarios.is_kept_up(sim, self.spec)
                sim.watch.survives_a_power_cut(sim.etcd, self.spec)

    def _as_declared(self):
        """Faults that struck late, or a command other than apply, may have left something to repair."""
        if self.scenario.error and not self.sim.operators and self.last_command != "apply, done":
            return False
        try:
            self.sim.watch.matches(self.sim.etcd, self.spec)
            if self.struck:
                upkeep_scenarios.is_kept_up(self.sim, self.spec)
        except Violation:
            return False
        return True

    def _attempt(self, command, options):
        options = dict(options)
        if command == "apply":
            # As the command line demands, an operator whose spec has changed drops the names that no longer fit.
            options["remove"] = [name for name in options.get("remove", ()) if not self.spec.member(name)]
            options["replace"] = [name for name in options.get("replace", ()) if self.spec.member(name)]
        outcome = self.sim.run(self.spec, command, {name: value for name, value in options.items() if value})
        failed = isinstance(outcome, BaseException)
        self.last_command = f"{command}, {'failed' if failed else 'done'}"
        return outcome if failed else None

    def _blunder(self, command, options):
        error = self._attempt(command, options)
        if not self.struck:
            require(type(error) is self.scenario.error, "mistakes are refused", f"it ended in {error!r}")
        elif error and self.sim.etcd.rng.random() < 0.5:
            self._attempt(command, options)
        self.last_command = None

    def _pursue(self, command, options):
        """Rerun, following each remedy, until the command succeeds. False if faults have made that impossible."""
        sim = self.sim
        for attempt in range(3 + _RERUNS):
            error = self._attempt(command, options)
            if error is None:
                return True
            require(self.struck or self.scenario.error, _CONVERGES, "it failed with no fault")
            if sim.watch.beyond_repair(sim.etcd) and not sim.watch.ending:
                self.beyond_repair = True
                return False
            if isinstance(error, EtcdwardError):
                self._follow(error, command, options)
            if attempt == 2 or (attempt < 2 and not sim.strikes and (attempt or sim.etcd.rng.random() < 0.6)):
                sim.calm()
        raise Violation(_CONVERGES, f"{command} still fails")

    def _follow(self, error, command, options):
        remedy, refused = error.remedy, isinstance(error, RefusedError)
        wanted = options if command == "apply" else {}
        # Advice that begins with "If" is followed only where the operator would find that it holds.
        if refused and "gone for good" not in remedy:
            for option, name in re.findall(r"--(remove|replace) (\w+)", remedy):
                wanted[option] = sorted({*wanted.get(option, ()), name})
        if "--allow-downgrade" in remedy:
            wanted["allow_downgrade"] = True
        if "--allow-downtime" in remedy and re.search("Add members|until the member is replaced", remedy):
            options["allow_downtime"] = True
        if "--create" in remedy and not self.scenario.exists:
            wanted["create"] = True
        # There is no way back to a spec whose host or room is gone, nor from TLS or a later line.
        barred = self.scenario.prepare or re.search("tls.mode back|To go back regardless", remedy)
        if self.went_back and barred and not self.scenario.error:
            self.edit(self.scenario.spec)
        elif "tls.mode back" in remedy and self.scenario.error:
            # TLS went on while the host that it would have been refused for was away, so the operator mends that host.
            for host in self.sim.etcd.hosts.values():
                host.floating = None
            self.edit(self.scenario.spec)
        elif "To go back regardless" in remedy and (self.went_back or self.spec == self.before):
            # A failed upgrade can now only be finished, so the operator mends the host that it failed on.
            for host in self.sim.etcd.hosts.values():
                host.broken_versions = ()
            self.edit(self.scenario.spec)
        previous = self.scenario.spec if self.spec == self.before else self.before
        if "check the addresses" in remedy and self.scenario.exists and self.spec != previous:
            # Every host of the spec has been reinstalled: only the previous spec still leads to the cluster.
            spec, self.spec = self.spec, previous
            self._pursue("apply", {})
            self.spec = spec
        if kept := re.match(r"Put (\w+) back in the spec and apply without", remedy):
            spec, self.spec = self.spec, with_members(self.spec, add=kept[1])
            self._pursue("apply", dict(wanted))
            self.spec, wanted["replace"] = spec, []
        needs_apply = wanted or re.search("etcdward (apply|start|status)|back first|Add it to the spec", remedy)
        if needs_apply and command != "apply" and not self.sim.strikes and not self.sim.watch.ending:
            self._pursue("apply", wanted)

    def story(self):
        lines = [f"{seconds:8.2f} s  #{point:<4} {text}" for seconds, point, text in self.sim.story]
        return "\n".join(
            [*lines, f"VIOLATION {self.violation}" if self.violation else "ok", f"Replay: {self.schedule}"]
        )


@cache
def points_of(scenario):
    """The points of the scenario's own commands, when nothing goes wrong."""
    play = Play(Schedule(scenario)).run()
    assert not play.violation, play.story()
    return play.sim.points[: play.length]


def single_faults(scenario):
    for point, (op, _) in enumerate(points_of(scenario)):
        for kind in KINDS:
            if kind not in SCENARIOS[scenario].spared and (kind != "etcd-timeout" or op in ASKING_ETCD):
                yield from (Schedule(scenario, (Fault(point, kind, aim),)) for aim in range(AIMS.get(kind, 3)))


def random_faults(rng, length, kinds):
    point = -1
    for later in range(rng.choice((1, 2, 2, 3))):
        # Later faults come close behind the first, or strike the rerun.
        point += 1 + rng.randrange(rng.choice((4, 20, length)) if later else length)
        yield Fault(point, rng.choice(kinds), rng.randrange(6), rng.choice((2, 20, 200)))


def seeded(seed):
    rng = Random(seed)
    scenario = rng.choices(list(SCENARIOS), [scenario.weight for scenario in SCENARIOS.values()])[0]
    kinds = [kind for kind in ("kill", *KINDS) if kind not in SCENARIOS[scenario].spared]
    return Schedule(scenario, tuple(random_faults(rng, len(points_of(scenario)), kinds)), seed, seed % 2 == 1)
