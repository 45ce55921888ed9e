"""Everything that planning needs to know about this host, in one answer."""

from __future__ import annotations

import os
import re
import time

from etcdward.agent import supervisors
from etcdward.agent.adopt import old_service
from etcdward.agent.backup import state
from etcdward.agent.etcd import connections, credentials, data, neighbours, probes, releases
from etcdward.agent.member import exits, probation, replaced, requests, returned
from etcdward.agent.os import account, files, http, lock, machine, processes
from etcdward.agent.os.processes import Process
from etcdward.agent.supervisors import service_files
from etcdward.agent.watchdog import inspection
from etcdward.agent.watchdog.places import Places
from etcdward.protocol.certificates import HostFile, IssuedFile
from etcdward.protocol.facts import FileFact, Look, Machine, Platform, Report, Reservation
from etcdward.protocol.site import CA_FILE, DER, Site
from etcdward.protocol.values import replace

# A pipe takes this much without a reader, and a certificate is far smaller.
_PIPE_BYTES = 1 << 14


def observe(site: Site, peers: list[str], holder: str | None, patience: float, dial: bool) -> Look:
    """With a `holder`, take the lock first.

    With `dial`, try new connections to the members too. That waits for any host that is down.
    """
    busy = lock.hold_for_operator(site.lock, holder, patience) if holder else None
    return Look(busy=busy) if busy else Look(_report(site, peers, dial))


def _report(site: Site, peers: list[str], dial: bool) -> Report:
    candidates, places = supervisors.candidates(site), Places(site)
    process, held_by = supervisors.find_member(site)
    health, silence, problem = probes.health(site, process) if process else probes.Probed()
    watched = inspection.describe(site, places)
    not_taken_over = old_service.describe(site, process, bool(health and health.quorate))
    came_back = returned.report(site, process)
    sound, damaged = _files(site)
    obstacles = (obstacle for supervisor in candidates.values() for obstacle in supervisor.obstacles(site))
    its_own = known.paths if (known := not_taken_over or came_back) else ()
    return Report(
        machine=_machine(site, peers),
        record_text=files.read_text(site.record),
        files=sound,
        host_files=_host_files(site, process),
        damaged=damaged,
        releases=releases.installed(site),
        enabled=tuple(name for name, supervisor in candidates.items() if supervisor.enabled(site)),
        process=process.report(held_by) if process else None,
        process_started=processes.started_at(process.pid) if process else None,
        health=health,
        silence=silence,
        probe_problem=problem,
        connections=connections.try_all(site, process, health) if dial and process and health else (),
        exits=exits.report(site, process, bool(health), watched.lives if watched else None),
        neighbours=neighbours.report(process),
        data=data.describe(site, process.flag("wal-dir") if process and not_taken_over else None),
        replaced=replaced.read(site),
        probation_text=probation.report(site),
        staged=data.staged(site),
        taken_ports=machine.taken_ports(site, process),
        obstacles=tuple(obstacle for obstacle in obstacles if obstacle.path not in its_own),
        old_service=not_taken_over,
        foreign_service=came_back,
        watchdog=watched,
        taken_paths=tuple(places.taken),
        backups=state.read(site),
        recording=state.recording(site),
        issued=(files.load(site.issued, IssuedFile) or IssuedFile()).certificates,
        reservation=files.load(site.reservation, Reservation),
        reserved_pid=files.read_pid(site.run_file("reserved")),
        unmounted=machine.unmounted(site),
        data_volume=machine.volume(site.data_dir, site.user),
        wal_volume=machine.volume(site.wal_dir, site.user) if site.wal_dir else None,
        volume_in_use=data.tightest_volume(site),
        install_volume=machine.volume(site.install_dir, site.user),
    )


def _machine(site: Site, peers: list[str]) -> Machine:
    available = {name: each for name, each in supervisors.candidates(site).items() if each.available(site)}
    platform = Platform(
        init=next((name for name, each in available.items() if each.IS_INIT), None),
        programs=tuple(name for each in available.values() for name in each.PROGRAMS if machine.has_program(name)),
        ids=account.ids_of(site.user, site.user) if site.user and account.exists(site.user) else None,
    )
    return Machine(
        arch=machine.arch(),
        clock=time.time(),
        has_openssl=machine.has_program("openssl"),
        supervisors=tuple(available),
        platform=platform,
        resolved=machine.resolve(site.address),
        owned=tuple(filter(machine.owns, machine.resolve(site.address))),
        listen_owned=site.listen is None or machine.owns(site.listen),
        sources=machine.sources_toward(peers),
        has_recorded_address=data.has_recorded_address(site),
    )


def _files(site: Site) -> tuple[dict[str, FileFact], dict[str, str]]:
    """By path, each file and what is wrong with the damaged ones. A damaged key of the CA counts as missing."""
    public = [site.launcher, site.defaults_file, *(path for paths in site.supervisors.values() for path in paths)]
    pki = [f"{site.pki_dir}/{name}" for name in files.names_in(site.pki_dir)]
    folders = [site.config_dir, site.pki_dir, site.data_dir, site.backup_dir, *filter(None, [site.home, site.wal_dir])]
    opaque = [*folders, *site.links, *pki, site.record, site.ledger, site.admin_password, site.first_start]
    found = {path: fact for path in (*public, *opaque) if (fact := files.describe(path, path in public))}
    for path in found.keys() & public:
        found[path] = replace(found[path], text=(text := found[path].text) and service_files.as_rendered(text))
    if os.path.islink(site.backup_dir) and not os.path.lexists(site.moved_backup_dir):
        found[site.backup_dir] = FileFact("link", text=os.readlink(site.backup_dir))
    damaged = {site.ledger: "it cannot be read"} if data.ledger_is_damaged(site) else {}
    if site.admin_password in found and not (files.read_text(site.admin_password) or "").strip():
        damaged[site.admin_password] = "it is empty"
    for path in [path for path in pki if path in found and found[path].kind == "file"]:
        named = re.fullmatch(CA_FILE, os.path.basename(path))
        if path.endswith(".crt") or (path.endswith(".pem") and _fits(path, path)):
            found[path] = replace(found[path], text=files.certificates_in(path))
        elif path.endswith(DER):
            found[path] = replace(found[path], text=files.base64_of(path))
        elif path == site.token_key:
            found[path] = replace(found[path], text=_token_key_digest(path))
        elif named and not _is_ca_key(site, path, named["fingerprint"]):
            del found[path]
            damaged[path] = "it does not hold the key of the CA"
    return found, damaged


def _host_files(site: Site, process: Process | None) -> dict[str, HostFile]:
    """Those that the spec names, and those that the member is yet to move away from."""
    has_own = process is not None and process.flag("cert-file") in (None, site.leaf("server"))
    named = [*(() if has_own else credentials.recorded_files(site)), *site.certificate_files]
    if not (theirs := [each for each in named if each.cert != site.leaf(each.role)]):
        return {}
    from etcdward.agent.etcd import host_certificates

    return host_certificates.report(site, theirs)


def _fits(certificate: str, key: str) -> bool:
    try:
        http.tls_context((certificate, key))
    except OSError:
        return False
    return True


def _token_key_digest(path: str) -> str | None:
    """By this the hosts' keys are compared. None for one that is cut short."""
    import hashlib

    text = files.read_text(path) or ""
    is_whole = re.fullmatch(r"-----BEGIN PRIVATE KEY-----[\w+/=\n]{150,}-----END PRIVATE KEY-----\n", text)
    return hashlib.sha256(text.encode()).hexdigest()[:16] if is_whole else None


def _is_ca_key(site: Site, path: str, fingerprint: str) -> bool:
    """The key stays on the host, so it is tried here, against the certificate in the record."""
    record = (files.read_text(site.record) or "").replace("\\n", "\n")
    named = re.search(rf'"pem": "([^"]*)",\s*"fingerprint": "{fingerprint}', record)
    if named is None:
        return "PRIVATE KEY-----" in (files.read_text(path) or "")
    # ssl takes a certificate only by its path.
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "w") as pipe:
            pipe.write(named[1][:_PIPE_BYTES])
        import ssl

        try:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(f"/proc/self/fd/{reading}", path, password="")
        except OSError as error:
            # OpenSSL turns down some weak keys that etcd accepts.
            return "TOO_" in str(error)
    return True


class ObservingAgent(Site, frozen=True):
    """A host is sent this first, and `Agent` only when a request needs more."""

    observe = observe
    prove_write = requests.prove_write
