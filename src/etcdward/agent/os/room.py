"""Whether a disk has room for a copy of some data. etcd dies when its disk fills."""

from __future__ import annotations

import os
import shutil

from etcdward.agent.failure import Failure

# etcd allocates each file of its log whole, ahead of need.
LOG_FILE_BYTES = 64_000_000
# The data may grow between this check and the copy, and a rewritten database does not fill its pages.
_HEADROOM = 1.2


def require(folder: str, size: int, purpose: str, remedy: str, log_files: int = 0, freed: int = 0) -> None:
    """`log_files` is how many an etcd on that disk must still be able to make. `freed` will be deleted beforehand."""
    volume = folder
    while not os.path.exists(volume):
        volume = os.path.dirname(volume)
    free = (shutil.disk_usage(volume).free + freed) >> 20
    needed = (int(size * _HEADROOM) + log_files * LOG_FILE_BYTES >> 20) + 2
    if free < needed:
        message = f"{folder} has {free} MiB free, too little for {purpose}, which needs {needed} MiB"
        raise Failure(message, remedy, kind="refused")
