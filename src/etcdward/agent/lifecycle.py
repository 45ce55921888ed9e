"""Starting, stopping and retiring the member, under whichever supervisor."""

from __future__ import annotations

import contextlib
import os
import re
import signal
from typing import Any

from . import (
    backup,
    data,
    exits,
    files,
    incumbent,
    logs,
    machine,
    probes,
    processes,
    releases,
    replaced,
    supervisors,
    watchdog,
)
from .failure import Failure
from .incumbent import returned
from .site import Site

# Time for a supervisor to get the process going. The kubelet is the slowest, and rescans every 20 s.
_LAUNCH_SECONDS = 45
# A joining member asks each peer for the membership, 10 s at most, before it writes anything.
_FIRST_WRITE_SECONDS = 90
# Less than the 7 s that members lose by loading at the same time.
_TURN_SECONDS = 6
_RAFT_SNAPSHOT = r"[0-9a-f]{16}-[0-9a-f]{16}\.snap"


def start(
    site: Site,
    supervisor: str,
    entries: list[dict[str, Any]],
    data_folder: dict[str, Any],
    require_mount: str | None,
    restart: bool,
    bootstrap: list[str] | None = None,
) -> dict[str, Any]:
    """Run the member by these service files. Whether it then lives and serves is for the next observation to say."""
    if replaced.read(site) is not None:
        raise Failure("a restore or recovery has replaced its cluster", "See `etcdward status`.", kind="refused")
    if require_mount and not machine.is_mounted(require_mount):
        raise Failure(f"{require_mount} is not mounted", "Mount it, then run the command again.", kind="refused")
    old, new = data.location(site), data_folder["path"]
    moving = os.path.realpath(old) != os.path.realpath(new) and bool(data.wal_files(old))
    if not bootstrap and not data.wal_files(old):
        remedy = f"Put the data back, or rebuild the member: etcdward apply --replace {site.name}"
        raise Failure(f"{old} holds no data", remedy, kind="refused")
    if moving:
        from . import relocate

        # Before the folder is given to our user, which would lock out whoever has data in it.
        relocate.check_vacant(old, new)
        relocate.check_room(old, new)
    files.write(site, [data_folder])
    chosen = supervisors.named(supervisor)
    process, held_by = supervisors.find_member(site)
    if process and held_by == supervisor and not restart:
        # Its supervisor brought it back since it was observed.
        return {}
    rehearse(site, supervisor, entries)
    evicted = _stop_all(site)
    _unload_others(site, supervisor)
    aside = relocate.move(site, old, new) if moving else None
    if data_folder["owner"]:
        data.give_to(new, data_folder["owner"])
    logs.prepare_log_file(site)
    logs.mark(site, supervisor)
    if bootstrap and not data.wal_files(new):
        _start_empty(site, chosen, entries, new, bootstrap)
    else:
        _launch(site, chosen, entries)
    _note_data(site, new)
    return {"set_aside": aside, "evicted": evicted}


def rehearse(site: Site, supervisor: str, entries: list[dict[str, Any]]) -> None:
    chosen = supervisors.named(supervisor)
    if isinstance(chosen, supervisors.RunsImages):
        chosen.rehearse(site, entries)


def _install(site: Site, chosen: supervisors.Supervisor, entries: list[dict[str, Any]]) -> None:
    files.write(site, chosen.stamped(site, entries) if isinstance(chosen, supervisors.RunsImages) else entries)
    chosen.load(site)
    # Several supervisors share these two, so they go with none of them.
    files.remove(site, list({site.launcher, site.defaults_file} - {entry["path"] for entry in entries}))


def _launch(site: Site, chosen: supervisors.Supervisor, entries: list[dict[str, Any]]) -> bool:
    _install(site, chosen, entries)
    exits.forget(site)
    if not chosen.start(site):
        return False
    _await_process(site, chosen)
    return True


def _await_process(site: Site, chosen: supervisors.Supervisor) -> None:
    if not processes.wait_until(lambda: supervisors.find_member(site)[0], 0.2):
        processes.wait_until(lambda: supervisors.find_member(site)[0] or not chosen.launching(site), _LAUNCH_SECONDS)


def _start_empty(
    site: Site, chosen: supervisors.Supervisor, entries: list[dict[str, Any]], data_dir: str, bootstrap: list[str]
) -> None:
    """The flags that let etcd start empty exist only for this moment, and never in its saved settings."""
    # An earlier first start may have left a blank database, which names a cluster that never came to be.
    data.set_aside(data_dir)
    files.unlink(site.ledger)
    if isinstance(chosen, supervisors.RunsImages):
        chosen.seed(site, entries, bootstrap)
        if data.wal_files(data_dir):
            _launch(site, chosen, entries)
        return
    files.replace(site.first_start, "".join(f"{arg}\n" for arg in bootstrap), 0o644)
    try:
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
        return process is None or probes.health(site, process).get("silence") != "loading"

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
    member_id = data.identity(data_dir).get("member_id") if data.wal_files(data_dir) else None
    ledger = data.read_ledger(site)
    if member_id and (ledger.get("member_id"), ledger.get("data_dir")) != (member_id, data_dir):
        data.write_ledger(site, member_id=member_id, data_dir=data_dir)


def repair(site: Site, supervisor: str, entries: list[dict[str, Any]]) -> dict[str, Any]:
    evicted = returned.evict(site)
    _unload_others(site, supervisor)
    _install(site, supervisors.named(supervisor), entries)
    files.unlink(site.first_start)
    _note_data(site, data.location(site))
    return {"evicted": evicted}


def _unload_others(site: Site, keep: str | None) -> None:
    """Before another supervisor's files are written, so that two never hold the member."""
    for name, supervisor in supervisors.installed(site).items():
        if name != keep:
            supervisor.unload(site)


def _stop_all(site: Site) -> str | None:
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
    _stop_all(site)


def stop_replaced(site: Site, generation: int) -> None:
    """The mark comes first, so that nothing starts it again. Its clients get no grace: they are writing to it."""
    process, revision = supervisors.find_member(site)[0], (replaced.read(site) or {}).get("revision")
    replaced.mark(site, generation, revision)

    def kill() -> None:
        if process:
            stood_at = {}
            with contextlib.suppress(OSError):
                identity = probes.client_identity(site, process)
                stood_at = probes.parse_metrics(probes.request(probes.metrics_url(process), "/metrics", identity)[2])
            processes.send_signal(process.pid, signal.SIGKILL)
            replaced.mark(site, generation, stood_at.get("revision"))
            processes.wait_until(lambda: processes.ended(process.pid), _TURN_SECONDS)

    try:
        returned.evict(site, first=kill)
    except Failure:
        kill()
    _stop_all(site)
    # Another tool's service does not look for the mark, and nor does a start script from before there was one.
    if returned.paths(site) or site.replaced not in (files.read_text(site.launcher) or ""):
        for supervisor in supervisors.installed(site).values():
            if supervisor.enabled(site):
                supervisor.unload(site)


def set_aside(site: Site) -> dict[str, Any]:
    _stop_all(site)
    aside = data.set_aside(data.location(site))
    files.remove(site, [site.first_start, site.ledger, site.replaced, site.probation])
    return {"set_aside": aside}


def retire(site: Site, delete_data: bool) -> dict[str, Any]:
    """The record goes last: while it is there, a second run knows that the rest is ours to remove."""
    watchdog.remove(site)
    backup.remove(site, delete_data)
    _stop_all(site)
    _unload_others(site, None)
    data_dir = data.location(site)
    aside = data.set_aside(data_dir)
    if delete_data:
        _delete_data(data_dir)
    ours = [link for link in site.links if os.path.islink(link) and os.readlink(link).startswith(site.install_dir)]
    pki = [f"{site.pki_dir}/{name}" for name in files.names_in(site.pki_dir)]
    keys = [path for path in pki if _is_ours(os.path.basename(path))]
    files.remove(site, [*ours, *keys, site.admin_password, site.launcher, site.defaults_file, site.first_start])
    releases.prune(site, list(releases.installed(site)))
    exits.remove(site)
    files.remove(site, [incumbent.note_path(site), site.probation, site.replaced, site.ledger, site.record])
    empty = [site.pki_dir, site.config_dir]
    if site.folder:
        files.remove(site, [site.lock, *([site.log] if delete_data else [])])
        empty += [os.path.dirname(site.links[0]), site.install_dir, site.folder, os.path.dirname(site.folder)]
    for folder in empty:
        with contextlib.suppress(OSError):
            os.rmdir(folder)
    return {"set_aside": None if delete_data else aside}


def _is_ours(name: str) -> bool:
    return bool(re.fullmatch(r"(server|peer|admin)\.pem|ca-[0-9a-f]{16}\.key|trust-[0-9a-f]{16}\.crt", name))


def _delete_data(data_dir: str) -> None:
    files.discard(data_dir, data.ASIDE_PREFIX, "member.incoming")
    with contextlib.suppress(OSError):
        os.rmdir(data_dir)
