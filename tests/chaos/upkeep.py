"""The operations that leave the spec as it is."""

import gzip
import hashlib
import re
from contextlib import suppress

from tests.chaos import promises
from tests.chaos.bed import eventually
from tests.chaos.clients import encoded
from tests.chaos.operations import CONFIRM, JOINING, RESTARTS, TRUE, Operation
from tests.chaos.promises import require

MIB = 1 << 20


class Backup(Operation):
    command, moments, locks = ("backup", "now"), (("take a backup", 1),), False

    def prepare(self):
        self.writes = list(self.bed.clients.writes)

    def check(self, runs):
        """A snapshot ends with its own SHA-256, and holds its keys as plain bytes."""
        wanted, snapshots = runs[-1].json()["manifest"]["id"], {}
        places = [host.path("/var/backups/etcd") for host in self.targets]
        self.bed.s3.rclone("copy", "--max-depth=1", f"{self.bed.s3.to}/test", far := self.bed.cluster.folder / "far")
        for manifest in (manifest for place in (*places, far) for manifest in place.glob("2*.json")):
            for path in manifest.parent.glob(f"{manifest.stem}.db*"):
                with suppress(FileNotFoundError):
                    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
                    require(hashlib.sha256(data[:-32]).digest() == data[-32:], TRUE, f"{path} is damaged")
                    snapshots[manifest.stem] = data
        require(wanted in snapshots, TRUE, f"no place has the backup {wanted}")
        keys = {key.decode() for key in re.findall(rb"/chaos/\w+\.", snapshots[wanted])}
        promises.no_write_is_lost(self.writes, self.bed.excused, {wanted: keys})


class Defrag(Operation):
    command, moments = ("defrag",), (("defragment", 1), ("defragment", 2), ("defragment", 3))

    def prepare(self):
        bed, host, key = self.bed, self.targets[0], encoded("/ballast")
        for _ in range(4):
            self.ask("kv/put", key=key, value="A" * MIB)
        header = self.ask("kv/put", key=key)["header"]
        revision = int(header["revision"])
        eventually(lambda: bed.watcher_has_seen(int(header["cluster_id"]), revision), "a watch misses nothing")
        bed.clients.ask(host, "kv/compaction", timeout=60, revision=revision, physical=True)
        eventually(lambda: require(min(self._free()) > 2 * MIB, "compaction frees pages", self._free()), TRUE)

    def _free(self):
        return [int(status["dbSize"]) - int(status["dbSizeInUse"]) for status in map(self.bed.status, self.checked)]

    def check(self, runs):
        require(max(self._free()) < 2 * MIB, TRUE, f"free bytes in the members' files: {self._free()}")


class Restart(Operation):
    command, moments = ("restart",), (("hand leadership", 1), *RESTARTS)

    def prepare(self):
        self.before = [host.etcd() for host in self.targets]

    def check(self, runs):
        require(not any(etcd.alive for etcd in self.before), TRUE, "a member was not restarted")


class Start(Operation):
    moments = (("start etcd", 1),)

    def prepare(self):
        self.detail = self.random.choice(self.targets).name
        self.bed.run("stop", self.detail)
        self.command = ("start", self.detail)


class Stop(Operation):
    moments = (("stop etcd", 1),)

    def prepare(self):
        self.host = self.random.choice(self.targets)
        self.command, self.detail = ("stop", self.host.name), self.host.name

    def resume(self):
        require(self.host.name in self.disturbed or not self.host.etcd(), TRUE, f"{self.host.name} still runs")
        # A host that was rolled back is left to `repair`.
        if self.undone_on is None:
            self.bed.run("start", self.host.name)


class Maintain(Operation):
    moments = tuple((step, turn) for step in ("stop etcd", "run the command", "start etcd") for turn in (1, 2, 3))

    def prepare(self):
        self.mark = f"/root/patched-{self.random.getrandbits(32)}"
        self.command = ("maintain", "--run", f"touch {self.mark}; sync -f /")

    def check(self, runs):
        for host in self.checked:
            require(host.path(self.mark).exists(), TRUE, f"the command never ran on {host.name}")


class Repair(Operation):
    """One member has lost its data."""

    command, moments, can_spare_a_disk = ("repair",), (("remove from the cluster", 1), *JOINING), False

    def prepare(self):
        host = self.random.choice(self.targets)
        host.lose_data()
        self.detail = host.name


class PrefixRestore(Operation):
    moments, locks = (("put back keys", 1),), False
    # So many that a fault finds them still being written.
    _KEYS = 20_000

    def prepare(self):
        prefix = f"/deleted/{self.random.getrandbits(32)}/"
        self._range = {"key": encoded(prefix), "range_end": encoded(prefix[:-1] + "0")}
        for first in range(0, self._KEYS, 100):
            puts = [{"requestPut": {"key": encoded(f"{prefix}{first + more}")}} for more in range(100)]
            revision = int(self.ask("kv/txn", success=puts)["header"]["revision"])
        self.ask("kv/deleterange", **self._range)
        self.bed.span_reaching(revision)
        self.command = ("restore", "--at-revision", str(revision), "--prefix", prefix, *CONFIRM)

    def check(self, runs):
        found = int(self.ask("kv/range", count_only=True, **self._range).get("count", 0))
        require(found == self._KEYS, TRUE, f"{found} of {self._KEYS} keys are back")

    def tidy(self):
        self.ask("kv/deleterange", **self._range)
