"""Moving a member from the service that another tool set up to ours, and back."""

from __future__ import annotations

import contextlib
import os
import re
import stat
from collections.abc import Iterator

from etcdward.agent import supervisors
from etcdward.agent.etcd import data, wal_moving
from etcdward.agent.etcd.running import in_pod
from etcdward.agent.failure import Failure
from etcdward.agent.member import lifecycle
from etcdward.agent.member.takeover_note import archive_path, read_note
from etcdward.agent.os import custody, files, processes
from etcdward.agent.os.processes import Process
from etcdward.agent.supervisors import foreign, service_files
from etcdward.protocol.adopt import DataFolder, ServiceDefinition, TakeoverNote
from etcdward.protocol.facts import OldService, Trouble
from etcdward.protocol.operations import Kept
from etcdward.protocol.site import Service, Site
from etcdward.protocol.values import replace

# A unit's runtime folder or private /tmp, a pod's emptyDir, and a container's own file system.
_FLEETING = r"^/(run|proc)/|/systemd-private-|/kubernetes\.io~empty-dir/|/overlay2?/\w+/merged/"


def obstacles(process: Process) -> tuple[Trouble, ...]:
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
    return tuple(Trouble(*each) for each in found)


def wal_dir_of(process: Process) -> str | None:
    """Where a flag or a link puts its write-ahead log, if that is not with the rest of its data."""
    usual = f"{os.path.realpath(process.flag('data-dir') or '/')}/member/wal"
    wal_dir = process.flag("wal-dir") or os.path.realpath(usual)
    return None if os.path.realpath(wal_dir) == usual else wal_dir


def _data_obstacles(process: Process) -> Iterator[tuple[str, str]]:
    folder, wal_dir = process.flag("data-dir") or "", wal_dir_of(process)
    for each in filter(None, (folder, wal_dir)):
        if any(re.search(_FLEETING, f"{path}/") for path in (each, os.path.realpath(each))):
            remedy = "Save a snapshot now. Then, with the present tool, keep the data in a lasting folder of the host."
            yield f"its data in {each} may be deleted when its service stops", remedy
            return
        if process.user == "root" and not in_pod(process) and (closed := _closed_above(each)):
            remedy = f"etcdward runs etcd as a user of its own. Run `chmod o+x {closed}`, or move the data elsewhere."
            yield f"its data is inside {closed}, which only root may enter", remedy
            return
    if _holds_no_log(wal_dir or f"{folder}/member/wal"):
        remedy = "Its configuration file is unreadable, or has changed since it started. Put that right; adopt again."
        yield f"its settings lead to {wal_dir or folder}, which holds no data", remedy


def _holds_no_log(folder: str) -> bool:
    """One that cannot be read may belong to some other etcd on the host, and must not end the survey."""
    try:
        return not data.wal_files_in(folder)
    except OSError:
        return False


def obstacles_to(site: Site, process: Process, definition: ServiceDefinition) -> tuple[Trouble, ...]:
    found = obstacles(process)
    if site.service in foreign.names_taken(definition, foreign.others_than(process)):
        message = f"something else on the host has the service name {site.service}"
        found += (Trouble(message, "Give the member another `service` in the spec."),)
    # The old service could not take back a member whose log had moved.
    wal_dir = wal_dir_of(process)
    if (wal_dir and os.path.realpath(wal_dir)) != (site.wal_dir and os.path.realpath(site.wal_dir)):
        remedy = f'Set wal_dir = "{wal_dir}" in the spec' if wal_dir else "Take `wal_dir` out of the spec"
        message = f"its write-ahead log is in {wal_dir or 'its data folder'}, and the spec would move it"
        found += (Trouble(message, f"{remedy}. You can move the log after the takeover."),)
    return found


def _closed_above(path: str) -> str | None:
    folder = os.path.realpath(path)
    while (folder := os.path.dirname(folder)) != "/":
        with contextlib.suppress(OSError):
            status = os.stat(folder)
            if (status.st_uid, status.st_gid) == (0, 0) and not status.st_mode & stat.S_IXOTH:
                return folder
    return None


def _paths(site: Site, definition: ServiceDefinition) -> tuple[str, ...]:
    """Its own files, and any others that are where ours will go."""
    ours = [site.defaults_file, *(path for paths in site.supervisors.values() for path in paths)]
    in_the_way = [path for path in ours if os.path.lexists(path) and not os.path.isdir(path)]
    return tuple(dict.fromkeys([*definition.files, *in_the_way, *definition.checks]))


def _trust(process: Process) -> str:
    path = process.flag("trusted-ca-file")
    return files.certificates_in(path) if path and os.path.isfile(path) else ""


def first_sight(site: Site, process: Process) -> OldService:
    try:
        definition = foreign.identify(process)
    except Failure as failure:
        return OldService(obstacles=(*obstacles(process), failure.trouble()), trust=_trust(process))
    in_the_way = obstacles_to(site, process, definition)
    return OldService(definition.label, obstacles=in_the_way, trust=_trust(process), paths=_paths(site, definition))


def _old_process(site: Site) -> Process:
    process, held_by = supervisors.find_member(site)
    if process is None or held_by:
        raise Failure("the member's old service is not running", "Start it, then run the command again.", kind="retry")
    return process


def _save(site: Site, note: TakeoverNote) -> None:
    files.replace(site.takeover_note, files.json_text(note, indent=1))


def write_note(site: Site) -> None:
    process = _old_process(site)
    definition = foreign.identify(process)
    os.makedirs(site.config_dir, 0o755, exist_ok=True)
    # An environment file may hold a password.
    os.makedirs(archive_path(site), 0o700, exist_ok=True)
    paths = _paths(site, definition)
    for path in paths:
        files.copy_file(path, f"{archive_path(site)}{path}")
    if site.wal_dir and wal_dir_of(process):
        wal_moving.link_in_place(site.data_dir, site.wal_dir)
    folder, log = _as_it_is(site.data_dir), _as_it_is(site.wal_dir) if site.wal_dir else None
    state = processes.read(process.pid, "status")
    user, group = (int(state.partition(f"\n{kind}:")[2].split()[0]) for kind in ("Uid", "Gid"))
    _save(site, TakeoverNote(definition, paths, _trust(process), folder, (user, group), log=log))


def _as_it_is(folder: str) -> DataFolder:
    status = os.stat(folder)
    return DataFolder(folder, (status.st_uid, status.st_gid), stat.S_IMODE(status.st_mode))


def _note(site: Site) -> TakeoverNote:
    note = read_note(site)
    if note is None:
        raise Failure(f"{site.takeover_note} is gone", "Run the command again.")
    return note


def take(site: Site, service: Service) -> Kept:
    """One operation, so that an operator who is cut off leaves no member stopped."""
    lifecycle.rehearse(site, service)
    # Afresh, since the other tool may have changed its files; but not from what a broken-off attempt left of them.
    if not _note(site).dismissed:
        write_note(site)
    process, note = _old_process(site), _note(site)
    _save(site, replace(note, dismissed=True))
    foreign.dismiss(note.definition, process, f"{site.service}.service")
    files.remove(site, note.paths)
    return lifecycle.start(site, service, restart=True)


def give_back(site: Site) -> None:
    """Right from any point of `take`, and of an earlier `give_back`."""
    note = _note(site)
    for name, supervisor in supervisors.installed(site).items():
        if any(map(service_files.is_ours, site.supervisors[name])):
            supervisor.stop(site)
            supervisor.unload(site)
    process, held_by = supervisors.find_member(site)
    if held_by:
        raise Failure(f"etcd (pid {process and process.pid}) does not stop", "End it, then run the command again.")
    files.remove(
        site, [*filter(service_files.is_ours, (site.launcher, site.defaults_file)), site.first_start, site.ledger]
    )
    # Even under the old etcd, if something has started it again: by then the folder may be our user's.
    for folder in filter(None, (note.data, note.log)):
        with custody.pinned(folder.path) as held:
            os.chown(held, *folder.ids)
            os.chmod(held, folder.mode)
    data.give_to_ids(note.data.path, note.runs_as, note.log.path if note.log else None)
    foreign.unmask(note.definition)
    for path in note.paths:
        if not os.path.lexists(path):
            files.copy_file(f"{archive_path(site)}{path}", path)
    foreign.reinstate(note.definition, running=process is not None)
    # A full disk may be why the member failed, and without this the next attempt only keeps the older copies.
    with contextlib.suppress(OSError):
        _save(site, replace(note, dismissed=False))
    processes.wait_until(
        lambda: supervisors.find_member(site)[0], supervisors.named(note.definition.kind).LAUNCH_SECONDS
    )


def finish(site: Site) -> str:
    with contextlib.suppress(FileNotFoundError):
        files.rename(site.takeover_note, f"{archive_path(site)}/takeover.json")
        files.sync(site.config_dir)
    return archive_path(site)
