"""The agent's operations on a simulated host.

An operation with several parts is a generator. It yields, between parts, the seconds that pass; faults strike there.
"""

import json
from functools import wraps

from msgspec.structs import asdict, replace

from etcdward.agent.member import exits
from etcdward.errors import FailedError, PassingError, RefusedError
from etcdward.protocol.backup import BackupState
from etcdward.protocol.operations import Changing
from tests.simulation import tls
from tests.simulation.host import (
    DATA_DIR,
    FIRST_START,
    LAUNCHER,
    PKI,
    PROBATION,
    RECORD,
    REPLACED,
    SETTINGS,
    UNIT,
)
from tests.simulation.old_service import TakingOver
from tests.simulation.rebuild_agent import Rebuilding
from tests.simulation.reports import Reporting
from tests.simulation.requests import Requests
from tests.simulation.upkeep import Upkeep

UNKNOWN_FLAG = ("no-such-flag", "1")
# These leave the host and the cluster as they were.
READING = {"observe", "explain_log", "exit_was_fatal", "read_auth", "read_secret", "hash_keys_as_peer"}
READING |= {
    "listen_as_etcd",
    "dial",
    "recognise",
    "check_settings",
    "rehearse",
    "await_loaded",
    "read_counters",
    "read_commands",
}
# These are requests to etcd, which may time out.
ASKING_ETCD = {name for name in vars(Requests) if hasattr(Changing, name) and not name.startswith("_")}
ASKING_ETCD |= {"read_auth", "change_auth", "compact", "defragment"}


def _asking_etcd(request):
    return wraps(request)(lambda agent, **arguments: request(Requests(agent.etcd, agent.host), **arguments))


class Agent(Reporting, Rebuilding, TakingOver, Upkeep, Changing):
    prove_write = _asking_etcd(Requests.prove_write)
    add_learner = _asking_etcd(Requests.add_learner)
    promote_learner = _asking_etcd(Requests.promote_learner)
    remove_member = _asking_etcd(Requests.remove_member)
    update_peer_url = _asking_etcd(Requests.update_peer_url)
    move_leader = _asking_etcd(Requests.move_leader)
    disarm_alarms = _asking_etcd(Requests.disarm_alarms)
    enable_downgrade = _asking_etcd(Requests.enable_downgrade)
    cancel_downgrade = _asking_etcd(Requests.cancel_downgrade)

    def __init__(self, etcd, host, member):
        self.etcd, self.host, self.member, self.watch = etcd, host, member, etcd.watch

    def create_account(self, user):
        self.host.has_account = True

    def hash_keys_as_peer(self, revision):
        data = self.host.data
        # Past revisions are not kept, so the writes count only while an alarm has stopped them.
        return data and {
            "revision": 1,
            "compacted": 0,
            "hash": hash((data.log.alarms and data.log.writes, data.corrupt and data.id)),
        }

    def read_commands(self):
        return {}

    def read_counters(self):
        return {"revision": 1, "compacted": 0}

    def compact(self, revision):
        """History takes no room of its own here."""

    def defragment(self, size_in_use):
        if not self.host.server:
            raise FailedError("etcd is not running", "Run the command again.")
        self.host.data.size = 1 << 20

    def read_secret(self, path):
        return self.host.files.get(path)

    def write_files(self, entries):
        for at, entry in enumerate(entries):
            if at:
                yield 0
            if "etcd" in (entry.owner, entry.group) and not self.host.has_account:
                raise FailedError("the host has no user etcd", "Run the command again.")
            spoils = self.host.spoils_certificates and entry.path.endswith(".pem") and entry.text
            self.host.write(**asdict(replace(entry, text=tls.spoiled(entry.text)) if spoils else entry))

    def replace_certificates(self, entries, client_cas):
        """The agent finishes this even if the operator is killed, so no fault strikes inside it."""
        host, etcd = self.host, self.etcd

        def failing():
            peers = (o for o in etcd._up() if "peer-cert-file" in o.server.command.flags and o is not host)
            turned_away = {o.name for o in peers if not etcd.opens_peer_port(host, o, host.source)}
            return turned_away | (set() if etcd.admits_admin(host) else {"its clients"})

        if host.server is None:
            raise PassingError("etcd is not running", "Start it.")
        old, before = [replace(entry, text=host.files[entry.path]) for entry in entries], failing()
        list(self.write_files(entries))
        if failing() - before:
            for entry in old:
                host.write(**asdict(entry))
            raise FailedError("new connections failed with its new certificates", "Correct the certificates.")

    def remove_files(self, paths):
        for path in paths:
            self.host.remove(path)
            yield 0

    def exit_was_fatal(self):
        return self.host.last_words not in ("", "killed") and not exits.read([f"panic: {self.host.last_words}"]).cause

    def explain_log(self, supervisor):
        return [self.host.last_words]

    def listen_as_etcd(self, places):
        return None

    def recognise(self, peers):
        return [False] * len(peers)

    def dial(self, targets):
        def reaches(address, port):
            up = (o for o in self.etcd.hosts.values() if o.powered and not o.partitioned)
            return any(address in o.addresses and ("client" if port == 2379 else "peer") not in o.closed for o in up)

        return [None if reaches(*target) and not self.host.partitioned else "timed out" for target in targets]

    def install_release(self, release, sha256, upload, known):
        self.host.releases[release] = {"intact": False}
        yield 0.5
        self.host.releases[release] = {"intact": True, "digests": {"sha256": sha256}}

    def prune_releases(self, releases):
        for release in releases:
            self.host.releases.pop(release, None)

    def check_settings(self, argv, env, version, v2_checker):
        if argv[0].split("/")[-2] not in self.host.releases:
            raise RefusedError(f"{argv[0]} does not run", "Use a release built for this host.")
        if "--{}={}".format(*UNKNOWN_FLAG) in argv:
            raise RefusedError("etcd does not accept the settings", "Correct the flags in the spec.")
        if v2_checker and self.host.v2_keys:
            raise RefusedError("the v2 store is not empty", "Delete the v2 keys.")

    def take_backup(self, settings, reason, download):
        log = Requests(self.etcd, self.host).log
        texts = {
            "id": f"20270101T000000Z-{self.member.name}",
            "member": self.member.name,
            "cluster": settings.cluster,
            "cluster_id": log.cluster_id,
        }
        unread = dict.fromkeys(("time", "revision", "keys", "hash", "compact_revision", "size"), 0)
        return {**texts, **unread, "etcd_version": "", "sha256": ""}

    def await_loaded(self):
        """Simulated members do not delay each other's loading."""

    def await_raft_snapshot(self, index, patience):
        while self.host.server and not self.host.server.loaded:
            yield 0.5
        if not self.host.server:
            raise FailedError("etcd took no raft snapshot", "Run the command again.")

    def rehearse(self, service):
        """Only a static pod has anything to try out."""

    def start(self, service, restart, bootstrap=None):
        host = self.host
        if REPLACED in host.files:
            raise RefusedError("a restore or recovery has replaced its cluster", "See `etcdward status`.")
        if not bootstrap and host.data is None:
            remedy = f"Put the data back, or rebuild the member: etcdward apply --replace {self.member.name}"
            raise RefusedError(f"{DATA_DIR} holds no data", remedy)
        yield from self.write_files([service.data_folder])
        if host.server and host.server.command is not host.returned and not restart:
            return {}
        self._stop(restarting=True)
        yield 0.1
        yield from self.write_files(service.entries)
        yield 0
        host.enabled = True
        if bootstrap and host.data is None:
            yield from self._start_empty(bootstrap)
        else:
            self._launch()
        yield 0.05
        self._note_data()
        return {}

    def _launch(self):
        if self.host.server is None:
            self.etcd.launch(self.host)
            self.watch.launched(self.host)

    def _start_empty(self, bootstrap):
        host = self.host
        host.ledger, host.first_starter = None, host.lock
        host.write(FIRST_START, "".join(f"{arg}\n" for arg in bootstrap))
        yield 0
        self._launch()
        yield 0
        while host.server and host.data is None:
            yield 1
        host.remove(FIRST_START)
        if host.data is None:
            host.stop()

    def _note_data(self):
        self.host.ledger = self.host.data.id if self.host.data else self.host.ledger
        self.host.ledger_damaged = False

    def _stop(self, restarting=False):
        self.watch.touching_the_service(self.host)
        self.watch.stopping(self.etcd, self.host, restarting)
        self.etcd.shut_down(self.host)
        self.host.returned = None

    def repair_service(self, service):
        self.watch.touching_the_service(self.host)
        yield from self.write_files(service.entries)
        yield 0
        self.host.enabled, self.host.returned = True, None
        self.host.remove(FIRST_START)
        self._note_data()
        return {}

    def stop(self):
        self._stop()

    def stop_replaced(self, generation):
        host = self.host
        mark = {"generation": generation, "revision": host.data.log.index if host.server else None}
        host.write(REPLACED, json.dumps(mark))
        host.stop()

    def set_aside(self):
        self.watch.setting_aside(self.host, self.member.name, retiring=False)
        self._stop()
        yield 0.1
        aside = self.host.set_aside()
        yield 0
        self.host.remove(FIRST_START)
        self.host.ledger = None
        return {"data": aside}

    def retire(self, delete_data):
        host = self.host
        self.watch.setting_aside(host, self.member.name, retiring=True, deleting=delete_data)
        self._stop()
        yield 0.1
        host.enabled = False
        host.remove(UNIT)
        yield 0
        aside = host.set_aside()
        host.aside = () if delete_data else host.aside
        yield 0
        host.remove(*[path for path in host.files if path.startswith((f"{PKI}/", "/usr/local/bin/"))])
        yield 0
        host.remove(LAUNCHER, SETTINGS, FIRST_START, PROBATION)
        host.releases.clear()
        host.watchdog_files, host.backups = None, BackupState()
        yield 0
        host.ledger = None
        host.remove(RECORD, PKI, "/etc/etcd")
        return {"data": None if delete_data else aside}
