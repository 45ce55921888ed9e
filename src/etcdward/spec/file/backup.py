"""Resolve [backup] and [defrag], the jobs that hosts run on a schedule."""

import re

from etcdward.protocol.backup import Defrag
from etcdward.spec.file import values
from etcdward.spec.file.findings import Findings
from etcdward.spec.file.form import BackupTable, DefragTable
from etcdward.spec.file.security import resolve_secret
from etcdward.spec.model import LOCAL, Backup, Member, Tls


def resolve_backup(table: BackupTable, members: tuple[Member, ...], tls: Tls, base: str, found: Findings) -> Backup:
    # Paths on the hosts start at the spec's folder only if the hosts are this machine.
    host_base = base if all(member.ssh == LOCAL for member in members) else None
    passphrase = resolve_secret(table.passphrase, "backup.passphrase", base, found)
    if passphrase and table.to is None:
        found.warn("backup.passphrase", "has no effect without backup.to", "Name a destination, or remove it.")
    elif passphrase and tls.mode != "auto":
        message = f'has no effect: it protects a copy of the CA, and mode "{tls.mode}" has none'
        found.warn("backup.passphrase", message, "To encrypt the backups themselves, use an rclone crypt remote.")
    config = table.rclone_config
    return Backup(
        every_seconds=values.seconds(table.every, "backup.every", found),
        keep=table.keep,
        to=None if table.to is None else _destination(table.to, host_base, found),
        enabled=table.enabled,
        verify_seconds=values.seconds(table.verify_every, "backup.verify_every", found),
        rclone_config=None if config is None else values.path(config, "backup.rclone_config", found, host_base),
        passphrase=passphrase,
        environment=values.environment(table.environment, "backup.environment", found),
    )


def resolve_defrag(table: DefragTable, members: int, found: Findings) -> Defrag | None:
    every = values.seconds(table.every, "defrag.every", found)
    if table.threshold is None:
        if table != DefragTable():
            found.warn("defrag.threshold", "is missing, so nothing is defragmented", "Add threshold = 50.")
        return None
    if members < 3:
        message = "has no effect with fewer than three members, where defragmenting stops the cluster"
        found.warn("defrag.threshold", message, "Run `etcdward defrag` at a quiet time.")
    return Defrag(table.threshold, table.least_gain_mib << 20, every)


def _destination(to: str, base: str | None, found: Findings) -> str:
    suggestion = 'Give a folder, or a remote from the hosts\' rclone configuration, as in "remote:bucket/etcd".'
    first = to.partition("/")[0]
    if to.startswith("-") or re.match(r"\w+://", to):
        found.mistake("backup.to", "is not a folder or an rclone destination", suggestion)
    elif re.match(r":?[\w .+@-]+,\w+=.*:", to):
        found.mistake("backup.to", "holds rclone options, which every user of a host could read", suggestion)
    elif ":" not in first:
        return values.path(to, "backup.to", found, base)
    return to
