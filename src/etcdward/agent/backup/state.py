"""One small file that holds a host's backup settings and how its jobs last ended."""

from __future__ import annotations

import contextlib
import errno
import os
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from etcdward.agent.failure import Failure
from etcdward.agent.os import files, lock, machine
from etcdward.agent.os.custody import require_out_of_reach
from etcdward.protocol.backup import BackupState, JobFailure, Manifest, Mark, Recording
from etcdward.protocol.site import Site
from etcdward.protocol.stored import RecordedCluster, RecordWithCluster
from etcdward.protocol.values import replace

# Its holder only rewrites one small file.
_CHANGE_SECONDS = 60
# Long enough for another job to save, or to try, 8 GiB on a slow disk.
_JOB_SECONDS = 3600
_ON_A_SHARE = (
    "On the file server, give the folder to the user that root becomes there, and let no one else write to it. "
    "For NFS with root_squash: chown nobody FOLDER && chmod 755 FOLDER"
)
T = TypeVar("T")


def path(site: Site) -> str:
    """Not among the backups, so that it can say when their disk is full."""
    return f"{site.config_dir}/backups.json"


def lock_path(site: Site) -> str:
    """A file of its own: whoever can read a file or folder can lock it, and so hold up every backup."""
    return f"{site.config_dir}/.backups.lock"


def folder(site: Site) -> str:
    """Where the backups are now. A host that was installed anew has no link yet, and may have its backups still."""
    return site.backup_dir if os.path.lexists(site.backup_dir) else site.other_backup_dir or site.backup_dir


def ca_copy_path(site: Site) -> str:
    return f"{site.config_dir}/ca-copy.sealed"


def read(site: Site) -> BackupState:
    """A file that cannot be understood reads as empty: `status` says so, and `apply` writes it anew."""
    return files.load(path(site), BackupState) or BackupState()


def recording(site: Site) -> Recording | None:
    return files.load(site.run_file("recording.json"), Recording)


def offer(known: BackupState, backup: str) -> tuple[str, str | None]:
    """What the destination should have had its chance at. When this changes, it is time to copy."""
    return backup, known.ca_copy.name if known.ca_copy else None


def recorded_cluster(site: Site) -> RecordedCluster:
    record = files.understood(files.read_text(site.record) or "{}", RecordWithCluster)
    if record is None:
        raise Failure(f"{site.record} is damaged", "See `etcdward status`.", kind="refused")
    return record.cluster


def update(site: Site, change: Callable[[BackupState], BackupState]) -> None:
    with lock.held(lock_path(site), _CHANGE_SECONDS):
        files.replace(path(site), files.json_text(change(read(site))))


def without(by_job: dict[str, T], *jobs: str) -> dict[str, T]:
    return {job: each for job, each in by_job.items() if job not in jobs}


def claim(site: Site, place: str) -> None:
    """Make a folder for backups, unless it is there. The service user must not be able to forge or divert them."""
    why = "Root keeps backups there"
    try:
        require_out_of_reach(place, site.user, why)
        if not os.path.isdir(place):
            files.make_folder(place, 0o700)
            # In a folder like /var/tmp, someone may have been quicker.
            require_out_of_reach(place, site.user, why)
        if not os.access(place, os.W_OK | os.X_OK) and not machine.volume(place, None).read_only:
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), place)
    except (Failure, PermissionError) as error:
        if not machine.is_remote(place):
            raise
        cause = error.message if isinstance(error, Failure) else f"root may not write to {place}"
        raise Failure(cause, _ON_A_SHARE, kind="refused") from None


def note_done(site: Site, job: str, manifest: Manifest, **more: object) -> None:
    def change(known: BackupState) -> BackupState:
        mark, last = Mark(manifest.id, manifest.time, manifest.cluster_id), known.done.get(job)
        newest = last if last and manifest.time < last.time <= time.time() else mark
        return replace(known, done={**known.done, job: newest}, failed=without(known.failed, job), **more)

    # The work stands even if this cannot be written; `status` then errs on the side of alarm.
    with contextlib.suppress(OSError):
        update(site, change)


def told(error: Exception) -> JobFailure:
    if isinstance(error, Failure):
        return JobFailure(time.time(), error.message, error.remedy, tuple(error.evidence[-3:]))
    return JobFailure(time.time(), "the host refused to write a file", "Correct that on the host.", (str(error),))


def note_failure(site: Site, job: str, failure: Failure) -> None:
    with contextlib.suppress(OSError):
        update(site, lambda known: replace(known, failed={**known.failed, job: told(failure)}))


@contextlib.contextmanager
def job(site: Site, name: str) -> Iterator[None]:
    """One of each job at a time, whether scheduled or asked for. The host's lock stays free for `apply`."""
    from etcdward.protocol.packing import PackingError

    try:
        claim(site, folder(site))
        with lock.held(f"{folder(site)}/.{name}.lock", _JOB_SECONDS):
            yield
    except OSError as error:
        raise Failure(f"the host refused to {name} a backup", "Correct that on the host.", [str(error)]) from None
    except PackingError as error:
        raise Failure(error.cause, error.remedy, error.evidence) from None


def require_one_history(site: Site, cluster_id: str, revision: int, recorded: int) -> None:
    """`recorded` must have been known before the cluster gave its `revision`."""
    if revision < recorded:
        update(site, lambda known: replace(known, rolled_back=cluster_id))
    if read(site).rolled_back == cluster_id:
        message = "the cluster's revision has fallen below what was recorded, as after a rollback of its disks"
        raise Failure(message, "Begin a new timeline with `etcdward backup now`, and then `etcdward restore latest`.")
