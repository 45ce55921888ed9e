"""Moving a member from the service that another tool set up to ours, and back."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import stat
from collections.abc import Iterator
from typing import Any

from .. import custody, data, files, lifecycle, processes, supervisors
from ..failure import Failure
from ..processes import Process
from ..site import Site
from . import NOTE_FORMAT, archive_path, keepers, note_path, read_note
from .running import in_pod

# Time for the old service to get the process going. The kubelet is the slowest, and rescans every 20 s.
_LAUNCH_SECONDS = 45
# A unit's runtime folder or private /tmp, a pod's emptyDir, and a container's own file system.
_FLEETING = r"^/(run|proc)/|/systemd-private-|/kubernetes\.io~empty-dir/|/overlay2?/\w+/merged/"


def obstacles(process: Process) -> list[dict[str, str]]:
    """Settings that we cannot carry over, and that the member cannot do without."""
    found = [*_data_obstacles(process)]
    if process.flag("force-new-cluster") == "true":
        remedy = "Drop that setting and restart it now: at any restart it would throw out the other members."
        found.append(("it runs with force-new-cluster", remedy))
    for prefix, port in (("", "client"), ("peer-", "peer")):
        if "https:" in (process.flag(f"listen-{port}-urls") or "") and not process.flag(f"{prefix}cert-file"):
            remedy = "Give the members certificates from one CA with the present tool, then adopt again."
            found.append((f"its {port} port has a certificate that no CA signed ({prefix}auto-tls)", remedy))
    checks_clients = process.flag("cert-file") and process.flag("client-cert-auth") == "true"
    if (
        checks_clients
        and "https:" in (process.flag("listen-client-urls") or "")
        and not process.flag("trusted-ca-file")
    ):
        remedy = "Name your clients' CA in that setting with the present tool, then adopt again."
        found.append(("it asks clients for certificates, but has no trusted-ca-file to carry over", remedy))
    return [{"message": message, "remedy": remedy} for message, remedy in found]


def _data_obstacles(process: Process) -> Iterator[tuple[str, str]]:
    folder, wal = process.flag("data-dir") or "", process.flag("wal-dir")
    if any(re.search(_FLEETING, f"{path}/") for path in (folder, os.path.realpath(folder))):
        remedy = "Save a snapshot now. Then, with the present tool, keep the data in a lasting folder of the host."
        yield f"its data in {folder} may be deleted when its service stops", remedy
    elif wal and os.path.realpath(wal) != os.path.realpath(f"{folder}/member/wal"):
        remedy = f"One member at a time: stop it, move {wal} to {folder}/member/wal, drop the setting, and start it."
        yield "it keeps its write-ahead log apart from its data (wal-dir)", remedy
    elif _holds_no_data(folder):
        remedy = "Its configuration file is unreadable, or has changed since it started. Put that right; adopt again."
        yield f"its settings lead to {folder}, which holds no data", remedy
    elif process.user == "root" and not in_pod(process) and (closed := _closed_above(process)):
        remedy = f"etcdward runs etcd as a user of its own. Run `chmod o+x {closed}`, or move the data elsewhere."
        yield f"its data is inside {closed}, which only root may enter", remedy


def _holds_no_data(folder: str) -> bool:
    """One that cannot be read may belong to some other etcd on the host, and must not end the survey."""
    try:
        return not data.wal_files(folder)
    except OSError:
        return False


def obstacles_to(site: Site, process: Process, keeper: keepers.Keeper) -> list[dict[str, str]]:
    found = obstacles(process)
    if site.service in keepers.names_taken(keeper, keepers.others_than(process)):
        message = f"something else on the host has the service name {site.service}"
        found.append({"message": message, "remedy": "Give the member another `service` in the spec."})
    return found


def _closed_above(process: Process) -> str | None:
    folder = os.path.realpath(process.flag("data-dir") or "/")
    while (folder := os.path.dirname(folder)) != "/":
        with contextlib.suppress(OSError):
            status = os.stat(folder)
            if (status.st_uid, status.st_gid) == (0, 0) and not status.st_mode & stat.S_IXOTH:
                return folder
    return None


def _paths(site: Site, keeper: keepers.Keeper) -> list[str]:
    """Its own files, and any others that are where ours will go."""
    ours = [site.defaults_file, *(path for paths in site.supervisors.values() for path in paths)]
    in_the_way = [path for path in ours if os.path.lexists(path) and not os.path.isdir(path)]
    return list(dict.fromkeys([*keeper["files"], *in_the_way, *keeper["checks"]]))


def _trust(process: Process) -> str:
    path = process.flag("trusted-ca-file")
    return files.certificates_in(path) if path and os.path.isfile(path) else ""


def first_sight(site: Site, process: Process) -> dict[str, Any]:
    found = {"trust": _trust(process), "paths": []}
    try:
        keeper = keepers.identify(process)
    except Failure as failure:
        return {**found, "obstacles": [*obstacles(process), {"message": failure.message, "remedy": failure.remedy}]}
    in_the_way = obstacles_to(site, process, keeper)
    return {**found, "keeper": keeper["label"], "paths": _paths(site, keeper), "obstacles": in_the_way}


def _old_process(site: Site) -> Process:
    process, held_by = supervisors.find_member(site)
    if process is None or held_by:
        raise Failure("the member's old service is not running", "Start it, then run the command again.", kind="retry")
    return process


def _save(site: Site, note: dict[str, Any]) -> None:
    files.replace(note_path(site), json.dumps(note, indent=1) + "\n")


def write_note(site: Site) -> str:
    process = _old_process(site)
    keeper = keepers.identify(process)
    os.makedirs(site.config_dir, 0o755, exist_ok=True)
    # An environment file may hold a password.
    os.makedirs(archive_path(site), 0o700, exist_ok=True)
    paths = _paths(site, keeper)
    for path in paths:
        copy_file(path, f"{archive_path(site)}{path}")
    status = os.stat(site.data_dir)
    note = {
        "format": NOTE_FORMAT,
        "keeper": keeper,
        "paths": paths,
        "trust": _trust(process),
        "data": {"path": site.data_dir, "ids": [status.st_uid, status.st_gid], "mode": stat.S_IMODE(status.st_mode)},
        "runs_as": [
            int(processes.read(process.pid, "status").partition(f"\n{kind}:")[2].split()[0]) for kind in ("Uid", "Gid")
        ],
    }
    _save(site, note)
    return archive_path(site)


def copy_file(source: str, target: str) -> None:
    """Whole or not at all, with its owner and mode. The kubelet and monit skip names that start with a dot."""
    folder, name = os.path.split(target)
    os.makedirs(folder, exist_ok=True)
    temporary, status = f"{folder}/.{name}.new", os.lstat(source)
    files.unlink(temporary)
    shutil.copy2(source, temporary, follow_symlinks=False)
    os.chown(temporary, status.st_uid, status.st_gid, follow_symlinks=False)
    if not os.path.islink(temporary):
        files.sync(temporary)
    files.rename(temporary, target)


def _note(site: Site) -> dict[str, Any]:
    note = read_note(site)
    if note is None:
        raise Failure(f"{note_path(site)} is gone", "Run the command again.")
    return note


def take(site: Site, start: dict[str, Any]) -> dict[str, Any]:
    """One operation, so that an operator who is cut off leaves no member stopped."""
    lifecycle.rehearse(site, start["supervisor"], start["entries"])
    # Afresh, since the other tool may have changed its files; but not from what a broken-off attempt left of them.
    if not _note(site).get("dismissed"):
        write_note(site)
    process, note = _old_process(site), _note(site)
    _save(site, {**note, "dismissed": True})
    keepers.dismiss(note["keeper"], process, f"{site.service}.service")
    files.remove(site, note["paths"])
    return lifecycle.start(site, **start)


def give_back(site: Site) -> None:
    """Right from any point of `take`, and of an earlier `give_back`."""
    note = _note(site)
    for name, supervisor in supervisors.installed(site).items():
        if any(map(supervisors.is_ours, site.supervisors[name])):
            supervisor.stop(site)
            supervisor.unload(site)
    process, held_by = supervisors.find_member(site)
    if held_by:
        raise Failure(f"etcd (pid {process and process.pid}) does not stop", "End it, then run the command again.")
    files.remove(
        site, [*filter(supervisors.is_ours, (site.launcher, site.defaults_file)), site.first_start, site.ledger]
    )
    folder = note["data"]
    # Even under the old etcd, if something has started it again: by then the folder may be our user's.
    with custody.pinned(folder["path"]) as held:
        os.chown(held, *folder["ids"])
        os.chmod(held, folder["mode"])
    data.give_to_ids(folder["path"], (note["runs_as"][0], note["runs_as"][1]))
    keepers.unmask(note["keeper"])
    for path in note["paths"]:
        if not os.path.lexists(path):
            copy_file(f"{archive_path(site)}{path}", path)
    keepers.reinstate(note["keeper"], running=process is not None)
    # A full disk may be why the member failed, and without this the next attempt only keeps the older copies.
    with contextlib.suppress(OSError):
        _save(site, {**note, "dismissed": False})
    processes.wait_until(lambda: supervisors.find_member(site)[0], _LAUNCH_SECONDS)


def finish(site: Site) -> str:
    with contextlib.suppress(FileNotFoundError):
        files.rename(note_path(site), f"{archive_path(site)}/takeover.json")
        files.sync(site.config_dir)
    return archive_path(site)
