"""The operations that change the spec or the certificates.

Each prepares a command, names the steps at which a fault may strike, and knows its own result.
"""

import os
from contextlib import suppress
from pathlib import Path

from etcdward.protocol.version import Version
from etcdward.spec.version_rules import route
from tests.chaos.bed import eventually
from tests.chaos.clients import NO_ANSWER, identity
from tests.chaos.hosts import DATA_DIR, PEER_PORTS
from tests.chaos.promises import require

TRUE = "success is true"
SET_ASIDE = "data is set aside, not deleted"
CONFIRM = ("--confirm", "test")

# A moment is the start of a step's description, and which of its announcements is meant.
RESTARTS = (("restart: ", 1), ("restart: ", 2), ("restart: ", 3))
JOINING = (("add as a learner", 1), ("start etcd", 1), ("promote to voter", 1))


class Operation:
    command = ("apply",)
    moments = ()
    locks = True
    # A rebuild stops the cluster, and says so.
    keeps_quorum = True
    # Whether a majority is left if one more member loses what it had written.
    can_spare_a_disk = True
    # Whether the hosts hold one cluster of etcdward's from the preparation to the end.
    stays_managed = True

    def __init__(self, bed, random):
        self.bed, self.random = bed, random
        self.spec_before = bed.cluster.spec_path.read_text()
        self.targets = bed.members
        self.detail = ""
        # A host that was rolled back need not show the result.
        self.undone_on = None
        # The names of the hosts on which something besides the command may have started etcd.
        self.disturbed = set()

    @staticmethod
    def possible(bed):
        return True

    @property
    def checked(self):
        return [host for host in self.targets if host is not self.undone_on]

    def ask(self, path, **body):
        return eventually(lambda: self.bed.clients.ask(self.bed.members[0], path, **body), "the cluster takes writes")

    def prepare(self):
        raise NotImplementedError

    def resume(self):
        """Once the command has succeeded, this leads back to a cluster that serves the clients."""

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
        if self.random.random() < 0.4:
            self.bed.run("plan", "--out", "reviewed.plan")
            self.command, self.detail = ("apply", "reviewed.plan"), "from a saved plan"

    def next_command(self, failed):
        if "Make a new plan" in failed.stderr or "applied this plan" in failed.stderr:
            self.command = ("apply",)
        return self.command


class Users(Operation):
    moments = (("add the role", 1), ("let the role", 1), ("add the user", 1), ("give the user", 1))

    def prepare(self):
        auth, self.detail = self.bed.spec["auth"], f"app{self.random.getrandbits(32)}"
        auth["roles"] = {self.detail: {"readwrite": ["/app/"]}}
        kept = {name: user for name, user in auth["users"].items() if not name.startswith("app")}
        auth["users"] = kept | {self.detail: {"roles": [self.detail], "password": {"env": "PASSWORD"}}}

    def check(self, runs):
        require(self.ask("auth/user/get", name=self.detail).get("roles") == [self.detail], TRUE, "it lacks its role")
        require(self.ask("auth/role/get", role=self.detail).get("perm"), TRUE, "its role may do nothing")


class Auth(Operation):
    def prepare(self):
        self.bed.spec["auth"]["enabled"] = not self.bed.has_auth
        self.detail = "on" if self.bed.has_auth else "off"
        self.moments = ((f"turn auth {self.detail}", 1),)

    def check(self, runs):
        require(self.ask("auth/status").get("enabled", False) == self.bed.has_auth, TRUE, f"auth is not {self.detail}")


class PeerUrl(Operation):
    moments = (RESTARTS[0], ("tell the cluster", 1)) * 2

    def prepare(self):
        self.host = self.random.choice(self.targets)
        member = self.bed.spec["members"][self.host.name]
        self.port = member["peer_port"] = PEER_PORTS[member.get("peer_port") != PEER_PORTS[1]]
        self.detail = f"{self.host.name} to port {self.port}"

    def check(self, runs):
        urls = self.bed.membership()[self.host.name]["peerURLs"]
        require(urls == [f"https://{self.host.address}:{self.port}"], TRUE, f"the cluster has {urls}")


class Move(Operation):
    """One member's data, or its write-ahead log, goes to another folder."""

    moments = RESTARTS[:1] * 4

    def prepare(self):
        self.host, key = self.random.choice(self.targets), self.random.choice(("data_dir", "wal_dir"))
        self.folder = self.bed.spec["members"][self.host.name][key] = f"/srv/{self.random.getrandbits(32)}"
        self.host.data_dir = self.folder if key == "data_dir" else self.host.data_dir
        self.detail = f"{key} of {self.host.name}"

    def check(self, runs):
        held = [os.readlink(path) for path in Path(f"/proc/{self.host.etcd().pid}/fd").iterdir()]
        require(any(path.startswith(self.folder) for path in held), TRUE, f"etcd has no file open in {self.folder}")


class Upgrade(Operation):
    """To the next release, or through several. Where etcd allows none, it goes back a patch."""

    moments = (("save and verify a snapshot", 1), ("hand leadership", 1), *RESTARTS, *RESTARTS)

    @staticmethod
    def _choices(bed):
        """Each release of the mirror that can be reached with the mirror's own, and the flags that this needs."""
        old, known = Version.parse(bed.spec["etcd"]["version"]), [*map(Version.parse, bed.mirror.versions)]
        ways = {new: route(old, new) for new in known if new > old}
        later = [(new, ("--stepwise",) * (len(way) > 1)) for new, way in ways.items() if {*way} <= {*known}]
        return later or [(new, ("--allow-downgrade",)) for new in known if new < old and new.line == old.line]

    @classmethod
    def possible(cls, bed):
        return bool(cls._choices(bed))

    def prepare(self):
        etcd, (new, flags) = self.bed.spec["etcd"], self.random.choice(self._choices(self.bed))
        self.command, self.detail = ("apply", *flags), f"{etcd['version']} -> {new}"
        etcd["version"] = str(new)
        if not any(self.targets[0].path("/usr/local/src").glob(f"etcd-v{new}-*")):
            self.moments += (("install etcd", 1),) * 2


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
    moments, can_spare_a_disk = (("remove from the cluster", 1), ("remove the service", 1)), False

    @staticmethod
    def possible(bed):
        return len(bed.members) > 3

    def prepare(self):
        self.leaver = self.random.choice([host for host in self.targets if host.kind != "kubelet"])
        self.bed.cluster.drop_member(self.leaver.name)
        self.command, self.detail = ("apply", "--remove", self.leaver.name), self.leaver.name

    def tidy(self):
        self.leaver.data_dir = DATA_DIR

    def check(self, runs):
        require(not self.leaver.etcd(), TRUE, "the member that was removed still runs")
        keys = self.leaver.path(self.bed.config_dir).glob("pki/*")
        require(not any(keys), TRUE, "the host that was left still has keys")
        require(self.leaver.set_aside(), SET_ASIDE, f"{self.leaver.name} has no copy of its data")


class Replace(Operation):
    moments = (("remove from the cluster", 1), ("stop etcd and set", 1), *JOINING)
    can_spare_a_disk = False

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
        for host in self.checked if self.detail == "renew" else self.targets:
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


class Revoke(Operation):
    moments = RESTARTS

    def prepare(self):
        name = f"leaked{self.random.getrandbits(32)}"
        self.leaked = identity(self.bed.run("cert", "issue", name, "--no-common-name").json())
        self.command = ("cert", "revoke", name)
        eventually(lambda: self.bed.clients.ask(self.targets[0], "maintenance/status", context=self.leaked), TRUE)

    def check(self, runs):
        for host in self.targets:
            with suppress(*NO_ANSWER):
                self.bed.clients.ask(host, "maintenance/status", context=self.leaked)
                require(False, TRUE, f"{host.name} still admits the client that was revoked")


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
