"""Putting a stopped member's write-ahead log in `wal_dir`, or back with its database, and deleting such logs."""

from __future__ import annotations

import contextlib
import os
import re

from etcdward.agent.etcd import data, relocate
from etcdward.agent.etcd.wal_link import (
    ASIDE_PREFIX,
    IN_PLACE,
    LOG_PREFIX,
    NEXT_PREFIX,
    Target,
    log_folder,
    made_by_us,
    target_of,
)
from etcdward.agent.failure import Failure
from etcdward.agent.os import custody, files, room


def check_room(data_dir: str, destination: str) -> None:
    size, remedy = relocate.size_of(f"{log_folder(data_dir)}/."), "Make room there, or choose another wal_dir."
    room.require(destination, size, "the write-ahead log", remedy, log_files=2)


def _link(path: str, target: Target) -> None:
    with custody.pinned(os.path.dirname(path)) as folder:
        os.symlink(target.path, f"{folder}/{os.path.basename(path)}")
        files.sync(folder)


def _unused_stamp(data_dir: str, wal_dir: str | None) -> str:
    return data.unused_stamp(f"{data_dir}/{ASIDE_PREFIX}", *([f"{wal_dir}/{LOG_PREFIX}"] if wal_dir else []))


def link_new(data_dir: str, wal_dir: str, owner: tuple[int, int]) -> str:
    """Returns the folder for etcd's first start to make. Given only the link, etcd would put a folder in its place."""
    target = Target(wal_dir, LOG_PREFIX + _unused_stamp(data_dir, wal_dir))
    with custody.pinned(f"{data_dir}/member", create=True) as member:
        os.chown(member, *owner)
    _link(f"{data_dir}/member/wal", target)
    files.sync(data_dir)
    return target.path


def link_in_place(data_dir: str, wal_dir: str) -> None:
    """For a log that another tool put there. Its etcd is running, and may be using a link that this replaces."""
    usual, stamp = f"{data_dir}/member/wal", _unused_stamp(data_dir, None)
    if os.path.isdir(usual) and not os.path.islink(usual):
        files.move(usual, f"{data_dir}/{ASIDE_PREFIX}{stamp}")
    files.discard(f"{data_dir}/member", NEXT_PREFIX)
    _link(f"{data_dir}/member/{NEXT_PREFIX}{stamp}", Target(wal_dir, IN_PLACE))
    files.move(f"{data_dir}/member/{NEXT_PREFIX}{stamp}", usual)


def settle(data_dir: str) -> None:
    """Finish a move that had come far enough to count, and delete what any other has left."""
    member = f"{data_dir}/member"
    if (folder := log_folder(data_dir)) != f"{member}/wal":
        files.move(folder, f"{member}/wal")
    for name in files.names_in(member):
        target = made_by_us(f"{member}/{name}") if name.startswith(NEXT_PREFIX) else None
        if target and target.name != IN_PLACE:
            _delete(target)
    files.discard(member, NEXT_PREFIX)


def move(data_dir: str, wal_dir: str | None) -> str:
    """Returns where the old log was set aside."""
    settle(data_dir)
    usual, stamp = f"{data_dir}/member/wal", _unused_stamp(data_dir, wal_dir)
    copy = successor = f"{data_dir}/member/{NEXT_PREFIX}{stamp}"
    if wal_dir:
        # The link comes first, so that the next attempt can find a copy that was cut short.
        copy = f"{wal_dir}/{LOG_PREFIX}{stamp}"
        _link(successor, Target(wal_dir, LOG_PREFIX + stamp))
    try:
        relocate.copy(usual, copy, only=_is_log_file)
        files.sync(os.path.dirname(copy))
    except OSError:
        settle(data_dir)
        raise
    aside = f"{data_dir}/{ASIDE_PREFIX}{stamp}"
    files.move(usual, aside)
    files.move(successor, usual)
    return aside


def _is_log_file(name: str) -> bool:
    """Beside them lie the next file, which is empty, and in an adopted member's folder whatever else was put there."""
    return bool(re.fullmatch(r"[0-9a-f-]+\.wal", name))


def _delete(target: Target) -> None:
    if target.name == IN_PLACE:
        names = files.names_in(target.wal_dir)
        files.discard(target.wal_dir, *(name for name in names if _is_log_file(name) or name in ("0.tmp", "1.tmp")))
    elif os.path.isdir(target.path):
        # `discard` goes by prefix, and a log made in the same second has this name and more.
        files.move(target.path, f"{target.wal_dir}/deleted-{target.name}")
        files.discard(target.wal_dir, f"deleted-{LOG_PREFIX}")


def delete_set_aside(data_dir: str) -> None:
    """The logs that belong to what is set aside in the data folder."""
    for name in files.names_in(data_dir):
        path = f"{data_dir}/{name}"
        inside = [f"{path}/{each}" for each in files.names_in(path)] if name.startswith(data.ASIDE_PREFIX) else []
        for target in filter(None, map(made_by_us, [path] if name.startswith(ASIDE_PREFIX) else inside)):
            _delete(target)
            with contextlib.suppress(OSError):
                os.rmdir(target.wal_dir)
    files.discard(data_dir, ASIDE_PREFIX)


def require_deletable(data_dir: str) -> None:
    """The log holds keys and values, and only the link in the data folder leads to it."""
    link = log_folder(data_dir)
    if (target := target_of(link)) and not (made_by_us(link) and os.path.isdir(link)):
        why = (
            "is not there; is its volume mounted?"
            if made_by_us(link)
            else f"is named by {link}, which root does not own"
        )
        remedy = "Correct that on the host. Or leave out --delete-data, and delete the data and the log yourself."
        raise Failure(f"its write-ahead log, {target.path}, {why}", remedy, kind="refused")
