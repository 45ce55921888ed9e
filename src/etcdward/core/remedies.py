"""Findings whose remedy is one command."""

from msgspec.structs import replace

from etcdward.core.command import Command, typed
from etcdward.core.reports import Finding

APPLY: Command = ("apply",)
WAITS = "This has to wait until the findings above are dealt with."


def advised(
    code: str,
    message: str,
    command: Command,
    host: str | None = None,
    evidence: tuple[str, ...] = (),
    remedy: str = "Run `{}`.",
) -> Finding:
    """`remedy` has `{}` where the command goes."""
    return Finding(message, remedy.replace("{}", typed(command), 1), host, evidence, code, command)


def waiting(finding: Finding) -> Finding:
    """A symptom, whose cause is another finding."""
    return replace(finding, remedy=WAITS, command=None)
