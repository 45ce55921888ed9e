"""A plan or an apply, answered in the terms that Salt and Ansible share."""

from collections.abc import Sequence

from msgspec import Struct

from etcdward import Cluster, EtcdwardError, Event, Plan, RefusedError
from etcdward.core.reports import PlannedStep


class Report(Struct, frozen=True):
    """`steps` were taken or, in a dry run, would be. After a failure they are those that were begun."""

    message: str
    failed: bool = False
    steps: tuple[str, ...] = ()
    diff: str = ""
    warnings: tuple[str, ...] = ()


def converge(
    path: str,
    text: str | None,
    *,
    dry_run: bool,
    create: bool,
    remove: Sequence[str],
    allow_downtime: bool,
    allow_downgrade: bool,
    timeout: float,
) -> Report:
    """There is no `replace`: left in a file that runs every half hour, it would rebuild the member each time."""
    events: list[Event] = []
    shown: list[PlannedStep] = []

    def approve(plan: Plan) -> bool:
        shown.extend(plan.steps)
        return True

    try:
        cluster = Cluster.load(path, text=text, on_event=events.append, confirm=approve, timeout=timeout)
        if dry_run:
            plan = cluster.plan(remove=remove, allow_downtime=allow_downtime, allow_downgrade=allow_downgrade)
            return _predict(plan, create)
        done = cluster.apply(
            create=create, remove=remove, allow_downtime=allow_downtime, allow_downgrade=allow_downgrade
        )
    except EtcdwardError as error:
        begun = tuple(f"{event.host}: {event.text}" for event in events if event.kind == "step")
        return Report(str(error), failed=True, steps=begun)
    headline = f"Cluster {done.cluster} matches the spec, and committed a write: {done.summary}."
    message = "\n".join([headline, *done.notes])
    return Report(message, steps=_lines(done.steps), diff=_diff(shown), warnings=done.warnings)


def _predict(plan: Plan, create: bool) -> Report:
    """Fails where the real run would be refused."""
    if stop := plan.blocked:
        raise RefusedError(stop.message, stop.remedy, host=stop.host, evidence=stop.evidence)
    if plan.needs_create and not create:
        raise RefusedError(f"cluster {plan.cluster} does not exist", "If it is meant to be new, set `create` once.")
    message = f"Cluster {plan.cluster} {'would change' if plan.changes else 'has nothing to change'}."
    waits = tuple(f"the real run would first wait for {condition}" for condition in plan.assumes)
    steps = plan.steps if plan.changes else ()
    return Report(message, steps=_lines(steps), diff=_diff(steps), warnings=plan.warnings + waits)


def _lines(steps: Sequence[PlannedStep]) -> tuple[str, ...]:
    return tuple(f"{step.member}: {step.description}" for step in steps)


def _diff(steps: Sequence[PlannedStep]) -> str:
    return "".join(f"{step.member}: {step.description}\n{step.diff.rstrip()}\n".rstrip() + "\n" for step in steps)
