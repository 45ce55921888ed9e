"""One small file that holds a host's backup settings and how its jobs last ended."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator
from typing import Any

from .. import files
from ..failure import Failure
from ..site import Site

FORMAT = 1
State = dict[str, Any]


def path(site: Site) -> str:
    """Not among the backups, so that it can say when their disk is full."""
    return f"{site.config_dir}/backups.json"


def ca_copy_path(site: Site) -> str:
    return f"{site.config_dir}/ca-copy.sealed"


def read(site: Site) -> State:
    """A file that cannot be understood reads as empty: `status` says so, and `apply` writes it anew."""
    empty: State = {"format": FORMAT, "settings": None, "since": 0, "done": {}, "failed": {}, "ca_copy": None}
    with contextlib.suppress(ValueError, TypeError, KeyError):
        found = json.loads(files.read_text(path(site)) or "")
        if found["format"] == FORMAT:
            return {**empty, **found}
    return empty


def offer(known: State, backup: str) -> list[str | None]:
    """What the destination should have had its chance at. When this changes, it is time to copy."""
    return [backup, known["ca_copy"] and known["ca_copy"]["name"]]


def charter(site: Site) -> dict[str, Any]:
    return dict(json.loads(files.read_text(site.record) or "{}").get("charter", {}))


@contextlib.contextmanager
def changing(site: Site) -> Iterator[State]:
    folder = os.open(site.config_dir, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        state = read(site)
        yield state
        files.replace(path(site), json.dumps(state) + "\n")
    finally:
        os.close(folder)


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
        os.makedirs(os.path.dirname(site.backup_dir), exist_ok=True)
        os.makedirs(site.backup_dir, 0o700, exist_ok=True)
        with open(os.open(f"{site.backup_dir}/.{name}.lock", os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)) as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise Failure(f"the host refused to {name} a backup", "Correct that on the host.", [str(error)]) from None
