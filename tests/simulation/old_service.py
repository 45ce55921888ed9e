"""A cluster that another tool's service runs, and the agent's operations that take it over."""

from functools import cache

from msgspec.structs import replace

from etcdward.core.record import Authority
from etcdward.core.x509 import pki
from etcdward.errors import PassingError
from tests.simulation.host import LAUNCHER, SETTINGS, UNIT, OldService

CLUSTER_ID = "a11"
_FOLDER = "/etc/ssl/etcd"
CA_KEY = f"{_FOLDER}/ca-key.pem"


@cache
def _authority(now):
    key = pki.new_key()
    return Authority(pki.create_ca("old", key, now)), key


@cache
def _certificates(address, now):
    authority, key = _authority(now)
    leaf = "".join(pki.issue(f"member {address}", (address,), authority, key, now))
    return {f"{_FOLDER}/ca.pem": authority.signer.pem, CA_KEY: pki.key_text(key), f"{_FOLDER}/member.pem": leaf}


def run_by_another_tool(sim):
    """Nothing of etcdward's is left on the hosts; the members and their data are as they were."""
    sim.watch.log = replace(sim.watch.log, cluster_id=CLUSTER_ID)
    for host in (host for host in sim.etcd.hosts.values() if host.server):
        server, data = host.server, host.data
        host.reinstall()
        host.data, host.enabled = data, True
        data.log = replace(data.log, cluster_id=CLUSTER_ID)
        flags = {name: value for name, value in server.command.flags.items() if name != "peer-cert-allowed-cn"}
        if server.client_trust:
            host.files |= _certificates(host.addresses[0], sim.began)
            server.client_trust = server.peer_trust = host.files[f"{_FOLDER}/ca.pem"]
            for name in (name for name in flags if name.endswith("-file")):
                flags[name] = f"{_FOLDER}/{'ca' if 'trusted' in name else 'member'}.pem"
        server.command = replace(server.command, argv=("/usr/bin/etcd",), flags=flags)
        host.old = OldService(server.command)


class TakingOver:
    def _its_process(self):
        return self.host.server is not None and self.host.server.command is self.host.old.command

    def with_old_service(self, report):
        old = self.host.old
        if self._its_process():
            report["process"] |= {"supervisor": None, "settings": sorted(old.command.flags.items())}
        if old.noted or self._its_process():
            trust = self.host.files.get(f"{_FOLDER}/ca.pem", "")
            report["old_service"] = {"label": "the old unit", "noted": old.noted, "trust": trust}
        return report

    def _set(self, **changes):
        self.host.old = replace(self.host.old, **changes)

    def note_old_service(self):
        if not self._its_process():
            raise PassingError("the member's old service is not running", "Start it, then run the command again.")
        self._set(noted=True)

    def take_over(self, service):
        self.note_old_service()
        self.host.enabled = False
        yield 0
        self.watch.stopping(self.etcd, self.host, True)
        self.etcd.shut_down(self.host)
        yield 0.1
        self._set(in_place=False)
        yield 0
        return (yield from self.start(service, restart=True))

    def give_back(self):
        host = self.host
        if UNIT in host.files:
            self.stop()
            yield 0.1
            host.enabled, host.ledger = False, None
            host.remove(UNIT)
            yield 0
        host.remove(LAUNCHER, SETTINGS)
        self._set(in_place=True)
        yield 0
        host.enabled = True
        yield 0
        if host.server is None:
            self.etcd.launch(host)

    def finish_takeover(self):
        self.host.old = None
        return "/etc/etcd/before-etcdward"
