"""The snapshot that is saved before a change of version."""

from __future__ import annotations

import hashlib
import os
import shutil
import time

from . import data, etcdctl, files
from .failure import Failure
from .site import Site

_PREFIX = "before-"
_KEPT = 3
# A slow disk writes 10 MB/s, and a database may be 8 GiB.
SAVE_SECONDS = 1200


def save(site: Site, label: str) -> str:
    os.makedirs(site.backup_dir, 0o700, exist_ok=True)
    size = os.path.getsize(f"{data.location(site)}/member/snap/db")
    free = shutil.disk_usage(site.backup_dir).free
    # The folder may share the data's disk, where etcd needs room for its next 64 MB log files.
    if free < size + (256 << 20):
        message = f"{site.backup_dir} has {free >> 20} MiB free, too little for a snapshot of {size >> 20} MiB"
        raise Failure(message, "Make room there, then run the command again.", kind="refused")
    partial = f"{site.backup_dir}/.partial"
    path = f"{site.backup_dir}/{_PREFIX}{label}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.db"
    try:
        etcdctl.request(site, "snapshot", "save", partial, seconds=SAVE_SECONDS)
        verify(partial)
        files.rename(partial, path)
    finally:
        files.remove(site, [partial, f"{partial}.part"])
    ours = [f"{site.backup_dir}/{name}" for name in files.names_in(site.backup_dir) if name.startswith(_PREFIX)]
    files.remove(site, sorted(ours, key=os.path.getmtime)[:-_KEPT])
    return path


def verify(path: str) -> None:
    """A snapshot ends with the SHA-256 of all that comes before."""
    left = os.path.getsize(path) - 32
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while left > 0:
            chunk = file.read(min(left, 1 << 20))
            digest.update(chunk)
            left -= len(chunk)
        if file.read() != digest.digest():
            remedy = "Check the host's disk, then run the command again."
            raise Failure("the snapshot does not match its own checksum", remedy)
