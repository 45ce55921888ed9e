"""The commands that change a cluster, and `plan`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from etcdward.cli import lazy
from etcdward.cli.invocation import NEEDS_ATTENTION, Invocation, allow_downtime, member_names, shared_options

if TYPE_CHECKING:
    from etcdward.core.reports import Result

_REFUSED = 3


def _change_options(function: Callable[..., Any]) -> Callable[..., Any]:
    options = (
        click.option("--create", is_flag=True, help="Create the cluster if it does not exist yet."),
        click.option(
            "--remove",
            multiple=True,
            metavar="NAME",
            help="Remove this member, which you have deleted from the spec. Can be repeated.",
        ),
        click.option(
            "--replace",
            multiple=True,
            metavar="NAME",
            shell_complete=member_names,
            help="Set this member's data aside, and rebuild it from the other members. Can be repeated.",
        ),
        allow_downtime,
        click.option("--allow-downgrade", is_flag=True, help="Allow a change to an older version of etcd."),
        click.option(
            "--retry",
            is_flag=True,
            help="Try the spec's settings again, although the watchdog undid them because etcd kept exiting.",
        ),
        click.option(
            "--keep-cluster",
            metavar="ID",
            help="If the hosts hold both an old cluster and the one that a restore or recovery made, keep the one "
            "with this cluster ID.",
        ),
    )
    for option in reversed(options):
        function = option(function)
    return function


def report(invocation: Invocation, outcome: Result, headline: str) -> None:
    invocation.answer(outcome, lambda: lazy.text.result(outcome, headline))


@click.command()
@click.option("--check", is_flag=True, help="Exit 4 if `apply` has anything to change or to wait for.")
@click.option(
    "--diff/--no-diff",
    default=None,
    help="Show or hide the changes to files. Default: show the short ones, except for a new cluster.",
)
@_change_options
@shared_options()
def plan(invocation: Invocation, check: bool, diff: bool | None, create: bool, **options: Any) -> int:
    """Show what `apply` would do, without changing anything.

    It takes the options of `apply`, so that you can preview them. It shows the steps for a new cluster with or
    without --create. Exits 3 if `apply` would be refused.
    """
    planned = invocation.cluster(dial=True).plan(**options)
    planned = lazy.msgspec.structs.replace(
        planned, blocked=planned.blocked and invocation.completed((planned.blocked,))[0]
    )
    invocation.answer(planned, lambda: lazy.text.whole_plan(planned, diff))
    if planned.blocked:
        return _REFUSED
    return NEEDS_ATTENTION if check and (planned.changes or planned.assumes) else 0


@click.command()
@_change_options
@shared_options(changes=True)
def apply(invocation: Invocation, **options: Any) -> None:
    """Create or change the cluster so that it matches the spec.

    It shows the plan and asks before it changes anything. At the end, it checks that the cluster accepts a write. If
    it is interrupted, run it again.
    """
    outcome = invocation.cluster(dial=True).apply(**options)
    did = "now matches" if outcome.changed else "already matches"
    report(invocation, outcome, f"Cluster {outcome.cluster} {did} the spec, and committed a write: {outcome.summary}.")


@click.command()
@click.argument("members", nargs=-1, metavar="[MEMBER]...", shell_complete=member_names)
@allow_downtime
@shared_options(changes=True)
def stop(invocation: Invocation, members: tuple[str, ...], allow_downtime: bool) -> None:
    """Stop the named members, or all of them.

    They stay stopped until the next `start` or `apply`, or until their hosts reboot. If the cluster would lose its
    quorum, as it does when you stop all members, you must add --allow-downtime.
    """
    outcome = invocation.cluster().stop(members or None, allow_downtime=allow_downtime)
    report(invocation, outcome, f"Stopped {', '.join(members) or 'every member'}: {outcome.summary}.")


@click.command()
@click.argument("members", nargs=-1, metavar="[MEMBER]...", shell_complete=member_names)
@shared_options(changes=True)
def start(invocation: Invocation, members: tuple[str, ...]) -> None:
    """Start the named members, or all of them.

    Each member starts with the settings that last worked for it. Changes in the spec are not applied.
    """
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
    """Restart the named members, or all of them, one at a time.

    The leader is restarted last. Changes in the spec are not applied.
    """
    outcome = invocation.cluster().restart(members or None, allow_downtime=allow_downtime)
    report(invocation, outcome, f"Restarted {', '.join(members) or 'every member'}: {outcome.summary}.")


@click.command()
@click.option(
    "--confirm", default="", metavar="CLUSTER_NAME", help="Confirm the command by giving the cluster's name. Required."
)
@click.option(
    "--delete-data",
    is_flag=True,
    help="Delete the data, and the backups on the hosts. Backups at `backup.to` are kept.",
)
@shared_options(changes=True)
def destroy(invocation: Invocation, confirm: str, delete_data: bool) -> None:
    """Remove the cluster from its hosts.

    This removes the services, private keys and programs. The data is renamed and kept, unless you add --delete-data.
    The system user that ran etcd is not removed.
    """
    outcome = invocation.cluster().destroy(confirm_name=confirm, delete_data=delete_data)
    did = "is destroyed" if outcome.changed else "is on none of the spec's hosts"
    report(invocation, outcome, f"Cluster {outcome.cluster} {did}.")


COMMANDS = (plan, apply, stop, start, restart, destroy)
