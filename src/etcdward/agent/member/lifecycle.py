"""Starting and stopping the member, under whichever supervisor."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from collections.abc import Sequence

from etcdward.agent import supervisors
from etcdward.agent.etcd import credentials, data, endpoints, probes, relocate, wal_link, wal_moving
from etcdward.agent.failure import Failure
from etcdward.agent.member import exits, logs, replaced, returned
from etcdward.agent.os import account, files, http, lock, machine, processes
from etcdward.protocol.operations import Kept
from etcdward.protocol.site import Entry, Service, Site

# A joining member asks each peer for the membership, 10 s at most, before it writes anything.
_FIRST_WRITE_SECONDS = 90
# A launcher that tests for the lock holds it for a moment.
_LOCK_SECONDS = 5
# Less than the 7 s that members lose by loading at the same time.
_TURN_SECONDS = 6
_RAFT_SNAPSHOT = r"[0-9a-f]{16}-[0-9a-f]{16}\.snap"


def start(site: Site, service: Service, restart: bool, bootstrap: list[str] | None = None) -> Kept:
    """Run the member by these service files. Whether it then lives and serves is for the next observation to say."""
    supervisor, entries, data_folder = service.supervisor, service.entries, service.data_folder
    if replaced.read(site) is not None:
        raise Failure("a restore or recovery has replaced its cluster", "See `etcdward status`.", kind="refused")
    machine.require_mounts(service)
    old, new = data.location(site), data_folder.path
    moving = os.path.realpath(old) != os.path.realpath(new) and bool(data.wal_files(old))
    if not bootstrap and not data.wal_files(old):
        remedy = f"Put the data back, or rebuild the member: etcdward apply --replace {site.name}"
        raise Failure(f"{old} holds no data", remedy, kind="refused")
    if moving:
        # Before the folder is given to our user, which would lock out whoever has data in it.
        relocate.check_vacant(old, new)
        relocate.check_room(old, new)
    wal_dir = service.wal_folder.path if service.wal_folder else None
    moving_log = wal_link.wal_dir_of(old) != wal_dir and bool(data.wal_files(old))
    if moving_log:
        wal_moving.check_room(old, wal_dir or new)
    files.write(site, [*filter(None, (data_folder, service.wal_folder))])
    chosen = supervisors.named(supervisor)
    process, held_by = supervisors.find_member(site)
    if process and held_by == supervisor and not restart:
        # Its supervisor brought it back since it was observed.
        return Kept()
    rehearse(site, service)
    evicted = stop_all(site)
    unload_others(site, supervisor)
    wal_moving.settle(old)
    aside = relocate.move(site, old, new) if moving else None
    if moving_log:
        old_log = wal_moving.move(new, wal_dir)
        aside = aside or old_log
    if data_folder.owner:
        data.give_to(new, data_folder.owner, wal_dir)
    logs.prepare_log_file(site)
    logs.mark(site, supervisor)
    if bootstrap and not data.wal_files(new):
        _start_empty(site, chosen, service, bootstrap)
    else:
        _launch(site, chosen, entries)
    _note_data(site, new)
    return Kept(aside, evicted)


def rehearse(site: Site, service: Service) -> None:
    chosen = supervisors.named(service.supervisor)
    if isinstance(chosen, supervisors.RunsImages):
        chosen.rehearse(site, service.entries)


def _install(site: Site, chosen: supervisors.Supervisor, entries: Sequence[Entry]) -> None:
    files.write(site, chosen.stamped(site, entries) if isinstance(chosen, supervisors.RunsImages) else entries)
    chosen.load(site)
    # Several supervisors share these two, so they go with none of them.
    files.remove(site, list({site.launcher, site.defaults_file} - {entry.path for entry in entries}))


def _launch(site: Site, chosen: supervisors.Supervisor, entries: Sequence[Entry]) -> bool:
    _install(site, chosen, entries)
    exits.forget(site)
    if not chosen.start(site):
        return False
    _await_process(site, chosen)
    return True


def _await_process(site: Site, chosen: supervisors.Supervisor) -> None:
    if not processes.wait_until(lambda: supervisors.find_member(site)[0], 0.2):
        processes.wait_until(
            lambda: supervisors.find_member(site)[0] or not chosen.launching(site), chosen.LAUNCH_SECONDS
        )


def _start_empty(site: Site, chosen: supervisors.Supervisor, service: Service, bootstrap: list[str]) -> None:
    """The flags that let etcd start empty exist only for this moment, and never in its saved settings."""
    entries, data_dir, wal = service.entries, service.data_folder.path, service.wal_folder
    # An earlier first start may have left a blank database, which names a cluster that never came to be.
    data.set_aside(data_dir)
    files.unlink(site.ledger)
    if wal:
        log = wal_moving.link_new(data_dir, wal.path, account.ids_of(wal.owner, wal.group))
        bootstrap = [*bootstrap, f"--wal-dir={log}"]
    if isinstance(chosen, supervisors.RunsImages):
        chosen.seed(site, entries, bootstrap)
        if data.wal_files(data_dir):
            _launch(site, chosen, entries)
        return
    files.replace(site.first_start, "".join(f"{arg}\n" for arg in bootstrap), 0o644)
    try:
        # The launcher heeds the file only under this lock, which ends even if we are killed.
        with lock.held(site.first_start, _LOCK_SECONDS):
            if _launch(site, chosen, entries):
                processes.wait_until(
                    lambda: data.wal_files(data_dir) or not supervisors.find_member(site)[0], _FIRST_WRITE_SECONDS
                )
    finally:
        files.unlink(site.first_start)
    if not data.wal_files(data_dir):
        chosen.stop(site)


def await_loaded(site: Site) -> None:
    """Until the member answers its peers or has ended; but a long load holds nobody up."""

    def loaded() -> bool:
        process = supervisors.find_member(site)[0]
        return process is None or probes.health(site, process).silence != "loading"

    processes.wait_until(loaded, _TURN_SECONDS)


def await_raft_snapshot(site: Site, index: int, patience: float) -> None:
    """Until etcd has saved one that covers its log up to `index`. Each is named for its term and index."""

    def newest() -> int:
        names = files.names_in(f"{data.location(site)}/member/snap")
        return max((int(name[17:33], 16) for name in names if re.fullmatch(_RAFT_SNAPSHOT, name)), default=0)

    processes.wait_until(lambda: newest() >= index or not supervisors.find_member(site)[0], patience)
    if newest() < index:
        evidence = [f"its newest is at index {newest()}, and its log had reached {index}"]
        remedy = f"See `etcdward logs {site.name}`, then run the command again."
        raise Failure("etcd took no raft snapshot, which the upgrade needs", remedy, evidence)


def _note_data(site: Site, data_dir: str) -> None:
    member_id = data.identity(data_dir).member_id if data.wal_files(data_dir) else None
    ledger = data.read_ledger(site)
    if member_id and (ledger.member_id, ledger.data_dir) != (member_id, data_dir):
        data.write_ledger(site, member_id=member_id, data_dir=data_dir)


def repair(site: Site, service: Service) -> Kept:
    evicted = returned.evict(site)
    unload_others(site, service.supervisor)
    _install(site, supervisors.named(service.supervisor), service.entries)
    files.unlink(site.first_start)
    _note_data(site, data.location(site))
    return Kept(service_files=evicted)


def unload_others(site: Site, keep: str | None) -> None:
    """Before another supervisor's files are written, so that two never hold the member."""
    for name, supervisor in supervisors.installed(site).items():
        if name != keep:
            supervisor.unload(site)


def stop_all(site: Site) -> str | None:
    """Where the files of another tool's service were put, if one had come back."""
    evicted = returned.evict(site)
    for supervisor in supervisors.installed(site).values():
        supervisor.stop(site)
    process = supervisors.find_member(site)[0]
    if process:
        remedy = "See what runs it and why it does not end (a stalled disk holds even a killed process)."
        raise Failure(f"etcd (pid {process.pid}) is still running after it was told to stop", remedy)
    return evicted


def stop(site: Site) -> None:
    stop_all(site)


def stop_replaced(site: Site, generation: int) -> None:
    """The mark comes first, so that nothing starts it again. Its clients get no grace: they are writing to it."""
    process, earlier = supervisors.find_member(site)[0], replaced.read(site)
    replaced.mark(site, generation, earlier.revision if earlier else None)

    def kill() -> None:
        if process:
            stood_at = {}
            with contextlib.suppress(OSError):
                identity = credentials.client_identity(site, process)
                stood_at = probes.parse_metrics(http.request(endpoints.metrics_url(process), "/metrics", identity)[2])
            processes.send_signal(process.pid, signal.SIGKILL)
            replaced.mark(site, generation, stood_at.get("revision"))
            processes.wait_until(lambda: processes.ended(process.pid), _TURN_SECONDS)

    try:
        returned.evict(site, first=kill)
    except Failure:
        kill()
    stop_all(site)
    # Another tool's service does not look for the mark, and nor does a start script from before there was one.
    if returned.paths(site) or site.replaced not in (files.read_text(site.launcher) or ""):
        for supervisor in supervisors.installed(site).values():
            if supervisor.enabled(site):
                supervisor.unload(site)


def set_aside(site: Site) -> Kept:
    stop_all(site)
    aside = data.set_aside(data.location(site))
    files.remove(site, [site.first_start, site.ledger, site.replaced, site.probation])
    return Kept(aside)
