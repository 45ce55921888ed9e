"""The operations. Each prepares a command, names the steps at which a fault may strike, and knows its own result."""

import hashlib
import re
from contextlib import suppress

from tests.chaos import promises
from tests.chaos.bed import eventually
from tests.chaos.clients import NO_ANSWER, encoded
from tests.chaos.promises import require
from tests.support.changes import line_of

TRUE = "success is true"
SET_ASIDE = "data is set aside, not deleted"
CONFIRM = ("--confirm", "test")
MIB = 1 << 20

# A moment is the start of a step's description, and which of its announcements is meant.
RESTARTS = (("restart: ", 1), ("restart: ", 2), ("restart: ", 3))
JOINING = (("add as a learner", 1), ("start etcd", 1), ("promote to voter", 1))
SWITCHING = (("make new data", 1), ("record that a", 1), ("stop the old members", 1), ("record the new cluster", 1))
SWITCHING += (("put the new data in place", 1), ("start etcd", 1), ("check that the members' keys", 1))


class Operation:
    command = ("apply",)
    moments = ()
    locks = True
    # A rebuild stops the cluster, and says so.
    keeps_quorum = True

    def __init__(self, bed, random):
        self.bed, self.random = bed, random
        self.spec_before = bed.cluster.spec_path.read_text()
        self.targets = bed.members
        self.detail = ""

    @staticmethod
    def possible(bed):
        return True

    def prepare(self):
        raise NotImplementedError

    def check(self, runs):
        """Whatever the command promises beyond running members that match the spec."""

    def next_command(self, failed):
        return self.command

    def tidy(self):
        """What an operator does afterwards."""


class Settings(Operation):
    moments = (("hand leadership", 1), *RESTARTS, *RESTARTS)

    def prepare(self):
        self.bed.spec["etcd"]["flags"]["snapshot-count"] += 1


class Upgrade(Operation):
    """To the next release. From the newest it goes back a patch, so that there is always another."""

    moments = (("save and verify a snapshot", 1), ("hand leadership", 1), *RESTARTS, *RESTARTS)

    def prepare(self):
        etcd, versions = self.bed.spec["etcd"], self.bed.mirror.versions
        old, position = etcd["version"], versions.index(etcd["version"])
        etcd["version"] = versions[position - 1 if old == versions[-1] else position + 1]
        self.command += ("--allow-downgrade",) * (old == versions[-1])
        self.detail = f"{old} -> {etcd['version']}"
        if not any(self.targets[0].path("/usr/local/src").glob(f"etcd-v{etcd['version']}-*")):
            self.moments += (("install etcd", 1),) * 2

    @staticmethod
    def possible(bed):
        versions = bed.mirror.versions
        return bed.spec["etcd"]["version"] != versions[-1] or line_of(versions[-1]) in map(line_of, versions[:-1])


class Add(Operation):
    moments = (("install etcd", 1), ("issue certificates", 1), *JOINING, *JOINING)

    @staticmethod
    def possible(bed):
        return len(bed.members) < len(bed.hosts)

    def prepare(self):
        newcomer = self.random.choice([host for host in self.bed.hosts.values() if host not in self.targets])
        self.bed.cluster.add_member(newcomer.name)
        self.targets, self.detail = self.bed.members, newcomer.name


class Remove(Operation):
    moments = (("remove from the cluster", 1), ("remove the service", 1))

    @staticmethod
    def possible(bed):
        return len(bed.members) > 3

    def prepare(self):
        self.leaver = self.random.choice([host for host in self.targets if host.kind != "kubelet"])
        self.bed.cluster.drop_member(self.leaver.name)
        self.command, self.detail = ("apply", "--remove", self.leaver.name), self.leaver.name

    def check(self, runs):
        require(not self.leaver.etcd(), TRUE, "the member that was removed still runs")
        require(not any(self.leaver.path("/etc/etcd").glob("pki/*")), TRUE, "the host that was left still has keys")
        require(self.leaver.set_aside(), SET_ASIDE, f"{self.leaver.name} has no copy of its data")


class Replace(Operation):
    moments = (("remove from the cluster", 1), ("stop etcd and set", 1), *JOINING)

    def prepare(self):
        self.host = self.random.choice(self.targets)
        self.old_id = self.bed.membership()[self.host.name]["ID"]
        self.command, self.detail = ("apply", "--replace", self.host.name), self.host.name

    def check(self, runs):
        require(self.bed.membership()[self.host.name]["ID"] != self.old_id, TRUE, "the member was not rebuilt")
        require(self.host.set_aside(), SET_ASIDE, f"{self.host.name} has no copy of its old data")


class Certificates(Operation):
    """A renewal, or whichever half of a CA's rotation is due."""

    def prepare(self):
        bed = self.bed
        self.before = {host.name: bed.clients.certificate_of(host) for host in self.targets}
        self.moments = (("issue certificates", 1), *RESTARTS)
        if bed.retiring_client:
            self.command, self.moments = ("cert", "rotate-ca", "--finish"), (("drop the old CA", 1), *RESTARTS)
        elif self.random.random() < 0.4:
            self.command, self.moments = ("cert", "renew"), self.moments[:1]
        else:
            self.command, self.moments = ("cert", "rotate-ca"), (("create a new CA", 1), *self.moments)
        self.detail = self.command[-1]

    def check(self, runs):
        for host in self.targets:
            if self.detail == "--finish":
                with suppress(*NO_ANSWER):
                    self.bed.clients.ask(host, "maintenance/status", context=self.bed.retiring_client)
                    require(False, TRUE, f"{host.name} still admits a certificate of the old CA")
            else:
                field = "serialNumber" if self.detail == "renew" else "issuer"
                served = self.bed.clients.certificate_of(host)
                require(served[field] != self.before[host.name][field], TRUE, f"{host.name} has the same {field}")

    def tidy(self):
        if self.detail != "renew":
            self.bed.retiring_client = self.bed.clients.context if self.detail == "rotate-ca" else None
            self.bed.issue_client_files()


class SupervisorMove(Operation):
    moments = RESTARTS[:1] * 4

    @staticmethod
    def possible(bed):
        return any(host.kind == "kubelet" for host in bed.members)

    def prepare(self):
        host = self.random.choice([host for host in self.targets if host.kind == "kubelet"])
        member = self.bed.spec["members"][host.name]
        member["supervisor"] = "systemd" if member.get("supervisor") == "static-pod" else "static-pod"
        self.host, self.detail = host, f"{host.name} to {member['supervisor']}"

    def check(self, runs):
        files = ("/etc/kubernetes/manifests/etcd.yaml", "/etc/systemd/system/etcd.service")
        require(sum(self.host.path(file).exists() for file in files) == 1, TRUE, "two supervisors hold the member")


class Backup(Operation):
    command, moments, locks = ("backup", "now"), (("take a backup", 1),), False

    def prepare(self):
        self.writes = list(self.bed.clients.writes)

    def check(self, runs):
        """A snapshot ends with its own SHA-256, and holds its keys as plain bytes."""
        wanted, snapshots = runs[-1].json()["manifest"]["id"], {}
        for host in self.targets:
            for manifest in host.path("/var/backups/etcd").glob("2*.json"):
                with suppress(FileNotFoundError):
                    data = snapshots[manifest.stem] = manifest.with_suffix(".db").read_bytes()
                    require(hashlib.sha256(data[:-32]).digest() == data[-32:], TRUE, f"{manifest.stem} is damaged")
        require(wanted in snapshots, TRUE, f"no host has the backup {wanted}")
        keys = {key.decode() for key in re.findall(rb"/chaos/\w+\.", snapshots[wanted])}
        promises.no_write_is_lost(self.writes, self.bed.excused, {wanted: keys})


class Defrag(Operation):
    command, moments = ("defrag",), (("defragment", 1), ("defragment", 2), ("defragment", 3))

    def prepare(self):
        bed, host, key = self.bed, self.targets[0], encoded("/ballast")
        for _ in range(4):
            eventually(lambda: bed.clients.ask(host, "kv/put", key=key, value="A" * MIB), "the cluster takes writes")
        header = eventually(lambda: bed.clients.ask(host, "kv/put", key=key), "the cluster takes writes")["header"]
        revision = int(header["revision"])
        eventually(lambda: bed.watcher_has_seen(int(header["cluster_id"]), revision), "a watch misses nothing")
        bed.clients.ask(host, "kv/compaction", timeout=60, revision=revision, physical=True)
        eventually(lambda: require(min(self._free()) > 2 * MIB, "compaction frees pages", self._free()), TRUE)

    def _free(self):
        return [int(status["dbSize"]) - int(status["dbSizeInUse"]) for status in map(self.bed.status, self.targets)]

    def check(self, runs):
        require(max(self._free()) < 2 * MIB, TRUE, f"free bytes in the members' files: {self._free()}")


class Rebuild(Operation):
    keeps_quorum = False
    announcement = ""

    def begin(self):
        bed = self.bed
        self.old_cluster = bed.cluster_id()
        bed.rebuilds += 1
        # etcdward warns that these releases cannot raise the revision, and that every client must be restarted.
        bed.clients.must_restart_watch = line_of(bed.spec["etcd"]["version"]) < (3, 5)

    def next_command(self, failed):
        """The run that met the fault may have got to its end, and a rebuild refuses to run twice."""
        ended = "a second time loses|nothing to recover|has ended and the cluster serves"
        if re.search(ended, failed.stderr):
            self.command = ("apply",)
        return self.command

    def check(self, runs):
        bed = self.bed
        require(bed.cluster_id() != self.old_cluster, TRUE, "it is still the old cluster")
        announced = [int(revision) for run in runs for revision in re.findall(self.announcement, run.stderr)]
        require(announced, "no write is lost", "the loss was not announced")
        require(announced[-1] >= self.safe_up_to, "no write is lost", f"revision {self.safe_up_to} could be had")
        bed.excused |= promises.excusable(bed.clients.writes, self.old_cluster, announced[-1])
        for host in self.services:
            require(host.set_aside(), SET_ASIDE, f"{host.name} has no copy of its old data")


class Restore(Rebuild):
    moments, announcement = SWITCHING, r"at revision (\d+), will be lost"

    def prepare(self):
        self.begin()
        self.services, self.safe_up_to = self.targets, self.bed.clients.writes[-1].revision
        self.command = ("restore", self.bed.run("backup", "now").json()["manifest"]["id"], *CONFIRM)
        self.later = encoded(f"/after-backup/{self.safe_up_to}")
        eventually(lambda: self.bed.clients.ask(self.targets[0], "kv/put", key=self.later), "the cluster takes writes")

    def check(self, runs):
        super().check(runs)
        stale = self.bed.clients.ask(self.targets[0], "kv/range", key=self.later).get("kvs")
        require(not stale, TRUE, "a key written after the backup is still there")


class Recover(Rebuild):
    """Two members are lost. Both come back without their data, or one stays off and is fenced."""

    moments = (("read a copy of its data", 1), *SWITCHING, *JOINING[::2])
    announcement = r"Writes after revision (\d+) that only"

    def prepare(self):
        self.begin()
        bed, lost = self.bed, self.random.sample(self.targets, 2)
        self.services = [host for host in self.targets if host not in lost]
        self.declared = dict(bed.spec["members"])
        self.fenced = lost[0] if self.random.random() < 0.4 and not lost[0].has_volume else None
        # A member knows a write to be committed only once it has synced a later one.
        seen = int(bed.status(self.services[0])["header"]["revision"])
        eventually(lambda: self._has_passed(seen + 4), "the cluster takes writes")
        self.safe_up_to, self.command = seen, ("recover", *CONFIRM)
        for host in lost:
            if host is self.fenced:
                host.lab.crash(host.name)
                self.command += ("--fenced", host.name)
            else:
                host.sh("rm -r /var/lib/etcd/member; pkill -KILL --exact etcd")
        self.targets = [host for host in self.targets if host is not self.fenced]
        self.detail = " and ".join(f"{host.name} {'fenced' if host is self.fenced else 'wiped'}" for host in lost)
        bed.absent = {self.fenced.name} if self.fenced else set()

    def _has_passed(self, revision):
        reached = int(self.bed.status(self.services[0])["header"]["revision"])
        require(reached >= revision, "the cluster takes writes", f"it stays at revision {reached}")

    def next_command(self, failed):
        if re.search("Delete the fenced|to go on without it, delete it from the spec", failed.stderr):
            self.bed.cluster.drop_member(self.fenced.name)
            self.command = ("apply",)
        return super().next_command(failed)

    def tidy(self):
        if self.fenced:
            self.bed.spec["members"] = self.declared
            self.fenced.lab.up(self.fenced.name)
            self.bed.absent = set()
            self.bed.run("apply", "--replace", self.fenced.name)


OPERATIONS = {
    "settings": Settings,
    "upgrade": Upgrade,
    "add": Add,
    "remove": Remove,
    "replace": Replace,
    "certificates": Certificates,
    "supervisor-move": SupervisorMove,
    "backup": Backup,
    "defrag": Defrag,
    "restore": Restore,
    "recover": Recover,
}
