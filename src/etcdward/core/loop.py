"""The loop: observe, let the planner choose, pass the choice through the gate, act, and repeat."""

import contextlib
import math
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from etcdward.core import describe
from etcdward.core.cluster.exits import has_failed
from etcdward.core.cluster.situation import Situation
from etcdward.core.gate import gate
from etcdward.core.observation import Observation
from etcdward.core.outcomes import ELECTION, Blocked, Do, Done, Wait
from etcdward.core.planner import Planner, decide
from etcdward.core.prediction import MAX_ROUNDS, predict
from etcdward.core.reports import Event, Plan, Result
from etcdward.core.request import Request
from etcdward.core.runner import Runner
from etcdward.core.step import Step
from etcdward.core.steps import LaunchStep, MemberExited
from etcdward.errors import EtcdwardError, FailedError, HostLostError, NotApprovedError, PassingError

# Members come back within a few hundred milliseconds, so the first looks come quickly; then they slow down.
_FIRST_POLL, _LAST_POLL = 0.03, 0.5
_RETRY_SECONDS = 0.2
# A step may be needed twice, say after a reboot. A third time means that something keeps undoing it.
_REPEATS = 3


# Adds what a feature knows to each look at the hosts.
Observer = Callable[[Situation], Situation]


class Run:
    def __init__(self, runner: Runner, planner: Planner, request: Request, observers: Sequence[Observer]) -> None:
        self._runner, self._agents, self._world, self._emit = runner, runner.agents, runner.agents.world, runner.emit
        self._planner, self._observers = planner, observers
        self._request = replace(request, token=request.token or self._world.token(), author=self._world.author())
        self._history: list[Step] = []
        self._approved: set[tuple[type[Step], str]] = set()
        self._waits: dict[str, float] = {}
        self._refusals = 0
        self._look_seconds = 0.0
        # New connections are tried before the first step and after the last. In between, members come and go.
        self._dial = True
        self._first: Situation | None = None
        # By host, the process last seen and whether it served. One that ends through a step of ours is dropped.
        self._processes: dict[str, tuple[int, bool]] = {}
        self._s = self._first = self._look()

    @property
    def situation(self) -> Situation:
        return self._s

    def _look(self) -> Situation:
        began = self._world.monotonic()
        observation = self._agents.observe(self._dial, self._request.keep_cluster)
        self._look_seconds = self._world.monotonic() - began
        self._note_exits(observation)
        s = Situation(self._agents.spec, self._request, observation, tuple(self._history), self._first)
        for observer in self._observers:
            s = observer(s)
        if s.witness:
            self._waits.pop(ELECTION, None)
        self._processes = {
            key: (facts.process.pid, s.serving(peer))
            for key, facts in s.facts.items()
            if facts.process and (peer := s.peer_on(key)) and not s.leaving(peer)
        }
        return s

    def _note_exits(self, observation: Observation) -> None:
        for key, (pid, served) in self._processes.items():
            facts = observation.hosts[key].facts if key in observation.hosts else None
            if facts and not (facts.process and facts.process.pid == pid):
                fatal = False
                with contextlib.suppress(EtcdwardError):
                    fatal = self._agents.on(key).exit_was_fatal()
                self._history.append(MemberExited(key, served, fatal))

    def plan(self) -> Plan:
        plan = describe.plan_of(predict(self._planner, self._s), self._s, self._planner.warnings(self._s))
        gaps = (f"Not compared: {what} ({why})." for what, why in self._runner.not_compared.items())
        return replace(plan, not_compared=tuple(gaps))

    def carry_out(self, confirm: Callable[[Plan], bool] | None) -> Result:
        """`confirm` is shown each plan that changes something, and is asked again if more turns out to be needed."""
        try:
            self._approve(confirm)
            self._converge(confirm)
        except EtcdwardError as error:
            error.cluster_state = self._s.summary()
            error.done = tuple(f"{step.subject}: {step.describe()}" for step in self._history if step.changes)
            raise
        for event in self._planner.closing_words(self._s):
            self._emit(event)
        steps = tuple(describe.planned(step) for step in self._history if step.changes)
        notes, warnings = (
            tuple(f"{e.host}: {e.text}" if e.host else e.text for e in self._runner.said if e.kind == kind)
            for kind in ("note", "warning")
        )
        return Result(self._agents.spec.name, bool(steps), steps, self._s.summary(), notes, warnings)

    def _approve(self, confirm: Callable[[Plan], bool] | None, first: Do | None = None) -> None:
        predicted, warnings = predict(self._planner, self._s, first), self._planner.warnings(self._s)
        if predicted.blocked and not predicted.blocked.after_repairs:
            raise self._error(predicted.blocked)
        for warning in warnings + predicted.lockouts:
            self._emit(Event("warning", warning))
        if not predicted.steps:
            return
        if predicted.changes and confirm and not confirm(describe.plan_of(predicted, self._s, warnings)):
            raise NotApprovedError(bool(self._history))
        self._approved |= {(type(each.step), each.step.subject) for each in predicted.steps}
        self._runner.prepare((each.step for each in predicted.steps if each.step.downloads), self._s)
        # The question and the download took time, and the first look came before every lock was ours.
        self._s = self._look()

    def _converge(self, confirm: Callable[[Plan], bool] | None) -> None:
        rounds = 0
        while rounds < MAX_ROUNDS:
            outcome = self._next()
            if isinstance(outcome, Blocked):
                raise self._error(outcome)
            if isinstance(outcome, Done):
                if (self._dial or not outcome.prove_on) and self._proved(outcome):
                    return
                self._dial = True
            if isinstance(outcome, Do):
                unplanned = [step for step in outcome.steps if not self._is_approved(step)]
                if unplanned:
                    self._ask_again(unplanned[0], confirm)
                    rounds += 1
                    continue
                rounds += self._do(outcome)
            self._s = self._look()
        raise FailedError(
            f"the cluster did not settle in {MAX_ROUNDS} rounds", "Look for something else that manages it."
        )

    def _next(self) -> Do | Blocked | Done | None:
        """None after a pause, when it is time to look again."""
        choice = decide(self._planner.concerns, self._s)
        if self._refusals and isinstance(choice, Do):
            choice = Do(tuple(step.after_refusals(self._s, self._refusals) for step in choice.steps))
        outcome = gate(choice, self._s, self._planner.rules)
        while isinstance(outcome, Wait):
            waited = self._waited(outcome.key)
            if waited < outcome.seconds:
                self._show_wait(outcome, waited)
                # No shorter than a look takes, so that waiting leaves a busy host time for etcd.
                self._world.sleep(min(max(_FIRST_POLL + waited / 20, self._look_seconds), _LAST_POLL))
                return None
            outcome = gate(outcome.otherwise, self._s, self._planner.rules)
        return outcome

    def _show_wait(self, wait: Wait, waited: float) -> None:
        text = f"waiting for {wait.condition}"
        if not wait.countdown:
            self._emit(Event("wait", text, wait.host))
            return
        # All else is well, so any later trouble gets its own time.
        self._waits = {wait.key: self._waits[wait.key]}
        left = math.ceil(wait.seconds - waited)
        self._emit(Event("wait", f"{text}: {left} s left", wait.host, int(waited), int(wait.seconds)))

    def _waited(self, key: str) -> float:
        return self._world.monotonic() - self._waits.setdefault(key, self._world.monotonic())

    def _is_approved(self, step: Step) -> bool:
        undoing = step.undoes or has_failed(self._s)
        return not step.disruptive or undoing or (type(step), step.subject) in self._approved

    def _ask_again(self, step: Step, confirm: Callable[[Plan], bool] | None) -> None:
        """The plan supposed that every wait ends well; this one starts from the step that is really next."""
        self._approve(confirm, Do((step,)))
        self._approved.add((type(step), step.subject))

    def _do(self, outcome: Do) -> bool:
        """False if it must be tried again."""
        for step in outcome.steps:
            if self._history.count(step) >= _REPEATS:
                remedy = (
                    "Something on the host undoes it, such as another configuration tool. Stop that, and try again."
                )
                raise FailedError(f"this step does not last: {step.describe()}", remedy, host=step.host)
        self._dial = self._dial and not any(step.changes for step in outcome.steps)
        for step in (step for step in outcome.steps if step.disruptive or isinstance(step, LaunchStep)):
            touched = (step.host, *step.subject.split(","))
            self._processes = {key: seen for key, seen in self._processes.items() if key not in touched}
        try:
            self._runner.run(outcome.steps, self._s, self._history)
        except PassingError as error:
            self._refusals += 1
            self._retry(error)
            return False
        except EtcdwardError as error:
            self._s, step = self._look(), outcome.steps[0]
            if not (step.host in self._s.facts and step.must_be_undone(self._s)):
                raise
            self._history.append(step)
            self._runner.evidence[step.host] = (error.message, *error.evidence)
        self._waits.clear()
        self._refusals = 0
        return True

    def _retry(self, error: PassingError) -> None:
        if self._waited("retry") > self._request.timeout:
            raise error
        self._emit(Event("wait", f"waiting to try again ({' '.join(error.evidence) or error.message})", error.host))
        self._world.sleep(_RETRY_SECONDS)

    def _proved(self, done: Done) -> bool:
        try:
            if done.prove_on:
                self._agents.on(done.prove_on).prove_write()
        except PassingError as error:
            self._retry(error)
            return False
        return True

    def _error(self, blocked: Blocked) -> EtcdwardError:
        evidence = blocked.evidence
        if blocked.quote_log and blocked.host and blocked.host in self._s.facts:
            with contextlib.suppress(HostLostError):
                evidence += self._runner.log_evidence(blocked.host, self._s)
        return blocked.error(evidence)
