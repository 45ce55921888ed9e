"""The plan: the real planner and the real gate, run against predicted hosts."""

from msgspec import Struct

from etcdward.core.cluster.situation import Situation
from etcdward.core.gate import gate
from etcdward.core.observation import Observation
from etcdward.core.outcomes import Blocked, Do, Wait
from etcdward.core.planner import Planner, decide
from etcdward.core.predicted_hosts import PredictedHosts
from etcdward.core.step import Step
from etcdward.core.steps import DestroyMember, LaunchStep, StopMember
from etcdward.protocol.facts import FileFact
from etcdward.protocol.site import Entry

# Nine members with every kind of change at once take about 200 rounds.
MAX_ROUNDS = 600


class PredictedStep(Struct, frozen=True):
    step: Step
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
    # The hosts afterwards.
    outcome: Observation | None = None

    @property
    def lockouts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(warning for predicted in self.steps for warning in predicted.lockouts))

    @property
    def changes(self) -> bool:
        return any(predicted.step.changes for predicted in self.steps)


def predict(planner: Planner, s: Situation, first: Do | None = None, hopeful: bool = True) -> Prediction:
    """Unless it is `hopeful`, what it waits for comes about only through a change that it has made."""
    s, rules = s.as_if_locked(), planner.rules
    steps: list[PredictedStep] = []
    assumes: list[str] = []
    healed = False
    for _ in range(MAX_ROUNDS):
        outcome, first = first or gate(decide(planner.concerns, s), s, rules), None
        if isinstance(outcome, Wait) and (
            healed or outcome.countdown or not (hopeful or any(step.heals for step in s.history))
        ):
            outcome = gate(outcome.otherwise, s, rules)
            outcome = outcome.otherwise if isinstance(outcome, Wait) else outcome
        if not isinstance(outcome, (Do, Wait)):
            return Prediction(
                tuple(steps), outcome if isinstance(outcome, Blocked) else None, tuple(assumes), s.observation
            )
        hosts, taken = PredictedHosts(s), outcome.steps if isinstance(outcome, Do) else ()
        healed = isinstance(outcome, Wait)
        if isinstance(outcome, Wait):
            hosts.heal(hopeful)
            assumes += [] if s.done(LaunchStep) else [outcome.condition]
        for step in taken:
            hosts.take(step)
        after = s.seeing(hosts.observation(), *taken)
        steps += [
            PredictedStep(step, _tolerates(step, s, after), _files(step, s), tuple(step.lockouts(s))) for step in taken
        ]
        s = after
    raise AssertionError(f"planning does not come to an end; it repeats {steps[-1].step.describe()!r}")


def _tolerates(step: Step, before: Situation, after: Situation) -> int | None:
    if not any(peer.joined for peer in before.peers) or isinstance(step, DestroyMember):
        return None
    peer = before.peer_on(step.host)
    if (step.interrupts or isinstance(step, StopMember)) and peer in before.serving_voters:
        return before.tolerates - 1
    return min(before.tolerates, after.tolerates) if step.disruptive else before.tolerates


def _files(step: Step, s: Situation) -> tuple[tuple[FileFact | None, Entry], ...]:
    # Another tool's files may hold secrets, so they are not quoted.
    old = {} if step.host in s.old_services or s.facts[step.host].foreign_service else s.facts[step.host].files
    return tuple((old.get(entry.path), entry) for entry in step.files(s))
