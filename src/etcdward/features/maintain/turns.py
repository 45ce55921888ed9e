"""Taking the hosts in turn, the leader's last. Stopping and starting go through the loop and its gate."""

from collections.abc import Callable
from hashlib import sha256

import msgspec

from etcdward.core.cluster.condition import why_not_serving
from etcdward.core.cluster.identity import existing_cluster, one_cluster, taken_over
from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import CONNECT_SECONDS, Agents
from etcdward.core.hosts.world import BULK_SECONDS
from etcdward.core.outcomes import LOADING_FACTOR
from etcdward.core.prediction import predict
from etcdward.core.reports import Event, Plan, PlannedStep, Result
from etcdward.core.request import Request
from etcdward.core.service.host import private_file
from etcdward.errors import EtcdwardError, FailedError, HostLostError, NotApprovedError, RefusedError, UsageError
from etcdward.features import planners
from etcdward.features.members.safety import reserved_by_another
from etcdward.features.runs import begin
from etcdward.protocol.maintenance import Progress, Stage
from etcdward.spec.layout import layout_of
from etcdward.spec.model import LOCAL, Spec

# After this, a run that was never finished is forgotten, so that next month's does not skip its hosts.
_RESUME_SECONDS = 3 * 86400
_REDIAL_SECONDS = 2


def check_rebootable(spec: Spec, names: tuple[str, ...]) -> None:
    for member in (member for member in spec.members if member.name in names):
        if member.ssh == LOCAL or member.folder or [each.ssh for each in spec.members].count(member.ssh) > 1:
            message = (
                f"{member.name} has no host of its own that etcdward reaches as root over SSH, so it cannot be rebooted"
            )
            raise UsageError(message, f"Reboot it yourself, after `etcdward can-stop {member.name}`.")


class Turns:
    def __init__(
        self, agents: Agents, request: Request, command: str | None, reboot: bool, emit: Callable[[Event], None]
    ) -> None:
        self._agents, self._request, self._command, self._reboot, self._emit = agents, request, command, reboot, emit
        self._job = sha256(repr((sorted(request.targets), command, reboot)).encode()).hexdigest()[:16]
        self._stages: dict[str, Stage] = {}
        self._steps: list[PlannedStep] = []

    def run(self, confirm: Callable[[Plan], bool] | None) -> Result:
        s = self._look()
        if refusal := one_cluster(s) or existing_cluster(s) or taken_over(s):
            raise refusal.error()
        found = self._agents.ask_each(list(s.facts), BULK_SECONDS, lambda agent: agent.read_progress())
        self._stages = {
            key: each.stage
            for key, each in found.items()
            if each.job == self._job and s.hosts_time - each.time < _RESUME_SECONDS
        }
        earlier = [name for name in self._request.targets if self._stages.get(name) == "done"]
        notes = (f"An earlier run has dealt with {', '.join(earlier)}.",) * bool(earlier)
        left, expected = self._left(s), {*self._request.targets, *(peer.name for peer in s.peers if s.serving(peer))}
        for name in left[:1]:
            self._require_spare(s, name)
        if (
            left
            and confirm
            and not confirm(Plan(s.spec.name, True, tuple(self._planned(s, name) for name in left), warnings=notes))
        ):
            raise NotApprovedError
        try:
            while left := self._left(s):
                self._require_spare(s, left[0])
                self._take_turn(left[0])
                s = self._look()
            self._require_serving(s, expected)
        except EtcdwardError as error:
            error.done = tuple(f"{step.member}: {step.description}" for step in self._steps)
            raise
        self._agents.on(s.delegate() or s.spec.members[0].name).prove_write()
        for name in self._request.targets:
            self._agents.on(name).remove_files([layout_of(s.hosts[name].member).maintenance])
        return Result(s.spec.name, bool(self._steps), tuple(self._steps), s.summary(), notes)

    def _look(self) -> Situation:
        return Situation(self._agents.spec, self._request, self._agents.observe(dial=False))

    def _left(self, s: Situation) -> list[str]:
        left = (name for name in self._request.targets if self._stages.get(name) != "done")
        return sorted(
            left,
            key=lambda name: (name not in self._stages, s.peer(name) in s.serving_voters, s.peer(name) == s.leader),
        )

    def _of(self, name: str, stopping: bool) -> Request:
        return msgspec.structs.replace(self._request, targets=(name,), stopping=stopping)

    def _require_spare(self, s: Situation, name: str) -> None:
        idle = tuple(f"{v.name}: {why_not_serving(s, v)}" for v in s.voters if v.name != name and not s.serving(v))
        if idle and s.peer(name) in s.serving_voters and not self._request.allow_downtime:
            remedy = "Bring that one back first; see `etcdward status`. Then run the command again."
            raise RefusedError("another voter is down, so it was not stopped", remedy, host=name, evidence=idle)
        stopping = Situation(s.spec, self._of(name, True), s.observation)
        if refusal := reserved_by_another(s) or predict(planners.STOP, stopping).blocked:
            raise refusal.error()

    def _require_serving(self, s: Situation, names: set[str]) -> None:
        """One may have died after its turn, while the last host had its own."""
        for peer in (peer for peer in s.peers if peer.name in names):
            if not s.serving(peer) or s.keeps_exiting(s.host_of(peer) or ""):
                why = "it keeps exiting" if s.serving(peer) else why_not_serving(s, peer)
                message = f"every host has had its turn, but this member has not stayed up: {why}"
                raise FailedError(message, "Run `etcdward repair`, and then this command again.", host=peer.name)

    def _planned(self, s: Situation, name: str) -> PlannedStep:
        work = [*["run the command"] * bool(self._command), *["reboot the host"] * self._reboot]
        description = ", ".join(["stop etcd", *work, "and start etcd until it has caught up"])
        return PlannedStep("maintain-host", name, name, description, True, tolerates=(len(s.voters) - 1) // 2 - 1)

    def _note(self, name: str, stage: Stage) -> None:
        member, note = self._agents.members[name], Progress(self._job, stage, self._agents.world.now())
        self._agents.on(name).write_files(
            [private_file(member, layout_of(member).maintenance, msgspec.json.encode(note).decode())]
        )
        self._stages[name] = stage

    def _take_turn(self, name: str) -> None:
        stage = self._stages.get(name, "begun")
        if stage == "begun" or (stage == "ran" and self._reboot):
            self._note(name, stage)
            self._loop(name, stopping=True)
        if stage == "begun" and self._command:
            try:
                self._step(name, "run-command", "run the command", lambda: self._run_command(name))
            except HostLostError:
                raise
            except FailedError:
                self._loop(name, stopping=False)
                raise
            self._note(name, "ran")
        if stage != "rebooting" and self._reboot:
            self._step(name, "reboot-host", "reboot the host", lambda: self._await_boot(name))
        self._loop(name, stopping=False)
        self._note(name, "done")

    def _loop(self, name: str, stopping: bool) -> None:
        run = begin(self._agents, planners.STOP if stopping else planners.START, self._of(name, stopping), self._emit)
        self._steps += run.carry_out(None).steps

    def _step(self, name: str, action: str, description: str, work: Callable[[], None]) -> None:
        self._emit(Event("step", description, name))
        self._agents.announce(name, f"{name}: {description}")
        work()
        self._steps.append(PlannedStep(action, name, name, description, True))
        self._emit(Event("step-done", description, name))

    def _run_command(self, name: str) -> None:
        self._agents.on(name, BULK_SECONDS + 60).run_command(self._command or "", BULK_SECONDS)

    def _await_boot(self, name: str) -> None:
        agents, world, member = self._agents, self._agents.world, self._agents.members[name]
        agents.on(name).reboot(Progress(self._job, "rebooting", world.now()))
        seconds = self._request.timeout * LOADING_FACTOR
        deadline = world.monotonic() + seconds
        while world.monotonic() < deadline:
            self._emit(Event("wait", "waiting for the host to boot", name))
            agents.forget(name)
            world.sleep(_REDIAL_SECONDS)
            agents.connect(name, member)
            found = agents.ask_each([name], CONNECT_SECONDS, lambda agent: agent.read_progress())
            if name in found and found[name].stage == "rebooting":
                return
        remedy = "Look at its console. Once it is up, run `etcdward maintain` again as before; it goes on from here."
        raise FailedError(f"the host has not come back from its reboot within {seconds:g} s", remedy, host=name)
