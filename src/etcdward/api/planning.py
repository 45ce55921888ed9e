"""The methods of `Cluster` that plan and apply a spec, and that tell who applied which."""

import os
from collections.abc import Callable, Iterable

import msgspec

from etcdward.api.base import ClusterBase, Confirm
from etcdward.core.cluster import identity
from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import Agents
from etcdward.core.hosts.world import World
from etcdward.core.reports import Event, Plan, Result
from etcdward.core.request import DEFAULT_TIMEOUT, Request
from etcdward.features import planners
from etcdward.features.history import keeping
from etcdward.features.history.reports import Happening, happenings, spec_text
from etcdward.features.plans.options import Options
from etcdward.features.runs import begin


class PlanningMethods(ClusterBase):
    def plan(
        self,
        *,
        remove: Iterable[str] = (),
        replace: Iterable[str] = (),
        allow_downtime: bool = False,
        allow_downgrade: bool = False,
        keep_cluster: str | None = None,
        retry: bool = False,
        without: Iterable[str] = (),
        stepwise: bool = False,
        out: str | os.PathLike[str] | None = None,
    ) -> Plan:
        """Return the steps that `apply(create=True)` would take with these options. No host is locked or changed.

        With `out`, the plan is also saved in that file for `apply_plan`, unless it ends in a refusal.
        """
        options = Options(
            tuple(remove),
            tuple(replace),
            allow_downtime,
            allow_downgrade,
            keep_cluster,
            retry,
            tuple(without),
            stepwise,
            True,
        )
        request = self._change(options)
        with Agents(self.spec, self._world) as agents:
            run = begin(agents, planners.APPLY, request, self._on_event, only_plans=True)
            plan = run.plan()
            if stepwise:
                from etcdward.features.plans.stepwise import plan_in_steps

                plan = msgspec.structs.replace(plan_in_steps(run.situation), not_compared=plan.not_compared)
            if not (out or (plan.changes and run.situation.cluster)):
                return plan
            history = keeping.read(agents)
            plan = keeping.with_what_is_undone(agents, plan, history)
            if out and not plan.blocked:
                from etcdward.features.plans import saved

                saved.save(out, plan, run.situation, history, options, self._world.token())
            return plan

    def apply(
        self,
        *,
        create: bool = False,
        remove: Iterable[str] = (),
        replace: Iterable[str] = (),
        allow_downtime: bool = False,
        allow_downgrade: bool = False,
        keep_cluster: str | None = None,
        retry: bool = False,
        without: Iterable[str] = (),
        stepwise: bool = False,
    ) -> Result:
        """Make the cluster match the spec, and return once it does and has accepted a write.

        `create` allows a new cluster. `remove` names members that you deleted from the spec, and `replace` names
        members to rebuild from the others. The other options are those of `etcdward apply`.
        """
        options = Options(
            tuple(remove),
            tuple(replace),
            allow_downtime,
            allow_downgrade,
            keep_cluster,
            retry,
            tuple(without),
            stepwise,
            create,
        )
        request, command = self._change(options), " ".join(["apply", *options.words()])
        if not stepwise:
            return self._run(command, planners.APPLY, request)
        return self._recorded(command, lambda agents, confirm: self._apply(agents, request, True, confirm))

    def _apply(self, agents: Agents, request: Request, stepwise: bool, confirm: Confirm) -> Result:
        from etcdward.features.plans.stepwise import apply_in_steps

        if stepwise:
            return apply_in_steps(agents, request, self._on_event, confirm)
        return self._carry_out(agents, planners.APPLY, request, confirm)

    @staticmethod
    def apply_plan(
        path: str | os.PathLike[str],
        *,
        spec_path: str | os.PathLike[str] | None = None,
        on_event: Callable[[Event], None] | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        world: World | None = None,
    ) -> Result:
        """Carry out the plan that `plan(out=path)` saved, with the spec that it was made from.

        Raises `RefusedError` if the cluster has been changed since, or needs a disruptive step that the plan lacks.
        `spec_path` is where the spec's file is now, if it has moved: relative paths start at its folder.
        """
        from etcdward.features.plans import saved

        plan = saved.read(path)
        spec = saved.spec_of(plan, spec_path)
        cluster = PlanningMethods(spec, on_event=on_event, confirm=saved.reviewer(plan), timeout=timeout, world=world)
        # A cluster that it creates gets the plan's ID as its token, by which a second run knows it.
        request = msgspec.structs.replace(cluster._change(plan.options), token=plan.id)

        def work(agents: Agents, confirm: Confirm) -> Result:
            s = Situation(spec, request, agents.observe(dial=False, keep_cluster=request.keep_cluster))
            if not s.facts and (unreachable := identity.unreachable_host(s)):
                raise unreachable.error()
            saved.require_unchanged(plan, s, keeping.read(agents))
            return cluster._apply(agents, request, plan.options.stepwise, confirm)

        return cluster._recorded(" ".join(["apply", *plan.options.words()]), work, plan.id)

    def history(self, *, limit: int = 50) -> tuple[Happening, ...]:
        """Return the newest `limit` commands that changed the cluster and events of its watchdogs, oldest first."""
        with self._looking() as (agents, _):
            return tuple(happenings(keeping.read(agents))[::-1][:limit][::-1])

    def earlier_spec(self, spec_id: str) -> str:
        """Return the text of a spec that `history` names, without its comments and whatever may hold a secret."""
        with self._looking() as (agents, _):
            return spec_text(keeping.read(agents), spec_id)
