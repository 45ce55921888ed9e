"""The `watchdog` commands."""

from __future__ import annotations

import click

from etcdward.cli.invocation import Invocation, member_names, shared_options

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


COMMANDS = (watchdog,)
