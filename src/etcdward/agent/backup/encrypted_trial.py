"""The scheduled trial restore where backups are encrypted, and no host has a key that reads them.

The trial makes a key that lives only in its own memory. It has one new backup, and the changes of the next moments,
encrypted to that key as well, and then restores those very files.
"""

from __future__ import annotations

import contextlib
import os
import re
import time
from collections.abc import Iterator

from etcdward.agent.backup import contents, state, store, taking, trial
from etcdward.agent.member import requests
from etcdward.agent.os import commands, files
from etcdward.protocol import packing
from etcdward.protocol.backup import BackupSettings, Manifest
from etcdward.protocol.site import Site
from etcdward.protocol.values import replace

# Long enough for a quiet Patroni to write something.
_LONGEST_WINDOW_SECONDS = 30


def run(site: Site, settings: BackupSettings) -> None:
    with _passing_key(site) as (identity, recipient):
        base = taking.take(site, settings, "scheduled", also_to=[recipient])
        trial.verify(site, store.Folder(state.folder(site)), base.id, identity=identity)
        if not settings.continuous:
            return
        time.sleep(min(settings.verify_every / 4, _LONGEST_WINDOW_SECONDS))
        if (expected := _as_of_now(site, base)) and expected.revision > (base.last_revision or 0):
            with state.job(site, "verify"), trial.scratch_folder(site) as scratch:
                trial.replay(site, base, expected, identity, scratch)


@contextlib.contextmanager
def _passing_key(site: Site) -> Iterator[tuple[str, str]]:
    made = commands.run([packing.program("age-keygen")], "Install the package age again.")
    identity, recipient = (re.findall(pattern, made)[0] for pattern in (r"AGE-SECRET-KEY-\S+", r"age1\S+"))
    files.replace(site.run_file("trial-recipient"), f"{os.getpid()} {recipient}")
    try:
        yield identity, recipient
    finally:
        files.unlink(site.run_file("trial-recipient"))


def _as_of_now(site: Site, base: Manifest) -> Manifest | None:
    def etcdctl(*arguments: str) -> str:
        return requests.request(site, *arguments, seconds=contents.BULK_SECONDS)

    live = contents.count(etcdctl)
    hashed = contents.hash_at(etcdctl, live.revision)
    if hashed is None or live.cluster_id != base.cluster_id:
        return None
    return replace(base, revision=live.revision, keys=live.keys, hash=hashed.hash, compact_revision=hashed.compacted)
