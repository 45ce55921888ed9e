"""The plan: the real planner and the real gate, run against predicted hosts."""

from collections.abc import Sequence

from msgspec import Struct

from etcdward.model import steps as st
from etcdward.model.outcomes import Blocked, Do, Wait
from etcdward.planning.lockouts import lockouts
from etcdward.planning.planners import Planner, decide
from etcdward.planning.predicted_hosts import PredictedHosts
from etcdward.planning.safety import Rule, gate
from etcdward.planning.situation import Situation
from etcdward.protocol.facts import FileFact
from etcdward.protocol.site import Entry
from etcdward.render.service import service_files

# Nine members with every kind of change at once take about 200 rounds.
MAX_ROUNDS = 600


class PredictedStep(Struct, frozen=True):
    step: st.Step
    # How many voters could fail during the step without stopping the cluster; None before there is one.
    tolerates: int | None
    # Each file that the step changes, as it was and as it will be.
    files: tuple[tuple[FileFact | None, Entry], ...] = ()
    lockouts: tuple[str, ...] = ()


class Prediction(Struct, frozen=True):
    steps: tuple[PredictedStep, ...]
    blocked: Blocked | None = None
    # What is not so now, and must come about by itself for the plan to hold.
    assumes: tuple[str, ...] = ()

    @property
    def lockouts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(warning for predicted in self.steps for warning in predicted.lockouts))

    @property
    def changes(self) -> bool:
        return any(predicted.step.changes for predicted in self.steps)


def predict(
    planner: Planner, s: Situation, rules: Sequence[Rule], first: Do | None = None, hopeful: bool = True
) -> Prediction:
    """Unless it is `hopeful`, what it waits for comes about only through a change that it has made."""
    s = s.as_if_locked()
    steps: list[PredictedStep] = []
    assumes: list[str] = []
    healed = False
    for _ in range(MAX_ROUNDS):
        outcome, first = first or gate(decide(planner, s), s, rules), None
        if isinstance(outcome, Wait) and (healed or outcome.countdown or not (hopeful or any(map(_heals, s.history)))):
            outcome = gate(outcome.otherwise, s, rules)
            outcome = outcome.otherwise if isinstance(outcome, Wait) else outcome
        if not isinstance(outcome, (Do, Wait)):
            return Prediction(tuple(steps), outcome if isinstance(outcome, Blocked) else None, tuple(assumes))
        prediction, taken = PredictedHosts(s), outcome.steps if isinstance(outcome, Do) else ()
        healed = isinstance(outcome, Wait)
        if isinstance(outcome, Wait):
            prediction.heal(hopeful)
            assumes += [] if s.done(st.LaunchStep) else [outcome.condition]
        for step in taken:
            prediction.take(step)
        after = s.seeing(prediction.observation(), *taken)
        steps += [PredictedStep(step, _tolerates(step, s, after), _files(step, s), lockouts(step, s)) for step in taken]
        s = after
    raise AssertionError(f"planning does not come to an end; it repeats {steps[-1].step.describe()!r}")


def _heals(step: st.Step) -> bool:
    return isinstance(step, (st.LaunchStep, st.IssueCertificates, st.InstallCertificates, st.MoveLeader))


def _tolerates(step: st.Step, before: Situation, after: Situation) -> int | None:
    if not any(peer.joined for peer in before.peers) or isinstance(step, st.DestroyMember):
        return None
    peer = before.peer_on(step.host)
    if (step.interrupts or isinstance(step, st.StopMember)) and peer in before.serving_voters:
        return before.tolerates - 1
    return min(before.tolerates, after.tolerates) if step.disruptive else before.tolerates


def _files(step: st.Step, s: Situation) -> tuple[tuple[FileFact | None, Entry], ...]:
    entries = step.entries if isinstance(step, st.WriteFiles) else ()
    if isinstance(step, (st.LaunchStep, st.RepairService)):
        entries = s.unmet(step.host, service_files(step.config))
    # Another tool's files may hold secrets, so they are not quoted.
    old = {} if step.host in s.old_services or s.facts[step.host].foreign_service else s.facts[step.host].files
    return tuple((old.get(entry.path), entry) for entry in entries)
