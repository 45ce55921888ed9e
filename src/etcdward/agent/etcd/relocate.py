"""Moving a stopped member's data to another folder: copy, verify, switch, set the old aside."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
from collections.abc import Callable

from etcdward.agent.etcd import data, wal_link
from etcdward.agent.failure import Failure
from etcdward.agent.os import custody, files, room
from etcdward.protocol.site import Site

_INCOMING = "member.incoming"
_CHUNK = 1 << 20


def size_of(folder: str) -> int:
    """etcd may delete a file while we count."""
    total = 0
    for name in _files_under(folder):
        with contextlib.suppress(FileNotFoundError):
            total += os.lstat(f"{folder}/{name}").st_size
    return total


def check_room(old: str, new: str) -> None:
    # What an interrupted copy left is deleted before the next begins.
    size, left = size_of(f"{old}/member"), size_of(f"{new}/{_INCOMING}")
    remedy = "Make room there, or choose another data_dir."
    room.require(new, size, f"the data in {old}", remedy, log_files=1, freed=left)


def check_vacant(old: str, new: str) -> None:
    """A stale copy of this very member is what an interrupted move leaves; anything else is someone's data."""
    if f"{os.path.realpath(new)}/".startswith(f"{os.path.realpath(old)}/member/"):
        raise Failure(f"{new} is inside the data that would move", "Choose another data_dir.", kind="refused")
    if not data.wal_files(new):
        return
    found = data.identity(new)
    if not found.member_id or found != data.identity(old):
        evidence = [f"member {found.member_id} of cluster {found.cluster_id}"] if found.member_id else []
        remedy = f"Move {new}/member away, or choose another data_dir."
        raise Failure(f"{new} already holds another member's data", remedy, evidence, "refused")


def move(site: Site, old: str, new: str) -> str:
    member_id = data.identity(old).member_id
    data.write_ledger(site, member_id=member_id, data_dir=old)
    incoming = f"{new}/{_INCOMING}"
    _drop_copy(new)
    try:
        copy(f"{old}/member", incoming)
    except OSError:
        _drop_copy(new)
        raise
    stale = data.set_aside(new)
    files.move(incoming, f"{new}/member")
    aside = data.aside_name(old)
    data.write_ledger(site, member_id=member_id, data_dir=old, moving_to=new, aside=aside)
    files.move(f"{old}/member", aside)
    # Whoever deletes what is set aside, with its log, must not be led to the log that is in use.
    for link in (f"{folder}/wal" for folder in (stale, aside) if folder):
        if wal_link.made_by_us(link) and os.path.realpath(link) == os.path.realpath(f"{new}/member/wal"):
            with custody.pinned(os.path.dirname(link)) as held:
                os.unlink(f"{held}/wal")
    data.write_ledger(site, member_id=member_id, data_dir=new)
    return aside


def _drop_copy(new: str) -> None:
    with custody.pinned(new) as folder:
        shutil.rmtree(f"{folder}/{_INCOMING}", ignore_errors=True)


def copy(source: str, target: str, only: Callable[[str], bool] = bool) -> None:
    """Both ends are the service user's, and all that is copied will be. A log in wal_dir stays where it is."""
    with custody.pinned(source) as old, custody.pinned(target, create=True) as new:
        for entry in [entry for entry in os.scandir(old) if only(entry.name)]:
            if entry.is_dir(follow_symlinks=False):
                copy(f"{source}/{entry.name}", f"{target}/{entry.name}")
            elif log := wal_link.made_by_us(entry.path):
                os.symlink(log.path, f"{new}/{entry.name}")
            else:
                _copy_file(entry.path, f"{new}/{entry.name}")
        files.sync(new)


def _copy_file(source: str, target: str) -> None:
    with (
        files.open_plain(source) as old,
        open(os.open(target, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), "w+b") as new,
    ):
        status = os.fstat(old.fileno())
        if status.st_nlink > 1 and status.st_uid != os.stat(os.path.dirname(source)).st_uid:
            raise OSError(errno.EPERM, "a second name of someone else's file; put a copy in its place", source)
        shutil.copyfileobj(old, new, _CHUNK)
        new.flush()
        os.fsync(new.fileno())
        old.seek(0)
        new.seek(0)
        if any(chunk != new.read(_CHUNK) for chunk in iter(lambda: old.read(_CHUNK), b"")):
            raise OSError(errno.EIO, "its copy differs from the original", source)


def _files_under(folder: str) -> list[str]:
    return [
        os.path.relpath(f"{parent}/{name}", folder)
        for parent, folders, names in os.walk(folder)
        for name in names + [name for name in folders if os.path.islink(f"{parent}/{name}")]
    ]
