"""Following the findings, causes first. Each command is one that the planner and the gate have been asked about."""

from collections.abc import Callable

from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.command import Command
from etcdward.core.hosts.agents import Agents
from etcdward.core.outcomes import SETTLE_SECONDS
from etcdward.core.remedies import APPLY, WAITS
from etcdward.core.reports import Event, Finding, Plan, PlannedStep, Result
from etcdward.core.request import Request
from etcdward.errors import EtcdwardError, FailedError, NotApprovedError, RefusedError
from etcdward.features.backup import commands as backups
from etcdward.features.health.examining import differing_data
from etcdward.features.health.findings import findings
from etcdward.features.health.findings.vetting import run_of
from etcdward.features.runs import begin
from etcdward.features.watchdog.run import pause

# These lose writes, or make every client need new files.
_NEEDS_A_DECISION = ("restore", "recover", "rotate-ca", "--keep-cluster")
_PASSING_CODES = ("no-quorum", "member-down", "keeps-exiting", "peer-unreachable", "client-unreachable")
_PENDING = "The spec has changes that this command did not apply. `etcdward plan` shows them."


class Repair:
    def __init__(
        self,
        agents: Agents,
        look: Callable[[Agents], Situation],
        emit: Callable[[Event], None],
        confirm: Callable[[Plan], bool] | None,
        timeout: float,
    ) -> None:
        self._agents, self._look, self._emit, self._confirm, self._timeout = agents, look, emit, confirm, timeout
        self._tried: set[tuple[str | None, Command]] = set()
        self._steps: list[PlannedStep] = []
        self._done: list[str] = []
        self._notes: list[str] = []

    def run(self, has_pending_changes: bool) -> Result:
        world = self._agents.world
        settled = world.monotonic() + min(SETTLE_SECONDS, self._timeout)
        while True:
            s, found = self._diagnosis()
            if cause := next(filter(self._can_cure, found), None):
                self._cure(s, cause)
                settled = world.monotonic() + min(SETTLE_SECONDS, self._timeout)
            elif any(each.code in _PASSING_CODES for each in found[:1]) and world.monotonic() < settled:
                self._emit(Event("wait", f"waiting to see whether this passes: {found[0].message}", found[0].host))
                world.sleep(1)
            else:
                break
        if found:
            raise self._stopped(s, found)
        self._agents.on(s.delegate() or s.spec.members[0].name).prove_write()
        notes = (*self._notes, *[_PENDING] * has_pending_changes)
        return Result(s.spec.name, bool(self._done), tuple(self._steps), s.summary(), notes)

    def _diagnosis(self) -> tuple[Situation, list[Finding]]:
        seen = self._look(self._agents)
        away = frozenset(member.name for member in seen.spec.members if member.name not in seen.facts)
        s = seen.amended(seen.observation, Request(repair=True, without=away, external=seen.request.external))
        # Those about scheduled jobs that only `apply` would end are changes in the spec.
        found = [
            each
            for each in findings(s)
            if not (each.code == "backup" and ("backup", APPLY) in self._tried and each.command == APPLY)
        ]
        command = next((each.command for each in found if self._can_cure(each)), None)
        # Before any member is rebuilt from the others, or history is dropped, they must agree.
        is_compared = any(alarm.kind == "CORRUPT" for alarm in s.alarms)
        if not is_compared and (command is None or command[0] == "defrag" or "--replace" in command):
            differing = differing_data(self._agents, s, self._emit)
            found = differing if any(each.command is None for each in differing) else [*differing, *found]
        return s, found

    def _can_cure(self, found: Finding) -> bool:
        command = found.command
        return bool(command and (found.code, command) not in self._tried and set(command).isdisjoint(_NEEDS_A_DECISION))

    def _cure(self, s: Situation, cause: Finding) -> None:
        assert cause.command
        self._tried.add((cause.code, cause.command))
        self._emit(
            Event(
                "warning",
                "; ".join([f"{cause.host}: {cause.message}" if cause.host else cause.message, *cause.evidence[:3]]),
            )
        )
        if (meant := run_of(s, cause.command)) is None:
            self._run_job(s, cause.command, cause.host or "")
            return
        try:
            result = begin(self._agents, meant[0], replace(meant[1], timeout=self._timeout), self._emit).carry_out(
                self._confirm
            )
        except EtcdwardError as error:
            self._done += error.done
            # One that got somewhere may only have met the next cause.
            if error.done and not isinstance(error, NotApprovedError):
                self._emit(Event("warning", "; ".join([error.message, *error.evidence[:3]]), error.host))
                return
            error.done = tuple(self._done)
            raise
        self._steps += result.steps
        self._notes += result.notes
        self._done += [f"{step.member}: {step.description}" for step in result.steps]

    def _run_job(self, s: Situation, command: Command, host: str) -> None:
        jobs: dict[Command, tuple[str, Callable[[], object]]] = {
            ("backup", "now"): ("take a backup", lambda: backups.now(self._agents, s, None, self._emit)),
            ("backup", "verify"): (
                "try the newest backup",
                lambda: backups.verify(self._agents, s, "latest", self._emit),
            ),
            ("watchdog", "resume"): ("resume the watchdog", lambda: pause(self._agents, (host,), 0)),
        }
        (description, job), host = jobs[command[:2]], host or s.delegate() or ""
        step = PlannedStep("-".join(command[:2]), host, host, description)
        if self._confirm and not self._confirm(Plan(s.spec.name, True, (step,))):
            raise NotApprovedError(bool(self._done))
        job()
        self._steps.append(step)
        self._done.append(f"{host}: {description}")

    def _stopped(self, s: Situation, found: list[Finding]) -> EtcdwardError:
        first = next((each for each in found if each.remedy != WAITS), found[0])
        others = (
            f"also: {each.host}: {each.message}" if each.host else f"also: {each.message}"
            for each in found
            if each != first
        )
        if (first.code, first.command) in self._tried:
            message = f"{first.message}, and what `repair` may do has not put that right"
            error: EtcdwardError = FailedError(
                message, first.remedy, host=first.host, evidence=(*first.evidence, *others)
            )
        else:
            message = f"{first.message}; the way on needs a person's act or decision"
            error = RefusedError(message, first.remedy, host=first.host, evidence=(*first.evidence, *others))
        error.done, error.cluster_state = tuple(self._done), s.summary()
        return error
