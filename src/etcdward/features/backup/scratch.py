"""A folder on this machine for one run's copy of a snapshot, which is large and holds the cluster's secrets."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def scratch_folder(parent: Path, prefix: str = "restore-") -> Iterator[Path]:
    """Also deletes those that killed runs left. A living run locks its folder before it puts anything there."""
    parent.mkdir(parents=True, exist_ok=True)
    for other in parent.glob(f"{prefix}*"):
        with suppress(OSError):
            if os.listdir(other):
                with _opened(other) as descriptor:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(other)
    with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as folder, _opened(Path(folder)) as descriptor:
        # Where a folder cannot be locked, as on NFS, none is deleted either.
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield Path(folder)


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)
