"""What the methods of `Cluster` share: reaching the hosts, and checking their arguments."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime

from etcdward.core.cluster import identity
from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import CONNECT_SECONDS, Agents
from etcdward.core.hosts.world import World
from etcdward.core.planner import Planner
from etcdward.core.reports import (
    Event,
    Plan,
    Result,
)
from etcdward.core.request import DEFAULT_TIMEOUT, Moment, Rebuild, Request
from etcdward.core.times import timestamp
from etcdward.errors import UsageError
from etcdward.features import planners
from etcdward.features.backup import moments
from etcdward.features.clients.issuing import share_list
from etcdward.features.history.keeping import Recorder
from etcdward.features.plans.options import Options
from etcdward.features.runs import begin
from etcdward.spec.model import Spec

Confirm = Callable[[Plan], bool]


# As on the command line, or a datetime. One with no zone is in this machine's.
Time = str | datetime


# One member's name, several, or None for all.
Members = str | Iterable[str] | None


class ClusterBase:
    def __init__(
        self,
        spec: Spec,
        *,
        on_event: Callable[[Event], None] | None = None,
        confirm: Confirm | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        world: World | None = None,
    ) -> None:
        self.spec = spec
        self._on_event = on_event or (lambda event: None)
        self._confirm, self._timeout, self._world = confirm, timeout, world or World()

    def _locking(self, command: str) -> Agents:
        since, run_id = timestamp(self._world.now()), self._world.token()[:6]
        name, author = command.partition(" --")[0], self._world.author()
        holder = f"`etcdward {name}` by {author} (pid {os.getpid()}, run {run_id}) since {since}"
        return Agents(self.spec, self._world, holder)

    def _run(self, command: str, planner: Planner, request: Request) -> Result:
        return self._recorded(command, lambda agents, confirm: self._carry_out(agents, planner, request, confirm))

    def _rebuild(self, asked: Rebuild, confirm_name: str) -> Result:
        from etcdward.features.recovery import sources as rebuild

        self._need_name(asked.kind, confirm_name)
        find_source = rebuild.with_snapshot if asked.kind == "restore" else rebuild.with_readings

        def work(agents: Agents, confirm: Confirm) -> Result:
            with find_source(agents, asked, self._on_event) as found:
                return self._carry_out(
                    agents, planners.REBUILD, Request(create=True, timeout=self._timeout, rebuild=found), confirm
                )

        return self._recorded(asked.kind, work)

    def _need_name(self, command: str, confirm_name: str) -> None:
        if confirm_name != self.spec.name:
            raise UsageError(f"{command} must be confirmed with the cluster's name", f"Add --confirm {self.spec.name}")

    @contextmanager
    def _looking(
        self, founded: bool = True, hurry: float = CONNECT_SECONDS, patient: bool = False
    ) -> Iterator[tuple[Agents, Situation]]:
        """`patient` is for work that may need the very host which is far slower than the others."""
        with Agents(self.spec, self._world, hurry=None if patient else hurry) as agents:
            s = self._look(agents)
            if founded and (wrong := identity.one_cluster(s) or identity.existing_cluster(s)):
                raise wrong.error()
            yield agents, s

    def _look(self, agents: Agents) -> Situation:
        s = Situation(self.spec, Request(), agents.observe())
        if not self.spec.tls.external:
            return s
        from etcdward.features.tls.own_certificates import OwnFiles

        return OwnFiles(agents).amend(s)

    def _names(self, member: Members) -> tuple[str, ...]:
        names = tuple(declared.name for declared in self.spec.members)
        asked = names if member is None else (member,) if isinstance(member, str) else tuple(dict.fromkeys(member))
        for name in (name for name in asked if name not in names):
            raise UsageError(f"the spec has no member {name}", f"Name one of: {', '.join(names)}.")
        return asked

    def _aimed(self, member: Members, allow_downtime: bool = False, stopping: bool = False) -> Request:
        targets = self._names(member)
        return Request(targets=targets, stopping=stopping, allow_downtime=allow_downtime, timeout=self._timeout)

    def _change(self, options: Options) -> Request:
        request = Request(
            options.create,
            frozenset(options.remove),
            frozenset(options.replace),
            options.allow_downtime,
            options.allow_downgrade,
            self._timeout,
            retry=options.retry,
            keep_cluster=options.keep_cluster and options.keep_cluster.strip().lower(),
            without=frozenset(self._names(options.without)),
        )
        self._names(request.replace)
        for name in request.remove & set(self._names(None)):
            raise UsageError(f"{name} is still in the spec", f"Delete [members.{name}] from it, then use --remove.")
        for name in request.replace & request.without:
            raise UsageError(f"{name} cannot be both rebuilt and left out", "Give it to --replace or to --without.")
        return request

    def _need_tls(self, *modes: str) -> None:
        if self.spec.tls.mode not in modes:
            remedy = 'With your own certificates, change the files and apply. To turn TLS on, set tls.mode = "auto".'
            raise UsageError(f'this command does not apply when tls.mode is "{self.spec.tls.mode}"', remedy)

    def _moment(self, backup: str | None, at: Time | None, at_revision: int | None) -> Moment | None:
        moment = moments.moment_of(at, at_revision, self._world.now())
        if not (backup or moment):
            raise UsageError("no backup or moment was named", "Give an ID, `latest`, --at TIME or --at-revision N.")
        return moment

    def _recorded(self, command: str, work: Callable[[Agents, Confirm], Result], plan_id: str | None = None) -> Result:
        """Under the locks, and with an entry in the history."""
        with self._locking(command) as agents:
            recorder = Recorder(agents, command, self._confirm, self._on_event, plan_id)
            return recorder.around(lambda confirm: work(agents, confirm))

    def _carry_out(self, agents: Agents, planner: Planner, request: Request, confirm: Confirm) -> Result:
        run = begin(agents, planner, request, self._on_event)
        result = run.carry_out(confirm)
        if result.changed:
            share_list(agents, run.situation)
        return result
