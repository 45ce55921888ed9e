"""What the agent of a simulated host answers when it is asked to observe."""

import json
from functools import lru_cache

from msgspec.structs import replace

from etcdward.agent.member import exits
from tests.simulation.etcd import split_url
from tests.simulation.host import DATA_DIR, LEDGER, PROBATION, RECORD, REPLACED, UNIT

DEFAULT_QUOTA = 2 << 30


@lru_cache(maxsize=256)
def _last_address(record):
    try:
        return json.loads(record)["good"]["member"]["address"]
    except (ValueError, LookupError, TypeError, RecursionError):
        return None


class Reporting:
    def observe(self, peers, holder, patience, dial):
        """The link has seen to the lock."""
        return {"report": self.report(dial)}

    def report(self, dial=False):
        host, data, server = self.host, self.host.data, self.host.server
        address = self.member.address
        damaged = {path: "it is empty" for path, text in host.files.items() if path.endswith(".key") and not text}
        report = {
            "machine": {
                "clock": self.etcd.now + host.skew,
                "supervisors": ("systemd",),
                "platform": {"init": "systemd", "ids": (998, 998) if host.has_account else None},
                "resolved": (address,),
                "owned": (address,) if address in host.addresses else (),
                "sources": (host.source,),
                "has_recorded_address": self._recorded_address() in (address, *host.addresses),
            },
            "record_text": host.files.get(RECORD),
            "files": {path: fact for path, fact in host.shown.items() if path not in damaged},
            "damaged": damaged | ({LEDGER: "it cannot be read"} if host.ledger_damaged else {}),
            "data_volume": {"free": host.free, "read_only": host.read_only},
            "taken_ports": [{"port": 2379}] * host.port_taken,
            "replaced": json.loads(host.files[REPLACED]) if REPLACED in host.files else None,
            "probation_text": host.files.get(PROBATION),
            "watchdog": self.watchdog(),
            "backups": host.backups,
            "exits": self._exits(),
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
            if host.probe_fails:
                report.update(silence="unknown", probe_problem="too many open files")
            elif server.loaded and not server.frozen:
                report["health"] = self._health(server, data)
                report["connections"] = list(self._connections(report["health"])) if dial else []
            else:
                report["silence"] = "hung" if server.frozen else "loading"
        if host.returned or (host.plain and RECORD in host.files):
            report["foreign_service"] = {"paths": [UNIT]}
        if server and server.command is host.returned:
            report["process"] |= {"supervisor": None, "settings": sorted(host.returned.flags.items())}
            report["foreign_service"]["label"] = "the old unit"
        return self.with_old_service(report) if host.old else report

    def _recorded_address(self):
        return _last_address(self.host.files.get(RECORD) or "{}") or self.member.address

    def _exits(self):
        host, now = self.host, self.etcd.now
        times = [at for at in host.exits if now - at < exits.WINDOW_SECONDS]
        again, runs = exits.repeated(times, now), host.server and host.server.loaded
        if not again and (runs or not host.last_words):
            return {"ages": [now - at for at in times]} if times else None
        told = exits.read([f"panic: {host.last_words}"] if host.last_words else [])
        return replace(told, repeated=again, ages=tuple(now - at for at in times))

    def _connections(self, health):
        for peer in (peer for peer in self.host.data.log.members if peer.id != health["member_id"] and peer.started):
            listening = (o for o in self.etcd._up() if o.server.command.flags["listen-peer-urls"] == peer.url)
            target = next((o for o in listening if split_url(peer.url)[1] in o.addresses), None)
            for port in ("peer", "client") if "members" in health else ():
                failure = self.etcd.fresh_connection(self.host, target, port) if target else "unreachable"
                yield {"member_id": peer.id, "port": port, "url": peer.url, "failure": failure}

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
