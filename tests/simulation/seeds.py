"""What a seed stands for: mostly a scenario, and otherwise a restore, a recovery or trouble for `status`."""

import re
from contextlib import nullcontext
from functools import partial
from random import Random

from tests.simulation import disasters, first_plans
from tests.simulation.judge import Trial, judged, pair
from tests.simulation.promises import Violation, require
from tests.simulation.scenarios import with_members
from tests.simulation.schedule import Play, Playable, random_faults, seeded

# Those that destroy no data. tests/simulation/test_rebuilding.py has hosts that are lost midway.
_PASSING = ("kill", "kill", "lost-reply", "crash", "freeze", "reboot", "power-cut", "partition", "ssh-outage")
_RERUNS = 4


class _SeededPlay(Play):
    def _attempt(self, command, options):
        with nullcontext() if self.sim.points else first_plans.remembered():
            return super()._attempt(command, options)


class _Seeded(Playable):
    def __init__(self, seed):
        super().__init__()
        self.seed, self.rng, self.sim = seed, Random(seed), None
        self.schedule = f"python -m tests.simulation --seed {seed}"

    def _strike_up_to(self, length):
        self.sim.shuffler = Random(self.seed) if self.seed % 2 else None
        for fault in random_faults(self.rng, length, _PASSING):
            self.sim.strikes[len(self.sim.points) + fault.point] = partial(self._strike, fault)

    def story(self):
        told = [f"{seconds:8.2f} s  {text}" for seconds, _, text in self.sim.story] if self.sim else []
        ending = [*getattr(self.violation, "__notes__", ())] * (not told)
        return "\n".join([*told, *ending, f"VIOLATION {self.violation}" if self.violation else "ok"])


class Rebuild(_Seeded):
    def _play(self):
        self.name = self.rng.choice(list(disasters.DISASTERS))
        incident = disasters.Incident(self.name, self.seed + 1)
        self.sim = incident.sim
        self._strike_up_to(len(disasters.points_of(incident.disaster)))
        for attempt in range(_RERUNS):
            outcome = incident.run()
            has_ended = incident.has_concluded() or not isinstance(outcome, BaseException)
            if attempt or has_ended:
                self.sim.calm()
            if has_ended:
                # A host that was lost before the end is left to `apply`, even if the run did not live to say so.
                says_so = "has ended and the cluster serves, but" in str(outcome)
                if says_so or (isinstance(outcome, BaseException) and _lacks_one(incident)):
                    _finish_by_apply(incident)
                return incident.ends_well()
        raise Violation("a rerun finishes the job", f"{incident.disaster.command} still fails")


def _lacks_one(incident):
    hosts = (incident.sim.host(m.name) for m in incident.spec.members if m.name not in incident.disaster.fenced)
    return not all(host.server and host.data and host.data.id in incident.sim.watch.log.voters for host in hosts)


def _finish_by_apply(incident):
    """As the messages advise: without the fenced, and naming each member that must be rebuilt or removed."""
    incident.spec, options = with_members(incident.spec, drop=incident.disaster.fenced), {}
    for _ in range(_RERUNS):
        if not isinstance(outcome := incident.run("apply", **options), BaseException):
            return
        for option, name in re.findall(r"--(remove|replace) (\w+)", outcome.remedy):
            options[option] = sorted({*options.get(option, ()), name})
    raise Violation("a rerun finishes the job", "apply still fails")


class Disturbed(_Seeded):
    name = "two-disturbances"

    def _play(self):
        self.sim = judged(*pair(self.seed), seed=self.seed + 1, repairs=self.rng.random() < 0.5).sim


class OldClusterKept(_Seeded):
    """The cluster that a recovery replaced has come back and stopped itself, and the operator chooses it."""

    name = "keep-the-old-cluster"

    def _play(self):
        trial = Trial(("fenced-majority-stops-itself", "a"), seed=self.seed + 1)
        self.sim, old = trial.sim, trial.sim.host("b").data.log.cluster_id
        trial.run("stop", "a", "--allow-downtime")
        self._strike_up_to(150)
        words = ["apply", "--keep-cluster", old]
        for attempt in range(_RERUNS):
            holds_the_other = (data := self.sim.host("a").data) is None or data.log.cluster_id != old
            failed = isinstance(trial.attempt(*words, *["--replace", "a"] * holds_the_other), BaseException)
            if attempt or not failed:
                self.sim.calm()
            if not failed:
                break
        trial.decisions += 1
        require(trial.follow().status().cluster_id == old, "success is true", "the other cluster was kept")


def play(seed):
    share = Random(f"kind {seed}").random()
    if share < 0.93:
        return _SeededPlay(seeded(seed)).run()
    return (Rebuild if share < 0.98 else Disturbed if share < 0.995 else OldClusterKept)(seed).run()
