"""The operations with which etcdward's care of a cluster begins or ends."""

import shutil
import tomllib

from tests.chaos.bed import eventually
from tests.chaos.operations import CONFIRM, SET_ASIDE, TRUE, Operation
from tests.chaos.promises import require

WATCHDOG_FILES = ("/etc/systemd/system/etcd-watchdog.service", "/etc/init.d/etcd-watchdog")


class Lifetime(Operation):
    stays_managed = False

    def destroy(self):
        self.bed.clients.stop()
        self.bed.run("destroy", *CONFIRM, "--delete-data")


class Create(Lifetime):
    command, keeps_quorum = ("apply", "--create"), False
    moments = tuple(
        (step, count)
        for step in ("record the host", "install etcd", "issue certificates", "start etcd", "start etcd", "back up")
        for count in (1, 2)
    )
    moments += (("create the cluster's CA", 1), ("install the watchdog", 1))

    def prepare(self):
        self.destroy()

    def resume(self):
        self.bed.begin_a_history()


class Destroy(Lifetime):
    command, keeps_quorum = ("destroy", *CONFIRM), False
    moments = (("remove the service", 1), ("remove the service", 2))

    def prepare(self):
        self.bed.clients.stop()

    def resume(self):
        for host in self.targets:
            require(not host.etcd(), TRUE, f"{host.name} still runs")
            require(not any(host.path(self.bed.config_dir).glob("pki/*")), TRUE, f"{host.name} still has keys")
            require(not any(host.path(path).exists() for path in WATCHDOG_FILES), TRUE, f"{host.name} has a watchdog")
            require(host.set_aside(), SET_ASIDE, f"{host.name} has no copy of its data")
        self.bed.create()


class TurnOnTls(Lifetime):
    """TLS cannot be turned off, so this begins with a new cluster."""

    moments = (("create the cluster's CA", 1), ("issue certificates", 1), *(("restart: ", n) for n in range(1, 7)))

    def prepare(self):
        bed = self.bed
        self.destroy()
        bed.spec["tls"] = {"mode": "off"}
        bed.create()
        eventually(lambda: require(len(bed.clients.writes) > 3, "the cluster takes writes", "it has not"), TRUE)
        self.spec_before = bed.cluster.spec_path.read_text()
        del bed.spec["tls"]

    def resume(self):
        self.bed.issue_client_files()

    def check(self, runs):
        urls = [url for member in self.bed.membership().values() for url in member["peerURLs"]]
        require(all(url.startswith("https") for url in urls), TRUE, f"the peer URLs are {urls}")


class Leave(Lifetime):
    command, moments = ("leave", *CONFIRM), (("remove the watchdog", 1), ("remove the watchdog", 2))

    def prepare(self):
        self.before = {host: host.etcd() for host in self.targets}

    def resume(self):
        eventually(self.bed.all_serve, "etcd does not need etcdward")
        for host, etcd in self.before.items():
            ours = (*WATCHDOG_FILES, f"{self.bed.config_dir}/record.json")
            left = [path for path in ours if host.path(path).exists()]
            require(not left, TRUE, f"{host.name} still has {left}")
            require(host.name in self.disturbed or etcd.alive, TRUE, f"{host.name} was restarted")
        self.describe()
        self.bed.run("apply")

    def describe(self):
        """The campaign keeps its own spec, and takes from that of `adopt` what a takeover needs."""
        bed, ssh = self.bed, self.bed.spec["ssh"]
        options = ["--name=test", f"--ssh-user={ssh['user']}", f"--ssh-config={ssh['config']}"]
        bed.cluster.spec_path.unlink()
        bed.run("adopt", self.targets[0].address, f"--source={bed.mirror.path}", *options)
        described = tomllib.loads(bed.cluster.spec_path.read_text())
        # Where peers check each other's names, `adopt` would go on with copies of the present certificates.
        shutil.rmtree(bed.cluster.folder / "test-tls", ignore_errors=True)
        key = self.targets[0].sh(f"ls {bed.config_dir}/pki/ca-*.key")
        members = {name: described.get("defaults", {}) | own for name, own in described["members"].items()}
        bed.spec["defaults"]["config_dir"] = max(found.get("config_dir", "") for found in members.values())
        for name, found in members.items():
            if "wal_dir" in found:
                bed.spec["members"][name]["wal_dir"] = found["wal_dir"]
        bed.spec["adopt"] = described["adopt"] | {"ca_key": key}
        bed.cluster.write_spec()

    def tidy(self):
        del self.bed.spec["adopt"]
        self.bed.issue_client_files()

    @staticmethod
    def possible(bed):
        return not bed.retiring_client


class Adopt(Leave):
    command = ("apply",)
    moments = (("keep a copy", 1), ("issue certificates", 1))
    moments += (("take over", 1), ("take over", 2), ("take over", 3)) * 2

    def prepare(self):
        self.old_ids = {name: member["ID"] for name, member in self.bed.membership().items()}
        self.bed.run("leave", *CONFIRM)
        self.describe()
        self.spec_before = self.bed.cluster.spec_path.read_text()

    def resume(self):
        """The cluster has served throughout."""

    def check(self, runs):
        ids = {name: member["ID"] for name, member in self.bed.membership().items()}
        require(ids == self.old_ids, TRUE, "the members have other IDs")
