"""The operations that put one cluster in the place of another."""

import re

from tests.chaos import promises
from tests.chaos.bed import eventually
from tests.chaos.clients import encoded
from tests.chaos.operations import CONFIRM, JOINING, SET_ASIDE, TRUE, Operation
from tests.chaos.promises import require
from tests.support.changes import line_of

SWITCHING = (("make new data", 1), ("record that a", 1), ("stop the old members", 1), ("record the new cluster", 1))
SWITCHING += (("put the new data in place", 1), ("start etcd", 1), ("check that the members' keys", 1))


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
        for host in set(self.services) - {self.undone_on}:
            require(host.set_aside(), SET_ASIDE, f"{host.name} has no copy of its old data")


class Restore(Rebuild):
    moments, announcement = SWITCHING, r"at revision (\d+), will be lost"

    def prepare(self):
        self.begin()
        self.services, self.safe_up_to = self.targets, self.bed.clients.writes[-1].revision
        if self.random.random() < 0.5:
            self.bed.span_reaching(self.safe_up_to)
            self.command, self.detail = ("restore", "--at-revision", str(self.safe_up_to), *CONFIRM), "a revision"
        else:
            self.command = ("restore", self.bed.run("backup", "now").json()["manifest"]["id"], *CONFIRM)
        self.later = encoded(f"/after-backup/{self.safe_up_to}")
        self.ask("kv/put", key=self.later)

    def check(self, runs):
        super().check(runs)
        stale = self.bed.clients.ask(self.targets[0], "kv/range", key=self.later).get("kvs")
        require(not stale, TRUE, "a key written after the backup is still there")


class Recover(Rebuild):
    """Two members are lost. Both come back without their data, or one stays off and is fenced."""

    moments = (("read a copy of its data", 1), *SWITCHING, *JOINING[::2])
    can_spare_a_disk = False
    announcement = r"Writes after revision (\d+) that only"

    def prepare(self):
        self.begin()
        bed, lost = self.bed, self.random.sample(self.targets, 2)
        self.services = [host for host in self.targets if host not in lost]
        self.declared = dict(bed.spec["members"])
        self.fenced = lost[0] if self.random.random() < 0.4 else None
        # A member knows a write to be committed only once it has synced a later one.
        seen = int(bed.status(self.services[0])["header"]["revision"])
        eventually(lambda: self._has_passed(seen + 4), "the cluster takes writes")
        self.safe_up_to, self.command = seen, ("recover", *CONFIRM)
        for host in lost:
            if host is self.fenced:
                host.lab.crash(host.name)
                self.command += ("--fenced", host.name)
            else:
                host.lose_data()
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
