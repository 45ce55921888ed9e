"""Carrying out steps. Nothing here decides anything."""

import importlib
import threading
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import TypeVar, cast

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import Agents
from etcdward.core.reports import Event
from etcdward.core.step import GroupStep, Step
from etcdward.protocol.operations import Kept

T = TypeVar("T")


def _effects(step: Step) -> ModuleType:
    """Loaded when first needed, so that a run that changes nothing does not pay for them."""
    return importlib.import_module(f"{type(step).__module__.rpartition('.')[0]}.run")


class Runner:
    def __init__(self, agents: Agents, on_event: Callable[[Event], None]) -> None:
        self.agents, self._on_event = agents, on_event
        self.said: list[Event] = []
        # What a member logged when it failed, read before going back buried it under a good start.
        self.evidence: dict[str, tuple[str, ...]] = {}
        # Members that load their data together each wait 7 s for every other's answer to the initial corruption check.
        self.loading = threading.Lock()
        self.not_compared: dict[str, str] = {}
        self._shared: dict[object, object] = {}

    def shared(self, make: Callable[[Agents], T]) -> T:
        """The run's one instance of the object in which a feature keeps what it has read, such as keys or passwords."""
        return cast(T, self._shared.get(make) or self._shared.setdefault(make, make(self.agents)))

    def emit(self, event: Event) -> None:
        if event.kind in ("note", "warning"):
            if event in self.said:
                return
            self.said.append(event)
        self._on_event(event)

    def prepare(self, steps: Iterable[Step], s: Situation) -> None:
        """Get all that the steps need from the operator's side, so that a bad download changes no host."""
        for step in steps:
            if prepare := getattr(_effects(step), "prepare", None):
                prepare(step, s, self)

    def run(self, steps: Sequence[Step], s: Situation, taken: list[Step]) -> None:
        """Each step that succeeds is added to `taken`, whatever becomes of the others."""
        self.prepare(steps, s)

        def on_host(key: str) -> None:
            for step in (step for step in steps if step.host == key):
                if step.changes:
                    self.emit(Event("step", step.describe(), step.subject))
                    for touched in step.hosts if isinstance(step, GroupStep) else [key]:
                        self.agents.announce(touched, f"{step.subject}: {step.describe()}")
                _effects(step).take(step, s, self)
                taken.append(step)
                if step.changes:
                    self.emit(Event("step-done", step.describe(), step.subject))

        self.agents.world.each(on_host, list(dict.fromkeys(step.host for step in steps)))

    def note_kept(self, key: str, kept: Kept) -> None:
        if kept.data:
            self.emit(Event("note", f"the old data is kept in {kept.data}", key))
        if kept.service_files:
            self.emit(Event("note", f"the other tool's service files are kept in {kept.service_files}", key))

    def log_evidence(self, key: str, s: Situation) -> tuple[str, ...]:
        """The lines of the member's log that say why it failed. They are read once."""
        config = last.config if (last := s.last_launch(key)) else s.current(key)
        if config and not self.evidence.get(key):
            self.evidence[key] = tuple(self.agents.on(key).explain_log(config.member.supervisor))
        return self.evidence.get(key, ())
