"""One small file that holds a host's backup settings and how its jobs last ended."""

from __future__ import annotations

import contextlib
import json
import os
import re
import time
from collections.abc import Iterator
from typing import Any

from .. import files, lock
from ..failure import Failure
from ..site import Site

FORMAT = 1
State = dict[str, Any]

# Its holder only rewrites one small file.
_CHANGE_SECONDS = 60
# Long enough for another job to save, or to try, 8 GiB on a slow disk.
_JOB_SECONDS = 3600

_POSITIVE = range(1, 1 << 60)
_TEXT = re.compile(".+")
_SETTINGS = {
    "cluster": _TEXT,
    "every": _POSITIVE,
    "keep": _POSITIVE,
    "verify_every": _POSITIVE,
    "scheduled": bool,
    "to": (_TEXT, None),
    "rclone_config": (files.PATH, None),
    "defrag?": ({"threshold": _POSITIVE, "least_gain": _POSITIVE, "every": _POSITIVE}, None),
}
_STATE = {
    "format": FORMAT,
    "settings?": (_SETTINGS, None),
    "since?": float,
    "done?": {"*": {"id": _TEXT, "time": float, "cluster_id": str}},
    "failed?": {"*": {"time": float, "message": str, "remedy": str, "evidence?": [str]}},
    "ca_copy?": ({"name": _TEXT, "authority": str, "salt": str, "check": str}, None),
    "offered?": (list, None),
    "off_host?": bool,
    "defrag_looked?": float,
}
_CHARTER = {"name?": str, "cluster_id?": (str, None), "seats?": [{"name": str}]}


def path(site: Site) -> str:
    """Not among the backups, so that it can say when their disk is full."""
    return f"{site.config_dir}/backups.json"


def lock_path(site: Site) -> str:
    """A file of its own: whoever can read a file or folder can lock it, and so hold up every backup."""
    return f"{site.config_dir}/.backups.lock"


def ca_copy_path(site: Site) -> str:
    return f"{site.config_dir}/ca-copy.sealed"


def read(site: Site) -> State:
    """A file that cannot be understood reads as empty: `status` says so, and `apply` writes it anew."""
    empty: State = {"format": FORMAT, "settings": None, "since": 0, "done": {}, "failed": {}, "ca_copy": None}
    return {**empty, **(files.understood(files.read_text(path(site)), _STATE) or {})}


def offer(known: State, backup: str) -> list[str | None]:
    """What the destination should have had its chance at. When this changes, it is time to copy."""
    return [backup, known["ca_copy"] and known["ca_copy"]["name"]]


def charter(site: Site) -> dict[str, Any]:
    record = files.understood(files.read_text(site.record) or "{}", {"charter?": _CHARTER})
    if record is None:
        raise Failure(f"{site.record} is damaged", "See `etcdward status`.", kind="refused")
    return dict(record.get("charter", {}))


@contextlib.contextmanager
def changing(site: Site) -> Iterator[State]:
    with lock.held(lock_path(site), _CHANGE_SECONDS):
        state = read(site)
        yield state
        files.replace(path(site), json.dumps(state) + "\n")


def claim(site: Site, folder: str) -> None:
    """Make a folder for backups, unless it is there. The service user must not be able to forge or divert them."""
    from ..custody import require_out_of_reach

    why = "Root keeps backups there"
    require_out_of_reach(folder, site.user, why)
    if not os.path.isdir(folder):
        files.make_folder(folder, 0o700)
        # In a folder like /var/tmp, someone may have been quicker.
        require_out_of_reach(folder, site.user, why)


def note_done(site: Site, job: str, manifest: dict[str, Any], **more: object) -> None:
    # The work stands even if this cannot be written; `status` then errs on the side of alarm.
    with contextlib.suppress(OSError), changing(site) as state:
        last = state["done"].get(job)
        if not (last and manifest["time"] < last["time"] <= time.time()):
            state["done"][job] = {key: manifest[key] for key in ("id", "time", "cluster_id")}
        state["failed"].pop(job, None)
        state.update(more)


def note_failure(site: Site, job: str, failure: Failure) -> None:
    with contextlib.suppress(OSError), changing(site) as state:
        told = {"message": failure.message, "remedy": failure.remedy, "evidence": failure.evidence[-3:]}
        state["failed"][job] = {"time": time.time(), **told}


@contextlib.contextmanager
def job(site: Site, name: str) -> Iterator[None]:
    """One of each job at a time, whether scheduled or asked for. The host's lock stays free for `apply`."""
    try:
        claim(site, site.backup_dir)
        with lock.held(f"{site.backup_dir}/.{name}.lock", _JOB_SECONDS):
            yield
    except OSError as error:
        raise Failure(f"the host refused to {name} a backup", "Correct that on the host.", [str(error)]) from None
