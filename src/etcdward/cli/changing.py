"""The commands that change a cluster, and `plan`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from etcdward.cli import lazy
from etcdward.cli.invocation import NEEDS_ATTENTION, Invocation, allow_downtime, member_names, shared_options, without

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
        without,
        click.option(
            "--stepwise", is_flag=True, help="Go through the releases of etcd between the present one and the spec's."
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
@click.option(
    "--out",
    type=click.Path(dir_okay=False),
    metavar="FILE",
    help="Save the plan, to run it later with `etcdward apply FILE`.",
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
    if options["out"]:
        click.echo(f"The plan is saved. To run it: {lazy.command.typed(('apply', options['out']))}", err=True)
    return NEEDS_ATTENTION if check and (planned.changes or planned.assumes) else 0


@click.command()
@click.argument("saved", required=False, metavar="[PLAN]", type=click.Path())
@_change_options
@shared_options(changes=True)
def apply(invocation: Invocation, saved: str | None, **options: Any) -> None:
    """Create or change the cluster so that it matches the spec.

    It shows the plan and asks before it changes anything. At the end, it checks that the cluster accepts a write. If
    it is interrupted, run it again. PLAN is a file from `etcdward plan --out`. It is run without a question, with the
    spec and the options that it was made with, unless the cluster has been changed since.
    """
    if saved and any(options.values()):
        raise lazy.errors.UsageError("a saved plan has its own options", "Give them to `etcdward plan --out` instead.")
    outcome = invocation.apply_plan(saved) if saved else invocation.cluster(dial=True).apply(**options)
    did = "now matches" if outcome.changed else "already matches"
    without = lazy.saved.read(saved).options.without if saved else options["without"]
    but = " on the hosts that can be reached" if without else ""
    report(
        invocation, outcome, f"Cluster {outcome.cluster} {did} the spec{but}, and committed a write: {outcome.summary}."
    )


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


@click.command()
@click.argument("members", nargs=-1, metavar="[MEMBER]...", shell_complete=member_names)
@click.option(
    "--run", metavar="COMMAND", help="Run this shell command as root on each host while its member is stopped."
)
@click.option("--reboot", is_flag=True, help="Reboot each host, after the command if there is one.")
@allow_downtime
@shared_options(changes=True)
def maintain(invocation: Invocation, members: tuple[str, ...], **options: Any) -> None:
    """Patch or reboot the hosts, one at a time.

    The leader's host comes last, and each member has caught up before the next is stopped. It halts at the first
    failure. Run it again with the same arguments, and it goes on with the hosts that are left.
    """
    outcome = invocation.cluster().maintain(members or None, **options)
    report(invocation, outcome, f"Every host has had its turn, and the cluster committed a write: {outcome.summary}.")


@click.command()
@click.option(
    "--confirm", default="", metavar="CLUSTER_NAME", help="Confirm the command by giving the cluster's name. Required."
)
@shared_options(changes=True)
def leave(invocation: Invocation, confirm: str) -> None:
    """Take etcdward off the hosts, and leave etcd running.

    This removes the watchdog, the records and etcdward's own login. etcd is not restarted. It stays under a plain
    service with its data and certificates, and a README on each host says where they are.
    """
    outcome = invocation.cluster().leave(confirm_name=confirm)
    did = (
        "has left cluster {}, which is still running"
        if outcome.changed
        else "manages cluster {} on none of the spec's hosts"
    )
    report(invocation, outcome, f"etcdward {did.format(outcome.cluster)}.")


COMMANDS = (plan, apply, stop, start, restart, maintain, destroy, leave)
