"""Moving a stopped member's data to another folder: copy, verify, switch, set the old aside."""

from __future__ import annotations

import contextlib
import filecmp
import os
import shutil

from . import data, files
from .failure import Failure
from .site import Site

_INCOMING = "member.incoming"
# The member goes on writing until it is stopped, and must be able to once it is back.
_HEADROOM = 1.2


def _size(folder: str) -> int:
    """etcd may delete a file while we count."""
    total = 0
    for name in _files_under(folder):
        with contextlib.suppress(FileNotFoundError):
            total += os.lstat(f"{folder}/{name}").st_size
    return total


def check_room(old: str, new: str) -> None:
    volume = new
    while not os.path.exists(volume):
        volume = os.path.dirname(volume)
    needed = _size(f"{old}/member")
    # What an interrupted copy left is deleted before the next begins.
    free = shutil.disk_usage(volume).free + _size(f"{new}/{_INCOMING}")
    if free < needed * _HEADROOM:
        message = f"{new} has {free >> 20} MiB free, too little for the {needed >> 20} MiB of data in {old}"
        raise Failure(message, "Make room there, or choose another data_dir.", kind="refused")


def check_vacant(old: str, new: str) -> None:
    """A stale copy of this very member is what an interrupted move leaves; anything else is someone's data."""
    if f"{os.path.realpath(new)}/".startswith(f"{os.path.realpath(old)}/member/"):
        raise Failure(f"{new} is inside the data that would move", "Choose another data_dir.", kind="refused")
    if not data.wal_files(new):
        return
    found = data.identity(new)
    if not found or found != data.identity(old):
        evidence = ["member {member_id} of cluster {cluster_id}".format(**found)] if found else []
        remedy = f"Move {new}/member away, or choose another data_dir."
        raise Failure(f"{new} already holds another member's data", remedy, evidence, "refused")


def move(site: Site, old: str, new: str) -> str:
    member_id = data.identity(old).get("member_id")
    data.write_ledger(site, member_id=member_id, data_dir=old)
    incoming = f"{new}/{_INCOMING}"
    shutil.rmtree(incoming, ignore_errors=True)
    try:
        _copy(f"{old}/member", incoming)
    except OSError:
        shutil.rmtree(incoming, ignore_errors=True)
        raise
    data.set_aside(new)
    files.rename(incoming, f"{new}/member")
    aside = data.aside_name(old)
    data.write_ledger(site, member_id=member_id, data_dir=old, moving_to=new, aside=aside)
    files.rename(f"{old}/member", aside)
    data.write_ledger(site, member_id=member_id, data_dir=new)
    return aside


def _copy(source: str, target: str) -> None:
    shutil.copytree(source, target, symlinks=True)
    for name in _files_under(source):
        if os.path.islink(f"{source}/{name}"):
            raise OSError(f"{source}/{name} is a link, which etcd never makes; replace it by what it points to")
        files.sync(f"{target}/{name}")
        if not filecmp.cmp(f"{source}/{name}", f"{target}/{name}", shallow=False):
            raise OSError(f"the copy of {source}/{name} differs from the original")
    for folder, _, _ in os.walk(target):
        files.sync(folder)


def _files_under(folder: str) -> list[str]:
    return [
        os.path.relpath(f"{parent}/{name}", folder)
        for parent, folders, names in os.walk(folder)
        for name in names + [name for name in folders if os.path.islink(f"{parent}/{name}")]
    ]
