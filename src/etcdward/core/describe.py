"""Steps and predictions as the operator reads them."""

from etcdward.core.cluster.situation import Situation
from etcdward.core.outcomes import Blocked
from etcdward.core.prediction import Prediction
from etcdward.core.reports import Finding, Plan, PlannedStep
from etcdward.core.step import Step
from etcdward.core.steps import RestartMember, StartMember
from etcdward.protocol.facts import FileFact
from etcdward.protocol.site import DER, Entry


def planned(step: Step, tolerates: int | None = None, diff: str = "", lockouts: tuple[str, ...] = ()) -> PlannedStep:
    irreversible = isinstance(step, RestartMember) and step.irreversible
    disruptive = step.disruptive or bool(lockouts)
    return PlannedStep(
        step.action(), step.subject, step.host, step.describe(), disruptive, irreversible, tolerates, diff, lockouts
    )


def finding(blocked: Blocked, code: str | None = None) -> Finding:
    return Finding(blocked.reason, blocked.remedy, blocked.host, blocked.evidence, code, blocked.command)


def plan_of(prediction: Prediction, s: Situation, warnings: tuple[str, ...]) -> Plan:
    steps = tuple(
        planned(each.step, each.tolerates, "".join(_diff(*change) for change in each.files), each.lockouts)
        for each in prediction.steps
        if each.step.changes or (prediction.changes and each.step.listed)
    )
    starts = (each.step for each in prediction.steps if isinstance(each.step, StartMember))
    founds = any(step.bootstrap and step.bootstrap.token for step in starts)
    blocked = finding(prediction.blocked) if prediction.blocked else None
    return Plan(
        s.spec.name, prediction.changes, steps, founds, prediction.assumes, warnings + prediction.lockouts, blocked
    )


def _attributes(file: FileFact | Entry) -> str:
    if file.kind == "link":
        return f"link to {file.text}"
    return f"{file.kind} {file.mode:04o}" + (f" {file.owner}:{file.group}" if file.owner else "")


def _diff(old: FileFact | None, new: Entry) -> str:
    import difflib

    if old is None:
        heading = f"+++ {new.path} (new {_attributes(new)})\n"
        # A bundle of CAs says nothing to a reader, and its name already shows its hash.
        shown = new.text if new.kind == "file" and new.text and not new.path.endswith((".crt", DER)) else ""
        return heading + "".join(f"+{line}\n" for line in shown.splitlines())
    was = _attributes(old if new.owner else FileFact(old.kind, old.mode, text=old.text))
    heading = f"+++ {new.path}" + (f" ({was} -> {_attributes(new)})" if was != _attributes(new) else "") + "\n"
    if new.kind != "file" or new.text is None or new.path.endswith((".crt", DER)):
        return heading
    lines = list(difflib.unified_diff((old.text or "").splitlines(), new.text.splitlines(), n=1, lineterm=""))
    return heading + "".join(f"{line}\n" for line in lines[2:])
