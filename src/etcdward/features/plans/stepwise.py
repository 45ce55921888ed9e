"""An upgrade through several releases. Each is an ordinary `apply`, so a killed run goes on from any of them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from etcdward.core import describe
from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import Agents
from etcdward.core.planner import Planner
from etcdward.core.prediction import Prediction, predict
from etcdward.core.reports import Event, Plan, Result
from etcdward.core.request import Request
from etcdward.errors import EtcdwardError, NotApprovedError, RefusedError
from etcdward.features import planners
from etcdward.features.plans.review import not_reviewed
from etcdward.features.runs import begin
from etcdward.protocol.version import Version
from etcdward.spec import version_rules
from etcdward.spec.model import Member, Spec


class _Part(NamedTuple):
    planner: Planner
    spec: Spec
    request: Request


def route_of(s: Situation) -> tuple[Version, ...]:
    target = s.spec.version
    if not s.versions or s.old_services:
        return (target,)
    if min(s.versions) > target or max(s.versions).line > target.line:
        return version_rules.route(max(s.versions), target)
    # Members that an earlier run has taken to the next line do not go back for a patch.
    return tuple(stop for stop in version_rules.route(min(s.versions), target) if stop.line >= max(s.versions).line)


def _spec_at(spec: Spec, version: Version) -> Spec:
    """Flags that this release lacks wait for a later one, and the spec's checksum is of the last."""

    def fitted(member: Member) -> Member:
        unknown = {each.key.removeprefix("etcd.flags.") for each in version_rules.flag_problems(version, member.flags)}
        return replace(member, flags=tuple(flag for flag in member.flags if flag[0] not in unknown))

    if version == spec.version:
        return spec
    return replace(
        spec, version=version, members=tuple(map(fitted, spec.members)), source=replace(spec.source, checksums=())
    )


def _parts(spec: Spec, request: Request, route: tuple[Version, ...]) -> Iterator[_Part]:
    request = replace(request, route=route)
    if len(route) > 1:
        if spec.source.kind in ("archive", "path"):
            message = f"etcd.source has one release, and the way to {spec.version} needs {', '.join(map(str, route))}"
            raise RefusedError(message, 'Set etcd.source to "upstream", or to a mirror that has them all.')
        yield from (_Part(planners.REHEARSE, _spec_at(spec, version), request) for version in route)
    for version in route:
        yield _Part(planners.APPLY, _spec_at(spec, version), request)
        request = replace(request, remove=frozenset(), replace=frozenset(), keep_cluster=None)


def _predicted(s: Situation) -> tuple[Plan, Prediction]:
    route, observation, whole = route_of(s), s.observation, Prediction(())
    way = " -> ".join(map(str, (min(s.versions, default=route[0]), *route)))
    warnings = [f"The cluster goes through these releases, with a backup before each: {way}."] * (len(route) > 1)
    for part in _parts(s.spec, s.request, route):
        before = Situation(part.spec, part.request, observation)
        found = predict(part.planner, before)
        warnings += part.planner.warnings(before) if part.planner is planners.APPLY else ()
        whole = Prediction((*whole.steps, *found.steps), found.blocked, whole.assumes or found.assumes)
        if found.blocked or found.outcome is None:
            break
        observation = found.outcome
    return describe.plan_of(whole, s, tuple(dict.fromkeys(warnings))), whole


def plan_in_steps(s: Situation) -> Plan:
    return _predicted(s)[0]


def apply_in_steps(
    agents: Agents, request: Request, emit: Callable[[Event], None], confirm: Callable[[Plan], bool] | None
) -> Result:
    spec, run = agents.spec, begin(agents, planners.APPLY, request, emit)
    route = route_of(run.situation)
    if len(route) == 1:
        return run.carry_out(confirm)
    whole, predicted = _predicted(run.situation)
    if predicted.blocked:
        raise predicted.blocked.error()
    emit(Event("warning", whole.warnings[0]))
    if confirm and not confirm(whole):
        raise NotApprovedError

    def approved(part: Plan) -> bool:
        return confirm is None or not not_reviewed(part.steps, whole.steps) or confirm(part)

    results: list[Result] = []
    try:
        for part in _parts(spec, request, route):
            agents.spec = part.spec
            results.append(begin(agents, part.planner, part.request, emit).carry_out(approved))
    except EtcdwardError as error:
        if part.planner is planners.REHEARSE and part.spec is not spec:
            error.evidence += (f"etcd {part.spec.version} is one of the releases on the way to {spec.version}",)
        error.done = (*(f"{step.member}: {step.description}" for each in results for step in each.steps), *error.done)
        raise
    finally:
        agents.spec = spec
    steps, notes = (sum((getattr(each, name) for each in results), ()) for name in ("steps", "notes"))
    return replace(results[-1], changed=bool(steps), steps=steps, notes=notes)
