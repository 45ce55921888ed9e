"""Resolve [backup] and [defrag], the jobs that hosts run on a schedule."""

import re
from typing import get_args

from etcdward.protocol.backup import Defrag, Period
from etcdward.spec.file import values
from etcdward.spec.file.findings import Findings
from etcdward.spec.file.form import BackupTable, DefragTable, KeepTable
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
        found.warn("backup.passphrase", message, "To encrypt the backups themselves, set backup.encrypt_to.")
    config, keep = table.rclone_config, table.keep
    tiers = tuple((period, count) for period in get_args(Period) if (count := getattr(keep, period, None)))
    if isinstance(keep, KeepTable) and not tiers and not any(key.startswith("backup.keep") for key in found.mistakes):
        found.mistake("backup.keep", "is empty", "Write it like keep = { hourly = 24, daily = 30 }.")
    if table.continuous and not table.enabled:
        found.warn("backup.continuous", "has no effect while backup.enabled is false", "Turn that on, or remove this.")
    return Backup(
        every_seconds=values.seconds(table.every, "backup.every", found),
        keep=keep if isinstance(keep, int) else Backup().keep,
        keep_seconds=values.seconds(keep, "backup.keep", found) if isinstance(keep, str) else None,
        keep_tiers=tiers,
        continuous=table.continuous and table.enabled,
        compress=table.compress,
        encrypt_to=tuple(
            _recipient(text, f"backup.encrypt_to[{at}]", found) for at, text in enumerate(table.encrypt_to)
        ),
        identity=resolve_secret(table.identity, "backup.identity", base, found),
        to=None if table.to is None else _destination(table.to, host_base, found),
        enabled=table.enabled,
        verify_seconds=values.seconds(table.verify_every, "backup.verify_every", found),
        rclone_config=None if config is None else values.path(config, "backup.rclone_config", found, host_base),
        passphrase=passphrase,
        environment=values.environment(table.environment, "backup.environment", found),
    )


def _recipient(text: str, key: str, found: Findings) -> str:
    """It is never quoted, since it may be the private key."""
    if text.upper().startswith("AGE-SECRET-KEY-"):
        suggestion = "Give its public key, from `age-keygen -y`. If this spec has been shared, make a new key."
        found.mistake(key, "is a private key, which no host may have", suggestion)
    elif not re.fullmatch(
        r"age1[0-9A-Za-z]{58,}|ssh-(ed25519|rsa) [\w+/=]+( .*)?", text.lower() if text.isupper() else text
    ):
        found.mistake(key, "is not a public key that age knows", "`age-keygen -o backup.key` makes one, and prints it.")
    return text.lower() if text.isupper() else text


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
