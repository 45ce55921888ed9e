"""The `watchdog` commands, and the watchdog's lines in `status`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from etcdward.cli.invocation import Invocation, member_names, shared_options

if TYPE_CHECKING:
    from etcdward.core.reports import MemberStatus

_member = click.argument("member", required=False, shell_complete=member_names)


@click.group()
def watchdog() -> None:
    """Pause or resume the watchdog, which restarts hung members."""


@watchdog.command()
@_member
@click.option(
    "--minutes", type=click.IntRange(1, 1440), default=60, help="End the pause after this many minutes. Default: 60."
)
@shared_options()
def pause(invocation: Invocation, member: str | None, minutes: int) -> None:
    """Keep the watchdog from restarting members for a while.

    This pauses the watchdog of MEMBER, or of all members if you name none. A paused watchdog still reports problems,
    and the supervisor still restarts a member that exits.
    """
    _pause(invocation, member, minutes * 60)


@watchdog.command()
@_member
@shared_options()
def resume(invocation: Invocation, member: str | None) -> None:
    """End a pause of the watchdog early.

    This resumes the watchdog of MEMBER, or of all members if you name none.
    """
    _pause(invocation, member, 0)


def _pause(invocation: Invocation, member: str | None, seconds: int) -> None:
    pauses = invocation.cluster().pause_watchdog(member, seconds=seconds)
    lines = (f"{p.member}: the watchdog {f'is paused until {p.until}' if p.until else 'has resumed'}." for p in pauses)
    invocation.answer({"watchdogs": pauses}, lambda: "\n".join(lines))


def status_lines(members: Sequence[MemberStatus]) -> Iterator[str]:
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


COMMANDS = (watchdog,)
