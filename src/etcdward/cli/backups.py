"""The `backup` commands."""

from __future__ import annotations

from typing import Any

import click

from etcdward.cli import lazy
from etcdward.cli.invocation import Invocation, member_names, moment_options, shared_options


@click.group()
def backup() -> None:
    """Take, list, verify and fetch backups."""


@backup.command()
@click.option(
    "--member", metavar="NAME", shell_complete=member_names, help="Take the backup on this member. Default: a follower."
)
@shared_options()
def now(invocation: Invocation, member: str | None) -> None:
    """Take a backup now.

    The backup is kept on the member's host. If the spec sets `backup.to`, it is also copied there.
    """
    taken = invocation.cluster().backup_now(member)
    facts, places = lazy.backup_text.backup_facts(taken.manifest), lazy.backup_text.backup_places(taken)
    invocation.answer(taken, lambda: f"Backup {taken.manifest.id}: {facts}. Held by: {places}.")


@backup.command("list")
@shared_options()
def list_backups(invocation: Invocation) -> None:
    """List the backups on the hosts and at `backup.to`."""
    cluster = invocation.cluster()
    found = cluster.backups()
    invocation.answer(found, lambda: lazy.backup_text.catalog(found, cluster.spec.name))


@backup.command()
@click.argument("backup_id", metavar="[ID]", default="latest")
@shared_options()
def verify(invocation: Invocation, backup_id: str) -> None:
    """Check that a backup can be restored.

    This restores the backup into a temporary etcd on one host, and compares its revision, key count and hash with
    those noted when it was taken. The cluster is not changed. ID comes from `etcdward backup list`, and defaults to
    `latest`.
    """
    passed = invocation.cluster().verify_backup(backup_id)
    compared = "revision and key count" if passed.caveat else "revision, key count and hash"
    lines = [
        f"Backup {passed.manifest.id} restores: {lazy.backup_text.backup_facts(passed.manifest)}.",
        f"Its {compared} are what the cluster reported. Copies checked: {', '.join(passed.places)}.",
        *(
            [f"Replaying {passed.replayed} recorded revisions on the backup before it gave the same."]
            if passed.replayed
            else []
        ),
        *([f"The hash could not be compared: {passed.caveat}."] if passed.caveat else []),
    ]
    invocation.answer(passed, lambda: "\n".join(lines))


@backup.command()
@click.argument("backup_id", metavar="[ID]", required=False)
@moment_options
@click.option(
    "-o",
    "--out",
    type=click.Path(),
    metavar="FILE",
    help="The file to write, which must not exist yet. Default: ./ID.db.",
)
@shared_options()
def fetch(invocation: Invocation, backup_id: str | None, out: str | None, **moment: Any) -> None:
    """Download a backup to this machine.

    ID comes from `etcdward backup list`, or is `latest`. With --at or --at-revision, the snapshot is made for that
    moment. The file is neither compressed nor encrypted. Prints its path.
    """
    fetched = invocation.cluster().fetch_backup(backup_id, out, **moment)
    invocation.answer(fetched, lambda: fetched.path)


@backup.command()
@click.option("--prefix", default="", metavar="PREFIX", help="List only the keys with this prefix.")
@click.option("--since", default="1h ago", metavar="TIME", help='A time as for `restore --at`. Default: "1h ago".')
@click.option("--until", metavar="TIME", help="Leave out what came after this time.")
@click.option("--deletions", is_flag=True, help="List only deletions.")
@click.option("--limit", type=click.IntRange(1), default=200, metavar="N", help="List the newest N. Default: 200.")
@shared_options()
def changes(invocation: Invocation, **options: Any) -> None:
    """List when keys were written and deleted.

    No value is shown. Without `backup.continuous`, this lists the history that etcd still has, which has no times.
    """
    found = invocation.cluster().changes(**options)
    invocation.answer(found, lambda: lazy.backup_text.changes(found))


COMMANDS = (backup,)
