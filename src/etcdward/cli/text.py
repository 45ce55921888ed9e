"""Results as text. click drops the colours when the output is not a terminal."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

from click import style, unstyle

from etcdward.core.reports import (
    BackupStatus,
    CertificateStatus,
    Finding,
    MemberStatus,
    OtherEtcd,
    Plan,
    PlannedStep,
    Result,
    Status,
)
from etcdward.core.times import span, timestamp

# More than the 41 lines that `restore --prefix` may show of its keys.
_LONGEST_DIFF = 45
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_STATE_COLOURS = {"serving": "green", "not-a-member": "yellow"}
_MEMBER_COLUMNS = ("MEMBER", "ADDRESS", "STATE", "ROLE", "VERSION", "LAG", "SIZE", "ALARMS", "CERTS UNTIL")


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(len(unstyle(row[column])) for row in rows) for column in range(len(rows[0]))]
    lines = [
        "  ".join(cell + " " * (width - len(unstyle(cell))) for cell, width in zip(row, widths, strict=True))
        for row in rows
    ]
    return "\n".join([style(lines[0].rstrip(), bold=True), *(line.rstrip() for line in lines[1:])])


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def size(amount: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if amount < 1024 or unit == "GiB":
            break
        amount /= 1024
    return f"{amount:.1f}".removesuffix(".0") + f" {unit}"


def finding(found: Finding, mark: str = "!") -> str:
    lines = [f"{style(mark, fg='red', bold=True)} {f'{found.host}: ' if found.host else ''}{found.message}"]
    return "\n".join([*lines, *(f"  | {line}" for line in found.evidence), f"  Next: {found.remedy}"])


def warnings(found: Sequence[str]) -> list[str]:
    return [f"{style('Warning', fg='yellow')}: {warning}" for warning in found]


def _margin(step: PlannedStep) -> str:
    if step.tolerates is None:
        return ""
    if step.tolerates < 0:
        return style("  [the cluster is down]", fg="red")
    return style(
        f"  [can stand {count(step.tolerates, 'failure')}]",
        fg="yellow" if step.disruptive else None,
        dim=not step.disruptive,
    )


def _rows(steps: Sequence[PlannedStep]) -> list[list[PlannedStep]]:
    """The same harmless step on several hosts is one row, as long as no disruptive step comes between."""
    rows: list[list[PlannedStep]] = []
    for disruptive, run in groupby(steps, lambda step: step.disruptive):
        alike: dict[object, list[PlannedStep]] = {}
        for step in run:
            alike.setdefault(len(alike) if disruptive else (step.description, step.tolerates), []).append(step)
        rows += alike.values()
    return rows


def plan(planned: Plan, diffs: bool | None = None) -> str:
    """By default, a change to a file is shown only if it is short. A whole new service is not."""
    if not planned.steps:
        return (
            "" if planned.blocked or planned.assumes else f"Cluster {planned.cluster} matches the spec. Nothing to do."
        )
    rows = _rows(planned.steps)
    lines = [style(f"Plan for cluster {planned.cluster}: {count(len(rows), 'step')}", bold=True)]
    names = [",".join(dict.fromkeys(step.member for step in row)) for row in rows]
    width = min(max(map(len, names)), 16)
    shown: set[str] = set()
    left_out = False
    for number, (who, row) in enumerate(zip(names, rows, strict=True), 1):
        description = style(row[0].description, bold=row[0].disruptive)
        lines.append(f"{number:3}. {style(who.ljust(width), fg='cyan')}  {description}{_margin(row[0])}")
        if row[0].irreversible:
            lines.append(style("     Point of no return: after this, the cluster cannot go back by itself.", fg="red"))
        for diff in dict.fromkeys(step.diff for step in row if diffs is not False and step.diff):
            # That of keys is the point of its plan, and is already cut to size.
            is_long = diff.count("\n") > _LONGEST_DIFF and row[0].action != "put-keys"
            if diffs is None and (planned.needs_create or is_long):
                left_out = not planned.needs_create
                continue
            body = ["(the same change as above)"] if diff in shown else diff.splitlines()
            lines += [f"       {style(line, fg=_DIFF_COLOURS.get(line[0]))}" for line in body]
            shown.add(diff)
    return "\n".join(
        [*lines, "Long changes to files are left out. `etcdward plan --diff` shows them."] if left_out else lines
    )


def whole_plan(planned: Plan, diffs: bool | None) -> str:
    lines = [plan(planned, diffs), *warnings((*planned.warnings, *planned.not_compared))]
    lines += [
        f"{style('!', fg='red', bold=True)} The plan first waits for {condition}." for condition in planned.assumes
    ]
    if planned.blocked:
        lines.append(finding(planned.blocked, "Refused:"))
    elif planned.needs_create:
        lines.append("To time the hosts' disks and compare their clocks first: etcdward doctor")
        lines.append("Next: etcdward apply --create")
    return "\n".join(filter(None, lines))


def result(outcome: Result, headline: str) -> str:
    return "\n".join([style(headline, bold=True), *outcome.notes])


def _member_row(member: MemberStatus) -> list[str]:
    version = member.version or "-"
    if member.version and member.declared_version not in (None, member.version):
        version = style(f"{member.version} (spec: {member.declared_version})", fg="yellow")
    used = (
        "-" if member.size is None else f"{size(member.size)} of {size(member.quota) if member.quota else 'no quota'}"
    )
    return [
        member.name,
        member.client_url or member.address or "-",
        style(member.state.replace("-", " "), fg=_STATE_COLOURS.get(member.state, "red")),
        member.role or "-",
        version,
        "-" if member.lag is None else str(member.lag),
        used,
        style(", ".join(member.alarms), fg="red") if member.alarms else "-",
        (member.certificate_expires or "-")[:10],
    ]


def members(found: Sequence[MemberStatus], columns: Sequence[str] = _MEMBER_COLUMNS) -> str:
    rows = [dict(zip(_MEMBER_COLUMNS, _member_row(member), strict=True)) for member in found]
    return table([columns, *([row[column] for column in columns] for row in rows)])


def verdict(state: Status) -> str:
    if any(found.code == "two-clusters" for found in state.findings):
        return f"Cluster {state.cluster}: {style('CRITICAL', fg='red', bold=True)}; a replaced cluster is serving"
    if state.takes_writes is None:
        return f"Cluster {state.cluster}: {style('needs attention', fg='red')}; whether it takes writes is unknown"
    if not state.takes_writes:
        why = "it takes no writes" if state.quorum else "it has no quorum, and takes no writes"
        return f"Cluster {state.cluster}: {style('DOWN', fg='red', bold=True)}; {why}"
    health = style("healthy", fg="green") if state.healthy else style("needs attention", fg="red")
    return f"Cluster {state.cluster}: {health}; can stand {count(state.failures_tolerated, 'failure')}"


def _other_etcd(other: OtherEtcd) -> str:
    service = f", unit {other.unit}" if other.unit else ""
    data = f", for cluster {other.cluster_id} in {other.data_dir}" if other.cluster_id else ""
    return f"The host of {other.host} also runs etcd (pid {other.pid}, user {other.user}{service}){data}."


def status(state: Status) -> str:
    parts = [verdict(state), members(state.members)]
    parts += [_backup_line(state.backups)] if state.backups else []
    notes = [*_watchdog_lines(state.members), *map(finding, state.findings), *warnings(state.warnings)]
    notes += map(_other_etcd, state.other_etcds)
    return "\n\n".join([*parts, *(["\n".join(notes)] if notes else [])])


def certificates(found: Sequence[CertificateStatus]) -> str:
    own = [
        [c.member or "-", c.role, c.common_name or "-", c.expires[:10], str(c.days_left), ", ".join(c.names)]
        for c in found
        if not c.serial
    ]
    issued = [
        [
            c.issued_to or "",
            c.issued_by or "",
            "env" if c.role == "env" else "cert issue",
            "revoked" if c.revoked else c.expires,
            c.serial,
        ]
        for c in found
        if c.serial
    ]
    parts = (
        [table([["MEMBER", "ROLE", "COMMON NAME", "EXPIRES", "DAYS LEFT", "NAMES"], *own])] if own else ["TLS is off."]
    )
    return "\n\n".join(parts + [table([["ISSUED TO", "BY", "WITH", "EXPIRES", "SERIAL"], *issued])] * bool(issued))


def _backup_line(state: BackupStatus) -> str:
    if state.age_seconds is None:
        return "Backups: none yet"
    ages = {"newest": state.age_seconds, "newest restored on trial": state.verified_age_seconds}
    ages["newest off-host"] = state.off_host_age_seconds
    line = "Backups: " + "; ".join(f"{label} {span(age)} old" for label, age in ages.items() if age is not None)
    for last in state.spans[-1:]:
        line += f"\nCan be restored to any moment from {timestamp(math.ceil(last.since))} to {timestamp(last.until)}"
    return line


def _watchdog_lines(members: Sequence[MemberStatus]) -> Iterator[str]:
    """One line for the watchdogs that work, and one for each that is paused or has had something to do."""
    found = {member.name: member.watchdog for member in members if member.watchdog}
    ages = {name: each.heartbeat_age or 0 for name, each in found.items() if each.running and not each.silent}
    if ages:
        yield f"Watchdog: running on {', '.join(ages)}; last heard within {max(ages.values()) // 1 + 1:.0f} s"
    for name, each in found.items():
        parts = [f"paused until {each.paused_until} by {each.paused_by}"] if each.paused_until else []
        parts += [f"{each.restarts} restart{'s' * (each.restarts > 1)} in 24 h"] if each.restarts else []
        parts += [f"last event, {event.at}: {event.message}" for event in each.events[-1:]]
        if parts:
            yield f"Watchdog on {name}: {'; '.join(parts)}"
