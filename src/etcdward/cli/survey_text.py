"""The answers of `history`, `overview` and `usage` as text."""

from collections.abc import Sequence

from click import style

from etcdward.cli.text import size, table
from etcdward.core.times import span
from etcdward.features.health.reports import Glance, Usage
from etcdward.features.history.reports import Happening

_BAR = 24
_COLOURS = {"healthy": "green", "needs-attention": "yellow", "succeeded": "green", "noted": None}


def _plain(text: str) -> str:
    """A key or a log line may hold what a terminal would act on."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def history(found: Sequence[Happening]) -> str:
    lines = []
    for each in found:
        outcome = style(each.outcome, fg=_COLOURS.get(each.outcome, "red"))
        spec = f", spec {each.spec}" if each.spec else ""
        lines.append(f"{each.time}  {each.author}: {style(each.command, bold=True)} ({outcome}{spec})")
        lines += [f"    {_plain(each.summary)}"] * bool(each.summary)
        lines += [f"    {style(line, fg='green' if line[0] == '+' else 'red')}" for line in each.diff.splitlines()]
    return "\n".join(lines) or "The hosts have no history yet."


def overview(found: Sequence[Glance]) -> str:
    rows = [
        [
            each.spec,
            each.cluster or "-",
            style(each.health.replace("-", " "), fg=_COLOURS.get(each.health, "red")),
            ", ".join(each.versions) or "-",
            "-" if each.failures_tolerated is None else str(each.failures_tolerated),
            "-" if each.backup_age_seconds is None else span(each.backup_age_seconds),
            (each.next_expiry or "-")[:10],
            {None: "-", True: "yes", False: "no"}[each.drift],
            _plain(each.problem or ""),
        ]
        for each in found
    ]
    return table(
        [["SPEC", "CLUSTER", "HEALTH", "VERSION", "CAN LOSE", "BACKUP AGE", "NEXT EXPIRY", "DRIFT", "PROBLEM"], *rows]
    )


def usage(found: Usage) -> str:
    total = found.branches[0]
    rows = [
        [
            "  " * each.depth + (_plain(each.prefix[:100]) or "(all keys)"),
            f"{each.keys:,}",
            size(each.bytes),
            "#" * round(_BAR * each.bytes / (total.bytes or 1)),
        ]
        for each in found.branches
    ]
    parts = (
        []
        if found.history is None
        else [f"{size(total.bytes)} is the present keys", f"{size(found.history)} is history and bookkeeping"]
    )
    whole = f"On {found.member}, the file is {size(found.size)}, of a quota of {size(found.quota)}: "
    return "\n\n".join(
        [
            table([["PREFIX", "KEYS", "SIZE", "SHARE"], *rows]),
            f"{whole}{', '.join([*parts, f'{size(found.free)} is free'])}.",
        ]
    )
