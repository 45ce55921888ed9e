"""The commands for disasters."""

from collections.abc import Callable
from typing import Any

import click

from etcdward.cli.changing import report
from etcdward.cli.invocation import Invocation, allow_downtime, member_names, shared_options


def _rebuild_options(function: Callable[..., Any]) -> Callable[..., Any]:
    options = (
        click.option(
            "--confirm",
            "confirm_name",
            default="",
            metavar="CLUSTER_NAME",
            help="Confirm the command by giving the cluster's name. Required.",
        ),
        click.option(
            "--fenced",
            multiple=True,
            metavar="NAME",
            shell_complete=member_names,
            help="Go ahead without this member, whose host cannot be reached. You must have made sure that the host "
            "is off, or cut off from the clients. Can be repeated.",
        ),
        click.option(
            "--again",
            is_flag=True,
            help="Start from the beginning, even if a restore or recovery is unfinished or the same one has already "
            "been done.",
        ),
    )
    for option in reversed(options):
        function = option(function)
    return function


@click.command()
@click.argument("backup")
@click.option(
    "--prefix",
    metavar="PREFIX",
    help="Copy only the keys with this prefix into the running cluster, and stop no member.",
)
@_rebuild_options
@shared_options(changes=True)
def restore(invocation: Invocation, backup: str, prefix: str | None, **options: Any) -> None:
    """Replace the cluster's data with a backup.

    BACKUP is an ID from `etcdward backup list`, the word `latest`, or the path of a snapshot file. Every write since
    the backup is lost, and the cluster gets a new cluster ID. To put back only some keys, use --prefix.
    """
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
    """Rebuild a cluster that has lost its quorum for good.

    The new cluster starts from the surviving member whose data is the most recent, and gets a new cluster ID. Writes
    that only the lost members knew to be committed are lost.
    """
    outcome = invocation.cluster().recover(**options)
    report(invocation, outcome, f"Cluster {outcome.cluster} is recovered, and committed a write: {outcome.summary}.")


@click.command()
@click.option(
    "--compact",
    is_flag=True,
    help="First discard all old revisions of the keys. A client whose watch has fallen behind must then read "
    "its keys again.",
)
@allow_downtime
@shared_options(changes=True)
def defrag(invocation: Invocation, compact: bool, allow_downtime: bool) -> None:
    """Shrink the database files, and clear a NOSPACE alarm.

    The members are defragmented one at a time, with the leader last. A member does not answer clients while it is
    being defragmented.
    """
    outcome = invocation.cluster().defrag(compact=compact, allow_downtime=allow_downtime)
    members = [step.member for step in outcome.steps if step.action == "defragment"]
    did = f"Defragmented {', '.join(members)}" if members else "No member had enough to gain"
    report(invocation, outcome, f"{did}. The cluster committed a write: {outcome.summary}.")


COMMANDS = (restore, recover, defrag)
