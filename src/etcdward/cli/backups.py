"""The `backup` commands."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from etcdward.cli import lazy
from etcdward.cli.invocation import Invocation, member_names, shared_options

if TYPE_CHECKING:
    pass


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
    facts, places = lazy.text.backup_facts(taken.manifest), lazy.text.backup_places(taken)
    invocation.answer(taken, lambda: f"Backup {taken.manifest.id}: {facts}. Held by: {places}.")


@backup.command("list")
@shared_options()
def list_backups(invocation: Invocation) -> None:
    """List the backups on the hosts and at `backup.to`."""
    cluster = invocation.cluster()
    found = cluster.backups()
    invocation.answer(found, lambda: lazy.text.catalog(found, cluster.spec.name))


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
        f"Backup {passed.manifest.id} restores: {lazy.text.backup_facts(passed.manifest)}.",
        f"Its {compared} are what the cluster reported. Copies checked: {', '.join(passed.places)}.",
        *([f"The hash could not be compared: {passed.caveat}."] if passed.caveat else []),
    ]
    invocation.answer(passed, lambda: "\n".join(lines))


@backup.command()
@click.argument("backup_id", metavar="ID")
@click.option(
    "-o",
    "--out",
    type=click.Path(),
    metavar="FILE",
    help="The file to write, which must not exist yet. Default: ./ID.db.",
)
@shared_options()
def fetch(invocation: Invocation, backup_id: str, out: str | None) -> None:
    """Download a backup to this machine.

    ID comes from `etcdward backup list`, or is `latest`. Prints the path of the file.
    """
    fetched = invocation.cluster().fetch_backup(backup_id, out)
    invocation.answer(fetched, lambda: fetched.path)


COMMANDS = (backup,)
