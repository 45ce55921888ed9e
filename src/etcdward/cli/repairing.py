"""The commands for disasters."""

from collections.abc import Callable
from typing import Any

import click

from etcdward.cli import lazy
from etcdward.cli.changing import report
from etcdward.cli.invocation import Invocation, allow_downtime, member_names, moment_options, shared_options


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
@click.argument("backup", required=False)
@moment_options
@click.option(
    "--prefix",
    metavar="PREFIX",
    help="Copy only the keys with this prefix into the running cluster, and stop no member.",
)
@click.option("--missing-only", is_flag=True, help="With --prefix, overwrite no key that exists.")
@click.option("--no-values", is_flag=True, help="With --prefix, leave the values out of the plan, as for secrets.")
@_rebuild_options
@shared_options(changes=True)
def restore(
    invocation: Invocation, backup: str | None, prefix: str | None, missing_only: bool, no_values: bool, **options: Any
) -> None:
    """Take the cluster's data back to a backup, or to any moment.

    BACKUP is an ID from `etcdward backup list`, the word `latest`, or the path of a snapshot file. Every write since
    the backup is lost, and the cluster gets a new cluster ID. To put back only some keys, use --prefix. With --at or
    --at-revision, BACKUP is needed only to choose an earlier timeline.
    """
    if missing_only and prefix is None:
        raise lazy.errors.UsageError("--missing-only needs --prefix", "Add --prefix, or leave it out to restore all.")
    if prefix is None:
        outcome = invocation.cluster().restore(backup, **options)
        report(invocation, outcome, f"Cluster {outcome.cluster} is restored, and committed a write: {outcome.summary}.")
    else:
        own = {name: options[name] for name in ("confirm_name", "at", "at_revision")}
        outcome = invocation.cluster().restore_prefix(
            backup, prefix, missing_only=missing_only, show_values=not no_values, **own
        )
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


@click.command()
@shared_options(changes=True)
def repair(invocation: Invocation) -> None:
    """Find what is wrong, and fix it if that loses nothing.

    For each cause, it shows the plan and asks. It applies no change from the spec. Exits 3, and says what to do, if
    something is left that needs a person, a restore or a recovery.
    """
    outcome = invocation.cluster().repair()
    did = "is repaired" if outcome.changed else "needs no repair"
    report(invocation, outcome, f"Cluster {outcome.cluster} {did}, and committed a write: {outcome.summary}.")


COMMANDS = (repair, restore, recover, defrag)
