"""The agent's operations for a restore or a recovery, on a simulated host. A log's index serves as its revision."""

from msgspec.structs import astuple

from etcdward.errors import FailedError, PassingError
from tests.simulation.etcd import make_id
from tests.simulation.host import Data, Log, Peer

_LEAST_BUMP = 1_000_000_000


class Rebuilding:
    def _need(self, program):
        if program.split("/")[-2] not in self.host.releases:
            raise FailedError(f"{program} does not exist", "Run the command again.")

    def read_survivor(self, program):
        self._need(program)
        self.host.reading = None
        if self.host.short_of_memory:
            raise FailedError("its data may be the newest, but was not read", "Check the host's memory.")
        if self.host.data.damaged:
            return {"problem": "walpb: crc mismatch"}
        log = self.host.reading = self.host.data.log
        return {"revision": log.index, "applied": log.index}

    def discard_reading(self):
        self.host.reading = None

    def stage_data(self, how, upload=None):
        tool, data_folder, token, flags, floor, size, sha256 = astuple(how)
        self._need(tool)
        yield from self.write_files([data_folder])
        self.host.staged = None
        yield 0.2
        source = self.etcd.snapshots[sha256] if size else self.host.reading
        if source is None:
            raise FailedError("there is no copy to make new data from", "Run the command again.")
        given = dict(flag.partition("=")[::2] for flag in flags)
        pairs = (pair.split("=") for pair in given["--initial-cluster"].split(","))
        members = tuple(Peer(make_id(url, token), url, name) for name, url in pairs)
        index = source.index + (0 if floor is None else max(floor - source.index, _LEAST_BUMP))
        cluster_id = make_id(*sorted(peer.id for peer in members))
        log = Log(cluster_id, members, index=index, writes=source.writes, alarms=source.alarms)
        self.host.staged = token, Data(make_id(given["--initial-advertise-peer-urls"], token), log)

    def activate_data(self, token):
        host = self.host
        if host.data:
            raise PassingError("it holds data again", "Run the command again.")
        if host.staged is None or host.staged[0] != token:
            raise FailedError("nothing is staged under that token", "Run the command again.")
        data = host.staged[1]
        host.ledger = data.id
        yield 0
        host.data, host.staged, host.reading = data, None, None

    def hash_keys(self, revision):
        """Past revisions are not kept, so the hash is of the writes that the cluster began with."""
        if self.etcd.leader_of(self.host) is None:
            raise PassingError("etcd turned down the request", "Run the command again.")
        log = self.host.data.log
        inherited = log.writes & (1 << self.etcd.watch.born[log.cluster_id]) - 1
        return {"revision": revision or log.index, "compacted": 0, "hash": hash(inherited)}
