"""Trying advice before it is given: each command is planned, by the real planner and gate, against these very hosts."""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import TypeVar

from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.command import Command, each, typed
from etcdward.core.outcomes import Blocked
from etcdward.core.planner import Planner
from etcdward.core.prediction import Prediction, predict
from etcdward.core.remedies import WAITS
from etcdward.core.reports import Finding
from etcdward.core.request import Rebuild, Request
from etcdward.features import planners
from etcdward.features.health.reports import SERVING_CODES, Diagnosis

Advice = TypeVar("Advice", Finding, Diagnosis)

_TARGETED = {"start": planners.START, "restart": planners.RESTART, "stop": planners.STOP}
# A refusal names at most one more member, and a cluster has at most nine.
_MOST_REFUSALS = 9


def vetted(s: Situation, ranked: Sequence[Advice]) -> list[Advice]:
    """Invariant: no finding has a command that would be refused, and the first says what can be done now."""
    predict_command = cache(lambda command: _predict(s, command))
    rebuilt: set[str] = {name for found in ranked for name in _named(found.command or (), "--replace")}
    premature = any(_comes_before_apply(found) for found in ranked if found.host not in s.absent)
    results: list[tuple[Advice, Prediction | None]] = []
    for found in ranked:
        if found.command and found.command[0] == "apply":
            whole = ("apply", *each("--replace", rebuilt))
            others = ", ".join(sorted(rebuilt - _named(found.command, "--replace")))
            also = f" That also rebuilds {others} from the other members." if others else ""
            remedy = found.remedy.replace(typed(found.command), typed(whole), 1)
            found = replace(found, remedy=remedy + also, command=whole)
            found = replace(found, remedy=WAITS, command=None) if premature else found
        predicted = None
        for _ in range(_MOST_REFUSALS):
            predicted = predict_command(found.command) if found.command else None
            if not (predicted and predicted.blocked and predicted.blocked.command):
                break
            found = replace(found, remedy=predicted.blocked.remedy, command=predicted.blocked.command)
        results.append((found, predicted if predicted and predicted.blocked else None))
    return _in_order_of_work(results)


def _comes_before_apply(found: Advice) -> bool:
    """`apply` ends only once every member serves, and it restarts a frozen member only beside a quorum."""
    if found.code == "no-quorum":
        return (found.command or ())[:1] == ("restart",)
    return found.code in SERVING_CODES and not found.command and found.remedy != WAITS


def _in_order_of_work(results: list[tuple[Advice, Prediction | None]]) -> list[Advice]:
    """What cannot be dealt with yet goes below what can."""
    ready: list[int] = [at for at, (found, stopped) in enumerate(results) if not stopped and found.remedy != WAITS]
    last = max((at for at in ready if results[at][0].code in SERVING_CODES), default=-1)
    held = [at for at, (_, stopped) in enumerate(results) if stopped]
    findings = [replace(found, remedy=WAITS, command=None) if stopped else found for found, stopped in results]
    if last < 0 and held:
        useful = [at for at in held if (stopped := results[at][1]) and _does_its_part(stopped)]
        last = (useful or held)[0]
        findings[last], ready = _as_far_as_it_goes(*results[last]), [*ready, last]
    order = sorted(range(len(findings)), key=lambda at: (at, 0) if at in ready else (max(at, last), 1))
    return [findings[at] for at in order]


def _does_its_part(stopped: Prediction) -> bool:
    return bool(
        stopped.changes and stopped.blocked and stopped.blocked.after_repairs and stopped.blocked.kind == "failed"
    )


def _as_far_as_it_goes(found: Advice, stopped: Prediction | None) -> Advice:
    assert stopped and stopped.blocked
    blocked = stopped.blocked
    obstacle = f"{blocked.host}: {blocked.reason}" if blocked.host else blocked.reason
    if _does_its_part(stopped):
        return replace(found, remedy=f"{found.remedy} It will do that, and then end in an error ({obstacle}).")
    return replace(found, remedy=f"This cannot be put right yet ({obstacle}). {blocked.remedy}", command=None)


def _named(command: Command, flag: str) -> frozenset[str]:
    return frozenset(value for before, value in pairwise(command) if before == flag)


def _predict(s: Situation, command: Command) -> Prediction:
    name, external = command[0], s.request.external
    if external and external.problems and name in ("apply", "cert", "restore", "recover"):
        remedy = "Correct the files that the spec's [tls] table names, or ask someone who has them to go on from here."
        return Prediction((), Blocked(external.problems[0], remedy))
    if (meant := run_of(s, command)) is None:
        unable = name == "backup" and not s.serving_voters
        return Prediction((), Blocked("no member is serving", "Bring the members back first.") if unable else None)
    planner, request = meant
    return predict(planner, Situation(s.spec, replace(request, external=external), s.observation), hopeful=False)


def run_of(s: Situation, command: Command) -> tuple[Planner, Request] | None:
    """None for a command that does not run the loop."""
    name, rest = command[0], command[1:]
    if name in _TARGETED:
        planner, request = _TARGETED[name], Request(targets=rest, stopping=name == "stop")
    elif command[:2] == ("cert", "renew"):
        everyone = tuple(member.name for member in s.spec.members)
        planner, request = planners.RENEW, Request(targets=rest[1:] or everyone, renew=True)
    elif name == "cert":
        planner, request = planners.ROTATE, Request(rotate="begin")
    elif name == "apply":
        planner = planners.REPAIR if s.request.repair else planners.APPLY
        request = Request(replace=_named(command, "--replace"), without=s.request.without)
    elif name == "defrag":
        planner, request = planners.DEFRAG, Request(defragment=True, compact="--compact" in rest)
    elif name in ("restore", "recover") and s.cluster and (begun := s.cluster.procedure):
        resumed = Rebuild(begun.kind, _named(command, "--fenced"), False, begun.asked, begun.source, begun.sha256)
        planner, request = planners.REBUILD, Request(create=True, rebuild=resumed)
    else:
        return None
    return planner, replace(request, repair=s.request.repair)
