"""The commands for disasters."""

from collections.abc import Callable
from typing import Any

import click

from etcdward.cli.changing import report
from etcdward.cli.invocation import Invocation, allow_downtime, member_names, shared_options


def _rebuild_options(function: Callable[..., Any]) -> Callable[..., Any]:
    options = (
        click.option(
            "--confirm", "confirm_name", default="", metavar="CLUSTER_NAME", help="The cluster's name. Required."
        ),
        click.option(
            "--fenced",
            multiple=True,
            metavar="NAME",
            shell_complete=member_names,
            help="A member whose host cannot be reached, and that you have made sure is off.",
        ),
        click.option("--again", is_flag=True, help="Begin anew, though one is unfinished or this was just done."),
    )
    for option in reversed(options):
        function = option(function)
    return function


@click.command()
@click.argument("backup")
@click.option("--prefix", metavar="PREFIX", help="Only copy these keys back into the live cluster.")
@_rebuild_options
@shared_options(changes=True)
def restore(invocation: Invocation, backup: str, prefix: str | None, **options: Any) -> None:
    """Replace the cluster's data by BACKUP: an id, `latest` or a snapshot file."""
    if prefix is None:
        outcome = invocation.cluster().restore(backup, **options)
        report(invocation, outcome, f"Cluster {outcome.cluster} is restored, and committed a write: {outcome.summary}.")
    else:
        outcome = invocation.cluster().restore_prefix(backup, prefix, confirm_name=options["confirm_name"])
        report(invocation, outcome, f"Under {prefix}, {outcome.summary}.")


@click.command()
@_rebuild_options
@shared_options(changes=True)
def recover(invocation: Invocation, **options: Any) -> None:
    """Rebuild a cluster that has lost its quorum for good, from its best survivor."""
    outcome = invocation.cluster().recover(**options)
    report(invocation, outcome, f"Cluster {outcome.cluster} is recovered, and committed a write: {outcome.summary}.")


@click.command()
@click.option("--compact", is_flag=True, help="First drop the history of the keys. Watchers that lag must read afresh.")
@allow_downtime
@shared_options(changes=True)
def defrag(invocation: Invocation, compact: bool, allow_downtime: bool) -> None:
    """Give free space back, one member at a time, and clear a NOSPACE alarm."""
    outcome = invocation.cluster().defrag(compact=compact, allow_downtime=allow_downtime)
    members = [step.member for step in outcome.steps if step.action == "defragment"]
    did = f"Defragmented {', '.join(members)}" if members else "No member had enough to gain"
    report(invocation, outcome, f"{did}. The cluster committed a write: {outcome.summary}.")


COMMANDS = (restore, recover, defrag)
