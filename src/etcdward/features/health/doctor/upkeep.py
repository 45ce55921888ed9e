"""What `status` and `plan` already know, with a rank and with evidence."""

from collections.abc import Iterator

from etcdward.core.cluster.situation import Situation
from etcdward.core.reports import Finding, Plan
from etcdward.core.times import span, timestamp
from etcdward.features import advice
from etcdward.features.backup import plan as backups
from etcdward.features.health.doctor.wording import mebibytes
from etcdward.features.health.findings import findings
from etcdward.features.health.findings.certificates import certificates_of, no_renewal
from etcdward.features.health.reports import SERVING_CODES, Diagnosis, Examinations, Severity

_CRITICAL = SERVING_CODES - {"damaged-files", "peer-unreachable", "client-unreachable"}
# Upstream's alert.
_ALMOST_FULL = 0.95
# Steps of a plan that only put right what another finding is about.
_EXPLAINED_BY = {
    "watchdog": ("install-watchdog", "remove-watchdog"),
    "backup": ("configure-backups", "install-watchdog"),
    "certificate-expiring": ("issue-certificates", "install-certificates"),
}
_SHOWN_STEPS = 8


def from_status(s: Situation) -> Iterator[Diagnosis]:
    reminder = advice.ca_reminder(s)
    for found in findings(s):
        code = found.code or ""
        evidence, remedy = found.evidence or tuple(_evidence(s, code, found.host)), found.remedy
        yield Diagnosis(code, _severity(s, code, found), found.message, remedy, found.host, evidence, found.command)
    if own_disk := backups.not_off_host(s):
        evidence = ("its file system is not a network one",)
        yield Diagnosis("backup-on-host", "warning", own_disk.message, own_disk.remedy, None, evidence)
    if by_hand := no_renewal(s):
        yield Diagnosis(
            "no-renewal",
            "advice" if s.spec.tls.ca_key else "warning",
            by_hand.message,
            by_hand.remedy,
            None,
            tuple(_evidence(s, "certificate-expiring", s.present[0][0].name)),
        )
    if reminder:
        evidence = tuple(_evidence(s, "certificate-expiring", None))
        yield Diagnosis("ca-rotation", "advice", reminder.message, reminder.remedy, None, evidence)


def _severity(s: Situation, code: str, found: Finding) -> Severity:
    health = s.health(found.host)
    if code in _CRITICAL or (code == "quota" and health and health.size > health.quota * _ALMOST_FULL):
        return "critical"
    return "advice" if code == "not-adopted" else "warning"


def _evidence(s: Situation, code: str, host: str | None) -> Iterator[str]:
    facts = {key: each for key, each in s.facts.items() if host in (None, key)}
    if code in ("no-space", "quota"):
        for key, health in ((key, each.health) for key, each in facts.items() if each.health):
            used = f"{mebibytes(health.size_in_use)} of it in use"
            yield f"{key}: the file is {mebibytes(health.size)}, {used}; the quota is {mebibytes(health.quota)}"
    elif code.startswith("certificate"):
        for row in (row for row in certificates_of(s) if row.member == host):
            yield f"{row.role} ({row.common_name}) is valid until {row.expires}"
    elif code == "backup":
        summary = backups.summary(s)
        yield f"the spec asks for one every {span(s.spec.backup.every_seconds)}" if s.spec.backup.enabled else "off"
        yield f"the newest is {summary.latest}" if summary and summary.latest else "no host knows of any"
    elif code == "watchdog":
        for found in (each.watchdog for each in facts.values()):
            age = found.heartbeat_age if found else None
            yield "it has left no heartbeat" if age is None else f"its last heartbeat was {span(age)} ago"
    elif code == "drift" and any(each.process for each in facts.values()):
        yield from (f"{key} runs {each.process.describe()}" for key, each in facts.items() if each.process)
    else:
        yield f"at {timestamp(s.observation.now)}, {s.summary()}"


def needs_plan(s: Situation, exists: bool | None) -> bool:
    """Only a plan sees files that were altered. Beside greater trouble, it would only tell of that again."""
    if not exists:
        return exists is False
    codes = {found.code for found in findings(s)}
    return codes.isdisjoint({*SERVING_CODES, "drift", "not-adopted", "obstacle"})


def drift(s: Situation, plan: Plan | None) -> Iterator[Diagnosis]:
    if plan is None:
        return
    explained = {action for found in findings(s) for action in _EXPLAINED_BY.get(found.code or "", ())}
    steps = [f"{step.member}: {step.description}" for step in plan.steps if step.action not in explained]
    if steps and plan.changes:
        more = [f"and {len(steps) - _SHOWN_STEPS} more"] if len(steps) > _SHOWN_STEPS else []
        message, remedy = "the hosts differ from the spec", "See `etcdward plan`, then run `etcdward apply`."
        yield Diagnosis("drift", "warning", message, remedy, None, (*steps[:_SHOWN_STEPS], *more), ("apply",))
    if blocked := plan.blocked:
        evidence = (blocked.message, *blocked.evidence)
        yield Diagnosis(
            "obstacle", "warning", "`apply` would be refused", blocked.remedy, blocked.host, evidence, blocked.command
        )


def before_creation(s: Situation, plan: Plan | None) -> Iterator[Diagnosis]:
    for key, host in s.hosts.items():
        if trouble := host.trouble:
            yield Diagnosis("unreachable", "critical", trouble.message, trouble.remedy, key, trouble.evidence)
    if plan and (blocked := plan.blocked):
        message, evidence = "`apply --create` would be refused", (blocked.message, *blocked.evidence)
        yield Diagnosis("cannot-create", "critical", message, blocked.remedy, blocked.host, evidence)


def monit(s: Situation, seen: Examinations) -> Iterator[Diagnosis]:
    """Under an init script, only monit restarts a member, or a watchdog, that has died."""
    for key, examination in seen.items():
        facts, config = s.facts[key], s.current(key)
        platform = facts.machine.platform
        under_init = config is None or config.member.supervisor == platform.init
        # `programs` holds only those that one of the host's supervisors uses.
        if under_init and "monit" in platform.programs and examination.monit_running is False:
            remedy = "On the host, run `service monit start` and `update-rc.d monit enable` (or `chkconfig monit on`)."
            evidence = ("the member runs from an init script, and the host has no process named monit",)
            message = "monit is installed but not running, so it restarts nothing that dies"
            yield Diagnosis("monit-stopped", "warning", message, remedy, key, evidence)
