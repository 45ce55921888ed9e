"""The loop: observe, let the planner choose, pass the choice through the gate, act, and repeat."""

import contextlib
import math
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from etcdward.engine import auth
from etcdward.engine.agents import Agents
from etcdward.engine.execute import Executor
from etcdward.model import steps as st
from etcdward.model.auth import AuthState, ChangeAuth
from etcdward.model.errors import EtcdwardError, FailedError, HostLostError, PassingError, RefusedError
from etcdward.model.observation import Observation
from etcdward.model.outcomes import Blocked, Do, Done, Wait
from etcdward.model.reports import Event, Plan, Result
from etcdward.model.request import Request
from etcdward.model.takeover import GiveBack, TakeOver
from etcdward.planning import advice, describe, safety
from etcdward.planning.auth import auth_matters, auth_reader, keep_auth
from etcdward.planning.backups import keep_backups, keep_ca_copy
from etcdward.planning.certificates import keep_certificates
from etcdward.planning.membership import through_another_voter
from etcdward.planning.planners import Planner, decide
from etcdward.planning.prediction import MAX_ROUNDS, Prediction, predict
from etcdward.planning.situation import Situation
from etcdward.planning.undoing import has_failed
from etcdward.protocol.certificates import LeafRole

# Members come back within a few hundred milliseconds, so the first looks come quickly; then they slow down.
_FIRST_POLL, _LAST_POLL = 0.03, 0.5
_RETRY_SECONDS = 0.2
# A step may be needed twice, say after a reboot. A third time means that something keeps undoing it.
_REPEATS = 3


class Run:
    def __init__(
        self,
        agents: Agents,
        planner: Planner,
        request: Request,
        on_event: Callable[[Event], None],
        rules: Sequence[safety.Rule] = safety.RULES,
    ) -> None:
        self._agents, self._world, self._planner, self._rules = agents, agents.world, planner, rules
        self._on_event = on_event
        self._request = replace(request, token=self._world.token(), author=self._world.author())
        self._texts: dict[tuple[str, LeafRole], str] = {}
        self._read_own_certificates({})
        self._executor = Executor(agents, self._emit, self._texts)
        self._history: list[st.Step] = []
        self._auth: AuthState | None = None
        self._approved: set[tuple[type[st.Step], str]] = set()
        self._waits: dict[str, float] = {}
        self._refusals = 0
        self._look_seconds = 0.0
        # New connections are tried before the first step and after the last. In between, members come and go.
        self._dial = True
        self._said: list[Event] = []
        self._minds_auth = keep_auth in planner
        if self._minds_auth:
            # A missing secret is found before anything is changed.
            auth.passwords(agents)
        self._first: Situation | None = None
        # By host, the process last seen and whether it served. One that ends through a step of ours is dropped.
        self._processes: dict[str, tuple[int, bool]] = {}
        self._s = self._first = self._look()

    def _read_own_certificates(self, clocks: dict[str, float]) -> None:
        """Before the hosts are reached, and again by their clocks."""
        spec = self._agents.spec
        if spec.tls.external:
            from etcdward.adapters.own_certificates import OwnCertificates

            own = OwnCertificates(spec, spec.tls.external, clocks)
            if keep_certificates in self._planner:
                own.check()
            self._request = replace(self._request, external=own.summary)
            self._texts |= own.texts

    def _emit(self, event: Event) -> None:
        if event.kind in ("note", "warning"):
            if event in self._said:
                return
            self._said.append(event)
        self._on_event(event)

    def _look(self) -> Situation:
        began = self._world.monotonic()
        observation = self._agents.observe(self._dial, self._request.keep_cluster)
        self._look_seconds = self._world.monotonic() - began
        if self._first is None:
            self._read_own_certificates(observation.clocks)
        if {keep_backups, keep_ca_copy} & set(self._planner):
            observation = self._executor.backups.without_stale_copies(observation)
        self._note_exits(observation)

        def read() -> Situation:
            seen = replace(observation, auth=self._auth)
            return Situation(self._agents.spec, self._request, seen, tuple(self._history), self._first)

        s = read()
        if self._auth is None and self._minds_auth and auth_matters(s) and (delegate := auth_reader(s)):
            with contextlib.suppress(PassingError):
                self._auth = auth.read(self._agents, s, delegate)
            s = read()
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
                self._history.append(st.MemberExited(key, served, fatal))

    def predict(self, first: Do | None = None) -> Prediction:
        return predict(self._planner, self._s, self._rules, first)

    def plan(self) -> Plan:
        return describe.plan_of(self.predict(), self._s)

    def carry_out(self, confirm: Callable[[Plan], bool] | None) -> Result:
        """`confirm` is shown each plan that changes something, and is asked again if more turns out to be needed."""
        try:
            self._approve(confirm)
            self._converge(confirm)
        except EtcdwardError as error:
            error.cluster_state = self._s.summary()
            error.done = tuple(f"{step.subject}: {step.describe()}" for step in self._history if step.changes)
            raise
        for reminder in advice.reminders(self._s):
            self._emit(Event("warning", reminder))
        for note in advice.probation_notes(self._s):
            self._emit(Event("note", note))
        steps = tuple(describe.planned(step) for step in self._history if step.changes)
        notes, warnings = (
            tuple(f"{e.host}: {e.text}" if e.host else e.text for e in self._said if e.kind == kind)
            for kind in ("note", "warning")
        )
        return Result(self._agents.spec.name, bool(steps), steps, self._s.summary(), notes, warnings)

    def _approve(self, confirm: Callable[[Plan], bool] | None, first: Do | None = None) -> None:
        predicted = self.predict(first)
        if predicted.blocked and not predicted.blocked.after_repairs:
            raise self._error(predicted.blocked)
        for warning in advice.warnings(self._s) + predicted.lockouts:
            self._emit(Event("warning", warning))
        if not predicted.steps:
            return
        if predicted.changes and confirm and not confirm(describe.plan_of(predicted, self._s)):
            stage = "Nothing more" if self._history else "Nothing"
            raise RefusedError("the plan was not approved", f"{stage} was changed. Run the command again when ready.")
        self._approved |= {(type(each.step), each.step.subject) for each in predicted.steps}
        self._executor.gather(
            [each.step for each in predicted.steps if isinstance(each.step, st.InstallRelease)], self._s
        )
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
        choice = through_another_voter(decide(self._planner, self._s), self._s, self._refusals)
        outcome = safety.gate(choice, self._s, self._rules)
        while isinstance(outcome, Wait):
            waited = self._waited(outcome.key)
            if waited < outcome.seconds:
                self._show_wait(outcome, waited)
                # No shorter than a look takes, so that waiting leaves a busy host time for etcd.
                self._world.sleep(min(max(_FIRST_POLL + waited / 20, self._look_seconds), _LAST_POLL))
                return None
            outcome = safety.gate(outcome.otherwise, self._s, self._rules)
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

    def _is_approved(self, step: st.Step) -> bool:
        undoing = isinstance(step, st.RevertMember | GiveBack) or has_failed(self._s)
        return not step.disruptive or undoing or (type(step), step.subject) in self._approved

    def _ask_again(self, step: st.Step, confirm: Callable[[Plan], bool] | None) -> None:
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
        for step in (step for step in outcome.steps if step.disruptive or isinstance(step, st.LaunchStep)):
            touched = (step.host, *step.subject.split(","))
            self._processes = {key: seen for key, seen in self._processes.items() if key not in touched}
        if any(isinstance(step, ChangeAuth) for step in outcome.steps):
            self._auth = None
        try:
            self._executor.run(outcome.steps, self._s, self._history)
        except PassingError as error:
            self._refusals += 1
            self._retry(error)
            return False
        except EtcdwardError as error:
            self._s = self._look()
            self._fail_unless_undoable(outcome.steps[0], error)
        self._waits.clear()
        self._refusals = 0
        return True

    def _fail_unless_undoable(self, step: st.Step, error: EtcdwardError) -> None:
        """A restart that broke off after the stop is like one that etcd did not survive: the member goes back."""
        facts = self._s.facts.get(step.host)
        stopped = isinstance(step, st.RestartMember) and step.undo and facts and facts.process is None
        # A takeover may also have disabled the old service and left it running.
        if not (stopped or (isinstance(step, TakeOver) and facts)):
            raise error
        self._history.append(step)
        self._executor.evidence[step.host] = (error.message, *error.evidence)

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
        evidence, key = blocked.evidence, blocked.host
        if blocked.quote_log and key in self._s.facts and key:
            last = self._s.last_launch(key)
            config = last.config if last else self._s.current(key)
            with contextlib.suppress(HostLostError):
                saved = self._executor.evidence.get(key)
                evidence += saved or (self._executor.explain(key, config.member.supervisor) if config else ())
        return blocked.error(evidence)
