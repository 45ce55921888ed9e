"""The commands that change a cluster, and `plan`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from etcdward.cli.invocation import NEEDS_ATTENTION, Invocation, allow_downtime, member_names, shared_options

if TYPE_CHECKING:
    from etcdward.model.reports import Result

_REFUSED = 3


def _change_options(function: Callable[..., Any]) -> Callable[..., Any]:
    options = (
        click.option("--create", is_flag=True, help="Found the cluster, if its hosts are blank."),
        click.option("--remove", multiple=True, metavar="NAME", help="Remove a member that the spec no longer has."),
        click.option(
            "--replace",
            multiple=True,
            metavar="NAME",
            shell_complete=member_names,
            help="Rebuild a member from the others.",
        ),
        allow_downtime,
        click.option("--allow-downgrade", is_flag=True, help="Go back to an older version."),
        click.option("--retry", is_flag=True, help="Try again the settings from which the watchdog went back."),
        click.option("--keep-cluster", metavar="ID", help="Of two clusters on the hosts, go on with this one."),
    )
    for option in reversed(options):
        function = option(function)
    return function


def report(invocation: Invocation, outcome: Result, headline: str) -> None:
    from etcdward.cli import text

    invocation.answer(outcome, lambda: text.result(outcome, headline))


@click.command()
@click.option("--check", is_flag=True, help="Exit 4 if anything would change.")
@click.option("--diff/--no-diff", default=None, help="Show file changes [yes, except for a new cluster].")
@_change_options
@shared_options()
def plan(invocation: Invocation, check: bool, diff: bool | None, create: bool, **options: Any) -> int:
    """Show what apply would do. Writes nothing to any host."""
    forecast = invocation.cluster(dial=True).plan(**options)
    from msgspec.structs import replace

    from etcdward.cli import text

    forecast = replace(forecast, blocked=forecast.blocked and invocation.completed((forecast.blocked,))[0])
    invocation.answer(forecast, lambda: text.whole_plan(forecast, not forecast.needs_create if diff is None else diff))
    if forecast.blocked:
        return _REFUSED
    return NEEDS_ATTENTION if check and (forecast.changes or forecast.assumes) else 0


@click.command()
@_change_options
@shared_options(changes=True)
def apply(invocation: Invocation, **options: Any) -> None:
    """Make the cluster match the spec, and prove it with a write."""
    outcome = invocation.cluster(dial=True).apply(**options)
    did = "now matches" if outcome.changed else "already matches"
    report(invocation, outcome, f"Cluster {outcome.cluster} {did} the spec, and committed a write: {outcome.summary}.")


@click.command()
@click.argument("members", nargs=-1, metavar="[MEMBER]...", shell_complete=member_names)
@allow_downtime
@shared_options(changes=True)
def stop(invocation: Invocation, members: tuple[str, ...], allow_downtime: bool) -> None:
    """Stop members, or all, until the next start, apply or boot."""
    outcome = invocation.cluster().stop(members or None, allow_downtime=allow_downtime)
    report(invocation, outcome, f"Stopped {', '.join(members) or 'every member'}: {outcome.summary}.")


@click.command()
@click.argument("members", nargs=-1, metavar="[MEMBER]...", shell_complete=member_names)
@shared_options(changes=True)
def start(invocation: Invocation, members: tuple[str, ...]) -> None:
    """Start members, or all, with the settings they last served with."""
    outcome = invocation.cluster().start(members or None)
    report(
        invocation,
        outcome,
        f"{', '.join(members) or 'Every member'} {'are' if members[1:] else 'is'} serving: {outcome.summary}.",
    )


@click.command()
@click.argument("members", nargs=-1, metavar="[MEMBER]...", shell_complete=member_names)
@allow_downtime
@shared_options(changes=True)
def restart(invocation: Invocation, members: tuple[str, ...], allow_downtime: bool) -> None:
    """Restart members, or all, in turn with the leader last."""
    outcome = invocation.cluster().restart(members or None, allow_downtime=allow_downtime)
    report(invocation, outcome, f"Restarted {', '.join(members) or 'every member'}: {outcome.summary}.")


@click.command()
@click.option("--confirm", default="", metavar="CLUSTER_NAME", help="The cluster's name. Required.")
@click.option("--delete-data", is_flag=True, help="Delete the data instead of setting it aside.")
@shared_options(changes=True)
def destroy(invocation: Invocation, confirm: str, delete_data: bool) -> None:
    """Remove the services, keys and programs from every host."""
    outcome = invocation.cluster().destroy(confirm_name=confirm, delete_data=delete_data)
    did = "is destroyed" if outcome.changed else "is on none of the spec's hosts"
    report(invocation, outcome, f"Cluster {outcome.cluster} {did}.")


COMMANDS = (plan, apply, stop, start, restart, destroy)
