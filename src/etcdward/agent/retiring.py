"""Removing all that etcdward put on a host."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Sequence

from etcdward.agent import supervisors
from etcdward.agent.backup import operations
from etcdward.agent.etcd import data, releases, wal_moving
from etcdward.agent.member import exits, lifecycle
from etcdward.agent.os import files
from etcdward.agent.supervisors import service_files
from etcdward.agent.watchdog import service
from etcdward.protocol.operations import Kept
from etcdward.protocol.site import CA_FILE, MANAGED, Entry, Site


def retire(site: Site, delete_data: bool) -> Kept:
    """The record goes last: while it is there, a second run knows that the rest is ours to remove."""
    if delete_data:
        wal_moving.require_deletable(data.location(site))
    service.remove(site)
    operations.remove(site, delete_data)
    lifecycle.stop_all(site)
    lifecycle.unload_others(site, None)
    data_dir = data.location(site)
    aside = data.set_aside(data_dir)
    if delete_data:
        _delete_data(data_dir)
    ours = [link for link in site.links if os.path.islink(link) and os.readlink(link).startswith(site.install_dir)]
    pki = [f"{site.pki_dir}/{name}" for name in files.names_in(site.pki_dir)]
    keys = [path for path in pki if _is_ours(os.path.basename(path))]
    files.remove(site, [*ours, *keys, site.admin_password, site.launcher, site.defaults_file, site.first_start])
    releases.prune(site, list(releases.installed(site)))
    exits.remove(site)
    files.remove(site, site.notes)
    empty = [site.pki_dir, site.config_dir]
    if site.folder:
        files.remove(site, [site.lock, *([site.log] if delete_data else [])])
        empty += [os.path.dirname(site.links[0]), site.install_dir, site.folder, os.path.dirname(site.folder)]
    for folder in empty:
        with contextlib.suppress(OSError):
            os.rmdir(folder)
    return Kept(None if delete_data else aside)


def leave(site: Site, entries: Sequence[Entry], stale: Sequence[str]) -> None:
    """etcd runs on. A manifest changes only in a comment, which the kubelet takes for no change."""
    holder = supervisors.find_member(site)[1]
    service.remove(site)
    operations.remove(site, delete_data=False)
    files.write(site, entries)
    for path in (site.launcher, site.defaults_file, *(path for paths in site.supervisors.values() for path in paths)):
        if service_files.is_ours(path) and (found := files.describe(path, with_text=True)):
            text = re.sub(rf"{re.escape(MANAGED)}.*", f"# See {entries[0].path}.", found.text or "")
            files.replace(path, text, found.mode)
    if holder and stale:
        supervisors.named(holder).load(site)
    exits.remove(site)
    files.remove(site, [*stale, site.admin_password, site.admin_leaf, *site.notes])


def _is_ours(name: str) -> bool:
    return bool(re.fullmatch(rf"(server|peer|admin|client|peer-client)\.pem|jwt\.key|{CA_FILE}", name))


def _delete_data(data_dir: str) -> None:
    wal_moving.delete_set_aside(data_dir)
    files.discard(data_dir, data.ASIDE_PREFIX, "member.incoming")
    with contextlib.suppress(OSError):
        os.rmdir(data_dir)
