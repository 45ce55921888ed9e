"""The versions that run, and what stands between them and the next line."""

from collections.abc import Iterator

from etcdward.core.cluster.situation import Situation
from etcdward.features.health.reports import Diagnosis, Examinations, Severity
from etcdward.protocol.version import Version
from etcdward.spec import version_rules
from etcdward.spec.version_table import ADVISORIES, LINES


def findings(s: Situation, seen: Examinations) -> Iterator[Diagnosis]:
    # The demo runs whichever etcd its machine has, and no other is to be had there.
    if not _has_other_versions(s) and all(member.folder for member in s.spec.members):
        return
    running: dict[Version, list[str]] = {}
    for key in s.facts:
        if (health := s.health(key)) and s.peer_on(key):
            running.setdefault(health.version, []).append(key)
    for version, keys in sorted(running.items()):
        yield from _unfit(s, version, f"etcd {version} runs on {', '.join(keys)}")
    if running:
        yield from _blockers(s, seen, min(running))
    else:
        yield from _unfit(s, s.spec.version, f"the spec asks for etcd {s.spec.version}")


def _unfit(s: Situation, version: Version, evidence: str) -> Iterator[Diagnosis]:
    if bad := version_rules.known_bad(version):
        remedy = f"{bad.remedy} Then run `etcdward apply`."
        yield Diagnosis("bad-version", "critical", bad.reason, remedy, None, (evidence,))
        return
    rules = LINES[version.line]
    if version < rules.floor:
        message = f"etcd {version} is older than {rules.floor}: {rules.below_floor}"
        yield Diagnosis("old-version", "warning", message, _move_to(s, rules.newest), None, (evidence,))
    elif rules.end_of_life and (target := _next_line(version)):
        message = f"etcd {version.major}.{version.minor} is at its end of life, and gets no more fixes"
        yield Diagnosis("old-version", "warning", message, _move_to(s, target), None, (evidence,))
    elif unfixed := [f"{name}: {harm}" for name, (fixed, harm) in ADVISORIES.items() if version not in fixed]:
        message = f"etcd {version} lacks security fixes that {rules.newest} has"
        yield Diagnosis("security-fixes", "advice", message, _move_to(s, rules.newest), None, (evidence, *unfixed))


def _has_other_versions(s: Situation) -> bool:
    return s.spec.source.kind in ("upstream", "mirror")


def _move_to(s: Situation, version: Version) -> str:
    source = "" if _has_other_versions(s) else ' and source = "upstream" (or a mirror that has it)'
    return f'Set version = "{version}"{source} under [etcd], and run `etcdward apply`.'


def _next_line(version: Version) -> Version | None:
    rules = LINES.get((version.major, version.minor + 1))
    return rules.newest if rules else None


def _blockers(s: Situation, seen: Examinations, oldest: Version) -> Iterator[Diagnosis]:
    target = _next_line(oldest)
    if target is None or oldest.line not in LINES:
        return
    rules, processes = LINES[oldest.line], [facts.process for facts in s.facts.values() if facts.process]
    auth = any(examination.auth_enabled for examination in seen.values())
    v2 = any(process.flag("enable-v2") == "true" for process in processes)
    # The rules answer with their first objection, so each is asked for with the others put right.
    ready = max(oldest, rules.leave_from)
    objections = (
        version_rules.change_objection(oldest, target, auth_enabled=False, v2_in_use=False),
        version_rules.change_objection(ready, target, auth_enabled=auth, v2_in_use=False),
        version_rules.change_objection(ready, target, auth_enabled=False, v2_in_use=v2),
    )
    blockers = {objection.reason: objection.remedy for objection in objections if objection}
    for member in s.spec.members:
        for problem in version_rules.flag_problems(target, member.flags):
            if not (v2 and problem.key.endswith(".enable-v2")):
                blockers[f"{problem.key}: {problem.message}"] = f"{problem.key}: {problem.suggestion}"
    # It is trouble only once there is a reason to move.
    severity: Severity = "warning" if rules.end_of_life or s.spec.version.line > oldest.line else "advice"
    if blockers and (severity == "warning" or _has_other_versions(s)):
        message = f"the cluster is not ready for the move to etcd {target.major}.{target.minor}"
        yield Diagnosis("upgrade-blocked", severity, message, " ".join(blockers.values()), None, tuple(blockers))
