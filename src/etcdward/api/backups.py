"""The methods of `Cluster` for backups, restores and recoveries."""

import os
from collections.abc import Iterable

from etcdward.api.base import ClusterBase, Time
from etcdward.core.reports import (
    Result,
)
from etcdward.core.request import Rebuild
from etcdward.features import planners
from etcdward.features.backup import catalog as backups
from etcdward.features.backup import moments
from etcdward.features.backup.reports import Catalog, Changes, Fetched, Listed, Verification


class BackupMethods(ClusterBase):
    def restore(
        self,
        backup: str | None = None,
        *,
        confirm_name: str,
        fenced: Iterable[str] = (),
        again: bool = False,
        at: Time | None = None,
        at_revision: int | None = None,
    ) -> Result:
        """Replace the cluster's data with `backup`, which is an ID, "latest" or the path of a snapshot file.

        With `at` or `at_revision`, it goes back to that moment instead, in the timeline of `backup` if you give one.
        `confirm_name` must be the cluster's name. `fenced` names unreachable members that you have made sure are off.
        `again` starts from the beginning, even if a restore is unfinished or this one has already been done.
        """
        moment = self._moment(backup, at, at_revision)
        return self._rebuild(Rebuild("restore", frozenset(fenced), again, backup or "", moment=moment), confirm_name)

    def restore_prefix(
        self,
        backup: str | None,
        prefix: str,
        *,
        confirm_name: str,
        at: Time | None = None,
        at_revision: int | None = None,
        missing_only: bool = False,
        show_values: bool = True,
    ) -> Result:
        """Copy the keys under `prefix` into the running cluster, from a backup or from a moment as for `restore`.

        Keys that had a lease are left out. With `missing_only`, so are keys that exist. The plan shows the values as a
        diff unless `show_values` is False.
        """
        from etcdward.features.recovery.prefix import Wanted, restore_prefix

        wanted = Wanted(backup, self._moment(backup, at, at_revision), prefix, missing_only, show_values)
        self._need_name("restore", confirm_name)
        return self._recorded(
            "restore --prefix",
            lambda agents, confirm: restore_prefix(agents, wanted, planners.RULES, self._on_event, confirm),
        )

    def recover(self, *, confirm_name: str, fenced: Iterable[str] = (), again: bool = False) -> Result:
        """Rebuild a cluster that has lost its quorum for good from its survivors. The options are as for `restore`."""
        return self._rebuild(Rebuild("recover", frozenset(fenced), again), confirm_name)

    def backup_now(self, member: str | None = None) -> Listed:
        """Take a backup on `member`, or by default on a follower. Copy it to `backup.to` if the spec sets that."""
        self._names(member)
        from etcdward.features.backup import commands as backup_commands

        with self._looking(patient=member is not None) as (agents, s):
            return backup_commands.now(agents, s, member, self._on_event)

    def backups(self) -> Catalog:
        """List the backups on the hosts and at `backup.to`, newest first. etcd need not be running."""
        with self._looking(founded=False) as (agents, s):
            return backups.catalog(agents, s)

    def verify_backup(self, backup: str = "latest") -> Verification:
        """Check a backup by restoring it into a temporary etcd on one host. The cluster need not be running."""
        from etcdward.features.backup import commands as backup_commands

        with self._looking(founded=False, patient=True) as (agents, s):
            return backup_commands.verify(agents, s, backup, self._on_event)

    def fetch_backup(
        self,
        backup: str | None = None,
        out: str | os.PathLike[str] | None = None,
        *,
        at: Time | None = None,
        at_revision: int | None = None,
    ) -> Fetched:
        """Download a backup, or the snapshot of a moment, to the file or folder `out`. etcd need not be running."""
        from etcdward.features.backup import commands as backup_commands
        from etcdward.features.backup import timeline

        moment = self._moment(backup, at, at_revision)
        with self._looking(founded=False, patient=True) as (agents, s):
            if moment or moments.split(backup or ""):
                return timeline.fetch(agents, s, backup or "", moment, out, self._on_event)
            return backup_commands.fetch(agents, s, backup or "", out, self._on_event)

    def changes(
        self,
        *,
        prefix: str = "",
        since: Time = "1h ago",
        until: Time | None = None,
        deletions: bool = False,
        limit: int = 200,
    ) -> Changes:
        """List the newest `limit` writes and deletions under `prefix`, or with `deletions` only those."""
        from etcdward.features.backup import timeline

        start, end = (moments.parse_time(each, self._world.now()).time if each else None for each in (since, until))
        with self._looking(founded=False) as (agents, s):
            key, times = prefix.encode(errors="surrogateescape"), (start or 0, end or float("inf"))
            return timeline.listed(agents, s, key, times, deletions, limit, self._on_event)
