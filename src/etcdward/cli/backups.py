"""The `backup` commands."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

import click

from etcdward.cli.invocation import Invocation, member_names, shared_options

if TYPE_CHECKING:
    from etcdward.core.reports import BackupStatus
    from etcdward.features.backup.reports import Catalog, Listed
    from etcdward.protocol.backup import Manifest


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
    invocation.answer(
        taken, lambda: f"Backup {taken.manifest.id}: {_facts(taken.manifest)}. Held by: {_places(taken)}."
    )


@backup.command("list")
@shared_options()
def list_backups(invocation: Invocation) -> None:
    """List the backups on the hosts and at `backup.to`."""
    cluster = invocation.cluster()
    found = cluster.backups()
    invocation.answer(found, lambda: _catalog(found, cluster.spec.name))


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
        f"Backup {passed.manifest.id} restores: {_facts(passed.manifest)}.",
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


def _facts(manifest: Manifest) -> str:
    from etcdward.cli import text

    return f"{text.count(manifest.keys, 'key')} at revision {manifest.revision}, {text.size(manifest.size)}"


def _places(listed: Listed) -> str:
    return ", ".join([*listed.places, *(click.style(f"{place}: DAMAGED", fg="red") for place in listed.damaged_places)])


def _catalog(found: Catalog, cluster: str) -> str:
    from etcdward.cli import text
    from etcdward.core.times import span

    rows = [["ID", "AGE", "REVISION", "KEYS", "SIZE", "ETCD", "CLUSTER ID", "TRIAL RESTORE", "HELD BY", "NOTE"]]
    for listed in found.backups:
        m = listed.manifest
        notes = [f"cluster {m.cluster}"] * (m.cluster != cluster) + [m.reason] * (m.reason != "scheduled")
        notes += ["taken after its cluster was replaced"] * listed.from_replaced_cluster
        notes += [m.damaged] if m.damaged else []
        numbers = [span(time.time() - m.time), str(m.revision), str(m.keys), text.size(m.size), m.etcd_version]
        rows.append([m.id, *numbers, m.cluster_id, "passed" if m.verified else "-", _places(listed), ", ".join(notes)])
    for unread in found.unreadable:
        rows.append([unread.id, *["-"] * 7, ", ".join(unread.places), click.style(unread.problem, fg="red")])
    rows[1:] = sorted(rows[1:], reverse=True)
    body = text.table(rows) if rows[1:] else "No backups were found. To take one: etcdward backup now"
    return "\n".join([body, *text.warnings(found.warnings)])


def status_line(state: BackupStatus) -> str:
    from etcdward.core.times import span

    if state.age_seconds is None:
        return "Backups: none yet"
    ages = {"newest": state.age_seconds, "newest restored on trial": state.verified_age_seconds}
    ages["newest off-host"] = state.off_host_age_seconds
    return "Backups: " + "; ".join(f"{label} {span(age)} old" for label, age in ages.items() if age is not None)


COMMANDS = (backup,)
