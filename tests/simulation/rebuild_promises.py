"""What a restore or a recovery promises, judged from the simulated hosts and from what the operator was told."""

import json
import re

from msgspec.structs import replace

from tests.simulation.etcd import majority, split_url
from tests.simulation.host import RECORD
from tests.simulation.promises import Watch, require

NO_SILENT_LOSS = "nothing is lost beyond what was announced"
ONE_CLUSTER = "one cluster takes writes"


class RebuildWatch(Watch):
    """One cluster ends here on purpose, so the promises about its quorum give way to promises about its heir."""

    def __init__(self, before, etcd):
        super().__init__()
        self.__dict__.update(vars(before), ending=True)
        self.old, self.revision = before.log.cluster_id, before.log.index
        # By cluster: the writes that it acknowledged, and the number of the first write that it could have taken.
        self.acked_by, self.born = {self.old: before.acked}, {self.old: 0}
        # By member: acknowledged writes in the data that a recovery took from it.
        self.owed, self.fenced = {}, set()
        self.disks = {host.name: host.data.id for host in etcd.hosts.values() if host.data}
        sound = [h for h in etcd.hosts.values() if h.powered and h.data and not h.data.damaged]
        peers = [before.log.peer(host.data.id) for host in sound]
        in_place = [host for host, peer in zip(sound, peers, strict=True) if split_url(peer.url)[1] in host.addresses]
        self.could_go_on = len(in_place) >= majority(len(before.log.voters))

    def acting(self, operator, host, locked):
        super().acting(operator, host, locked)
        self.fenced |= set(operator.asked("fenced"))

    def acknowledged(self, leader, write):
        log = leader.data.log
        acked = self.acked_by.get(log.cluster_id, 0)
        require(not acked & ~log.writes, NO_SILENT_LOSS, f"{leader.name} leads without its cluster's writes")
        self.acked_by[log.cluster_id] = acked | write
        if log.cluster_id == self.old:
            self.revision = max(self.revision, log.index)
        else:
            require(log.index > self.revision, "the revision never falls", f"{leader.name} is at {log.index}")
        if log.cluster_id == list(self.born)[-1]:
            self.log, self.acked = log, acked | write

    def settled(self, etcd):
        writing = [
            host.name for host in etcd.leaders if host.data.log.cluster_id != self.old or host.name not in self.fenced
        ]
        require(len(writing) <= 1, ONE_CLUSTER, f"{' and '.join(writing)} both lead")
        for leader in etcd.leaders:
            self.born.setdefault(leader.data.log.cluster_id, etcd.written + 1)
            self.acknowledged(leader, 0)
            self.joined |= {peer.id for peer in leader.data.log.members if peer.started}

    def setting_aside(self, host, name, retiring, deleting=False):
        require(not deleting, "data is set aside, not deleted", f"the data on {host.name} was deleted")
        data, operator = host.data, self.actor
        procedure = json.loads(host.files.get(RECORD, "{}")).get("charter", {}).get("procedure")
        if data is None or procedure is None or procedure.get("switched"):
            return
        needless = procedure["kind"] == "recover" and self.could_go_on and data.log.cluster_id == self.old
        require(not needless, "no recovery without need", "a quorum had sound data and could be started")
        told = " ".join(operator.warnings)
        require("be lost" in told, NO_SILENT_LOSS, f"the data on {host.name} was taken without a warning")
        if procedure["kind"] == "recover":
            for names in re.findall(r"that only (.+?) knew", told):
                self.owed = {key: writes for key, writes in self.owed.items() if key not in names.split(" or ")}
            self.owed[name] = 0 if data.damaged else data.log.writes & self.acked_by[data.log.cluster_id]

    def matches(self, etcd, spec, promise="success is true"):
        """Fenced hosts that are still away are left out of the judgement, as they are out of the cluster."""
        away = {name for name in self.fenced if not etcd.hosts[name].powered}
        require(len(etcd.leaders) == 1, promise, f"there are {len(etcd.leaders)} leaders")
        kept = [m for m in spec.members if not any(m.address in etcd.hosts[name].addresses for name in away)]
        super().matches(etcd, replace(spec, members=tuple(kept)), promise, away)

    def nothing_else_was_lost(self, etcd, snapshot=None):
        writes, cluster_id = self.log.writes, self.log.cluster_id
        for name, owed in self.owed.items():
            require(not owed & ~writes, NO_SILENT_LOSS, f"{name} had writes that the new cluster lacks")
        for other, acked in self.acked_by.items():
            require(other == self.old or not acked & ~writes, NO_SILENT_LOSS, "writes since the switch are gone")
        if snapshot:
            inherited = writes & (1 << self.born[cluster_id]) - 1
            require(inherited == snapshot.writes, "success is true", "the cluster does not hold the snapshot's keys")
        for name, member_id in self.disks.items():
            host = etcd.hosts[name]
            held = any(data and data.id == member_id for data in (host.data, *host.aside))
            require(held, "data is set aside, not deleted", f"the old data on {name} is gone")
