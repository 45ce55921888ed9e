"""Reading the history from the hosts that answer, and writing each changing command into it."""

from collections.abc import Callable
from hashlib import sha256

from msgspec.structs import replace

from etcdward.core.hosts.agents import CALL_SECONDS, Agents
from etcdward.core.reports import Event, Plan, Result
from etcdward.errors import EtcdwardError
from etcdward.features.history.comparing import undone
from etcdward.protocol.history import History, HistoryEntry, merged

Confirm = Callable[[Plan], bool]
_LONGEST_SUMMARY = 500


def read(agents: Agents) -> History:
    return merged(agents.ask_each(list(agents.members), CALL_SECONDS, lambda agent: agent.read_commands()).values())


def _write(agents: Agents, history: History) -> None:
    """A host that cannot take it must not stop a repair, and gets it with a later command."""
    agents.ask_each(list(agents.members), CALL_SECONDS, lambda agent: agent.note_commands(history))


def _entry(agents: Agents, command: str) -> HistoryEntry:
    return HistoryEntry(agents.world.token()[:8], agents.world.now(), agents.world.author(), command, "unfinished")


def note(agents: Agents, command: str, summary: str) -> None:
    """For a command that has no plan."""
    _write(agents, History((replace(_entry(agents, command), outcome="succeeded", summary=summary),)))


def with_what_is_undone(agents: Agents, plan: Plan, history: History) -> Plan:
    return replace(plan, warnings=(*plan.warnings, *undone(history, agents.spec.public_lines, agents.world.author())))


class Recorder:
    """A command is written down once its plan is approved, so one that changes nothing costs nothing."""

    def __init__(
        self,
        agents: Agents,
        command: str,
        confirm: Confirm | None,
        emit: Callable[[Event], None],
        plan_id: str | None = None,
    ) -> None:
        self._agents, self._confirm, self._emit = agents, confirm, emit
        lines = agents.spec.public_lines if command.startswith("apply") or command in ("restore", "recover") else ()
        self._specs = {sha256("\n".join(lines).encode()).hexdigest()[:12]: lines} if lines else {}
        self._entry = replace(_entry(agents, command), spec=next(iter(self._specs), None), plan=plan_id)
        self._known: History | None = None

    def approve(self, plan: Plan) -> bool:
        known = self._known or read(self._agents)
        if self._specs and self._known is None:
            earlier, plan = plan.warnings, with_what_is_undone(self._agents, plan, known)
            for warning in plan.warnings[len(earlier) :]:
                self._emit(Event("warning", warning))
        if self._confirm and not self._confirm(plan):
            return False
        self._known = known
        self._note(self._entry)
        return True

    def _note(self, entry: HistoryEntry) -> None:
        if self._known:
            _write(self._agents, merged([self._known, History((entry,), self._specs)]))

    def around(self, work: Callable[[Confirm], Result]) -> Result:
        try:
            result = work(self.approve)
        except EtcdwardError as error:
            told = f"{error.host}: {error.message}" if error.host else error.message
            self._note(replace(self._entry, outcome="failed", summary=told[:_LONGEST_SUMMARY]))
            raise
        if self._entry.plan:
            # The run before may have been killed with nothing left to do. A saved plan is used up all the same.
            self._known = self._known or read(self._agents)
        shown = [step for step in result.steps if step.disruptive] or result.steps
        summary = "; ".join(f"{step.member}: {step.description}" for step in shown)
        self._note(replace(self._entry, outcome="succeeded", summary=summary[:_LONGEST_SUMMARY]))
        return result
