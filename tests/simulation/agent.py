"""The agent's operations on a simulated host.

An operation with several parts is a generator. It yields, between parts, the seconds that pass; faults strike there.
"""

from etcdward.model.errors import FailedError, RefusedError
from tests.simulation.host import DATA_DIR, FIRST_START, LAUNCHER, PKI, RECORD, SETTINGS, UNIT
from tests.simulation.incumbent import IncumbentAgent
from tests.simulation.rebuild_agent import RebuildAgent
from tests.simulation.requests import Requests

UNKNOWN_FLAG = ("no-such-flag", "1")
DEFAULT_QUOTA = 2 << 30
# These leave the host and the cluster as they were.
READING = (
    "observe.",
    "logs.",
    "reach.",
    "auth.read",
    "files.read_",
    "releases.check_",
    "lifecycle.rehearse",
    "lifecycle.await_",
)


class Agent:
    def __init__(self, etcd, host, member):
        self.etcd, self.host, self.member, self.watch = etcd, host, member, etcd.watch

    def perform(self, op, args):
        module, name = op.split(".")
        if module == "etcdctl":
            return getattr(Requests(self.etcd, self.host), name)(**args)
        if module == "incumbent":
            return getattr(IncumbentAgent(self), name)(**args)
        if module == "rebuild":
            return getattr(RebuildAgent(self), name)(**args)
        return getattr(self, f"{module}_{name}")(**args)

    def observe_observe(self, **_):
        host, data, server = self.host, self.host.data, self.host.server
        address = self.member.address
        report = {
            "machine": {
                "supervisors": ("systemd",),
                "platform": {"init": "systemd", "ids": (998, 998) if host.has_account else None},
                "resolved": (address,),
                "owned": (address,) if address in host.addresses else (),
                "sources": host.addresses[:1],
            },
            "record": host.files.get(RECORD),
            "files": dict(host.shown),
            "releases": dict(host.releases),
            "enabled": ("systemd",) if host.enabled else (),
            "data": {"state": "absent", "path": DATA_DIR, "started_as": host.ledger},
        }
        if data:
            report["data"].update(state="present", member_id=data.id, cluster_id=data.log.cluster_id)
        elif host.debris:
            report["data"].update(state="unknown", problem="it has a database but no write-ahead log")
        if host.staged:
            token, staged = host.staged
            report["staged"] = {"token": token, "member_id": staged.id, "cluster_id": staged.log.cluster_id}
        if server:
            report["process"] = {
                "pid": server.pid,
                "argv": server.command.argv,
                "user": "etcd",
                "supervisor": "systemd",
            }
            if server.loaded and not server.frozen:
                report["health"] = self._health(server, data)
            else:
                report["silence"] = "hung" if server.frozen else "loading"
        return IncumbentAgent(self).seen_in(report) if host.old else report

    def _health(self, server, data):
        etcd, host, flags, log = self.etcd, self.host, server.command.flags, data.log
        own = log.peer(data.id)
        health = {
            "member_id": data.id,
            "version": server.command.version,
            "cluster_line": log.line,
            "leader": server.leader == host.name,
            "has_leader": server.leader is not None,
            "learner": bool(own and own.learner),
            "committed": log.index,
            "applied": log.index,
            "revision": log.index,
            "size": data.size,
            "quota": int(flags.get("quota-backend-bytes", 0)) or DEFAULT_QUOTA,
        }
        if etcd.leader_of(host):
            health.update(quorate=True, alarms=[{"kind": kind, "member_id": of} for kind, of in log.alarms])
            if not etcd.admits_admin(host):
                health["client_problem"] = "bad certificate"
            elif server.command.version >= (3, 6):
                health["storage_line"] = log.line
        if flags["listen-peer-urls"].startswith("http:") or etcd.opens_peer_port(host, host):
            health["cluster_id"] = log.cluster_id
            health["members"] = [
                {"id": p.id, "peer_url": p.url, "name": p.name, "learner": p.learner, "started": p.started}
                for p in log.members
            ]
        return health

    def account_create(self, **_):
        self.host.has_account = True

    def auth_read(self, **_):
        return {"enabled": False, "own_password": None, "login": "", "users": {}, "roles": {}, "turned_away": []}

    def files_read_secret(self, path):
        return self.host.files.get(path)

    def files_write(self, entries):
        for at, entry in enumerate(entries):
            if at:
                yield 0
            if "etcd" in (entry["owner"], entry["group"]) and not self.host.has_account:
                raise FailedError("the host has no user etcd", "Run the command again.")
            self.host.write(**entry)

    def files_remove(self, paths):
        for path in paths:
            self.host.remove(path)
            yield 0

    def logs_explain(self, **_):
        return [self.host.last_words]

    def reach_listen(self, **_):
        return None

    def reach_dial(self, targets):
        def reaches(address):
            return any(address in o.addresses and o.powered and not o.partitioned for o in self.etcd.hosts.values())

        return [None if reaches(address) and not self.host.partitioned else "timed out" for address, _ in targets]

    def releases_install(self, release, sha256, known):
        self.host.releases[release] = {"intact": False}
        yield 0.5
        self.host.releases[release] = {"intact": True, "digests": {"sha256": sha256}}

    def releases_prune(self, releases):
        for release in releases:
            self.host.releases.pop(release, None)

    def releases_check_settings(self, argv, v2_checker=None, **_):
        if argv[0].split("/")[-2] not in self.host.releases:
            raise RefusedError(f"{argv[0]} does not run", "Use a release built for this host.")
        if "--{}={}".format(*UNKNOWN_FLAG) in argv:
            raise RefusedError("etcd does not accept the settings", "Correct the flags in the spec.")
        if v2_checker and self.host.v2_keys:
            raise RefusedError("the v2 store is not empty", "Delete the v2 keys.")

    def backup_now(self, cluster, reason, **_):
        log = Requests(self.etcd, self.host).log
        texts = {"id": reason, "member": self.member.name, "cluster": cluster, "cluster_id": log.cluster_id}
        unread = dict.fromkeys(("time", "revision", "keys", "hash", "compact_revision", "size"), 0)
        return {**texts, **unread, "etcd_version": "", "sha256": ""}

    def lifecycle_await_loaded(self):
        """Simulated members do not delay each other's loading."""

    def lifecycle_rehearse(self, **_):
        """Only a static pod has anything to try out."""

    def lifecycle_start(self, entries, data_folder, restart, bootstrap=None, **_):
        host = self.host
        if not bootstrap and host.data is None:
            remedy = f"Put the data back, or rebuild the member: etcdward apply --replace {self.member.name}"
            raise RefusedError(f"{DATA_DIR} holds no data", remedy)
        yield from self.files_write([data_folder])
        if host.server and not restart:
            return {}
        self._stop(restarting=True)
        yield 0.1
        yield from self.files_write(entries)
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
        host.ledger = None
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

    def _stop(self, restarting=False):
        self.watch.touching_the_service(self.host)
        self.watch.stopping(self.etcd, self.host, restarting)
        self.etcd.shut_down(self.host)

    def lifecycle_repair(self, entries, **_):
        self.watch.touching_the_service(self.host)
        yield from self.files_write(entries)
        yield 0
        self.host.enabled = True
        self.host.remove(FIRST_START)
        self._note_data()

    def lifecycle_stop(self, **_):
        self._stop()

    def lifecycle_set_aside(self, **_):
        self.watch.setting_aside(self.host, self.member.name, retiring=False)
        self._stop()
        yield 0.1
        aside = self.host.set_aside()
        yield 0
        self.host.remove(FIRST_START)
        self.host.ledger = None
        return {"set_aside": aside}

    def lifecycle_retire(self, delete_data, **_):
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
        host.remove(LAUNCHER, SETTINGS, FIRST_START)
        host.releases.clear()
        yield 0
        host.ledger = None
        host.remove(RECORD, PKI, "/etc/etcd")
        return {"set_aside": None if delete_data else aside}
