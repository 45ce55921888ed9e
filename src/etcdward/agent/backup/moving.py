"""Moving a host's backups to the folder that the spec names. Wherever this is killed, every backup is still listed."""

from __future__ import annotations

import filecmp
import os
import re
import shutil
import tempfile

from etcdward.agent.backup import contents, state, store, upkeep
from etcdward.agent.failure import Failure
from etcdward.agent.os import files
from etcdward.protocol import segments
from etcdward.protocol.backup import BACKUP_ID, SNAPSHOT_ENDING
from etcdward.protocol.site import Site

_FOLDERS = (segments.FOLDER, ".trial")
# Backups, what a killed job left of one, and the jobs' locks.
_OURS = re.compile(
    rf"{BACKUP_ID}({SNAPSHOT_ENDING}|\.json|\.(.*\.)?(partial|partial\.part|new))|\.{BACKUP_ID}\.\d+"
    rf"|\.(take|copy|verify|join)\.lock|{'|'.join(map(re.escape, _FOLDERS))}|{re.escape(store.SCRATCH_PREFIX)}.*"
)


def move(site: Site) -> None:
    usual, wanted, left = site.backup_dir, site.other_backup_dir, site.moved_backup_dir
    assert wanted
    state.claim(site, wanted)
    _clear(site, left, wanted)
    if _is_same_folder(usual, wanted):
        if not os.path.islink(usual):
            _refuse(usual, f"is the same folder as {wanted}")
        os.unlink(usual)
    elif os.path.lexists(usual):
        _check(usual)
        with state.job(site, "take"), state.job(site, "copy"), state.job(site, "verify"), upkeep.held_still(site):
            _copy(site, store.Folder(usual), store.Folder(wanted))
            _copy(site, store.Folder(usual).changes(), store.Folder(wanted).changes())
            files.rename(usual, left)
    os.makedirs(os.path.dirname(usual), exist_ok=True)
    os.symlink(wanted, usual)
    files.sync(os.path.dirname(usual))
    _clear(site, left, wanted)


def _refuse(usual: str, why: str) -> None:
    remedy = "Correct that on the host, or take `backup_dir` out of the spec. No backup was moved."
    raise Failure(f"{usual} must become a link to the new folder, but it {why}", remedy, kind="refused")


def _check(usual: str) -> None:
    if not os.path.isdir(usual):
        _refuse(usual, "leads to no folder; is the volume that holds the backups mounted?")
    if os.path.islink(usual):
        return
    if os.path.ismount(usual):
        _refuse(usual, "is a mount point")
    for name in (name for name in files.names_in(usual) if not _OURS.fullmatch(name)):
        _refuse(usual, f"holds {name}, which is no backup of etcdward's")


def _copy(site: Site, old: store.Folder, new: store.Folder) -> None:
    """In the order of names, a snapshot comes before its manifest."""
    for name, size in sorted(old.sizes().items()):
        source, target = f"{old.path}/{name}", f"{new.path}/{name}"
        is_new_segment = segments.named([name]) and not os.path.exists(target)
        if is_new_segment or re.fullmatch(rf"{BACKUP_ID}({SNAPSHOT_ENDING}|\.json)", name):
            files.make_folder(new.path, 0o700)
            contents.require_room(site, new.path, size)
            new.put(source, name)
            if not filecmp.cmp(source, target, shallow=False):
                new.delete(name)
                raise Failure(f"{target} did not read back as it was written", "Check that disk, and apply again.")


def _clear(site: Site, left: str, wanted: str) -> None:
    """A folder gets this name only once all its backups have been copied."""
    if not _is_same_folder(left, wanted):
        # The recorder went on writing until the folder was renamed.
        _copy(site, store.Folder(left).changes(), store.Folder(wanted).changes())
        for path in (f"{left}/{name}" for name in files.names_in(left) if _OURS.fullmatch(name)):
            (shutil.rmtree if os.path.isdir(path) else os.unlink)(path)
    if os.path.lexists(left):
        (os.unlink if os.path.islink(left) else os.rmdir)(left)


def _is_same_folder(folder: str, wanted: str) -> bool:
    """No path or inode shows that of an export that is mounted twice."""
    with tempfile.NamedTemporaryFile(prefix=store.SCRATCH_PREFIX, dir=wanted) as probe:
        return os.path.exists(f"{folder}/{os.path.basename(probe.name)}")
