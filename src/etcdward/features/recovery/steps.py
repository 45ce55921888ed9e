"""The steps of a restore or a recovery."""

from etcdward.core.predicted_hosts import PredictedHosts
from etcdward.core.record import Procedure, Record
from etcdward.core.service import host
from etcdward.core.step import GroupStep, Step
from etcdward.protocol.facts import Data, Staged
from etcdward.protocol.version import Version


class AdoptAuthority(Step, frozen=True):
    record: Record

    def describe(self) -> str:
        return "take back the CA from its copy beside the backups"

    def predict(self, hosts: PredictedHosts) -> None:
        assert self.record.cluster.authority
        hosts.set(self.host, record=self.record)
        hosts.write(self.host, host.ca_key_file(hosts.member(self.host), self.record.cluster.authority.signer))


class StageData(Step, frozen=True):
    """Nothing is stopped until every founder has its new data, whole and tried, beside the old."""

    procedure: Procedure
    version: Version

    rebuilds_member = True

    def describe(self) -> str:
        source = self.procedure.source if self.procedure.kind == "restore" else f"the copy of {self.procedure.source}"
        return f"make new data from {source}, and try it with etcd {self.version}"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.set(self.host, staged=Staged(self.procedure.token, f"restored-{self.host}", "restored"))


class FenceMembers(GroupStep, frozen=True):
    """One step for all: the old cluster ends here, and waiting on each would only lengthen the outage."""

    disruptive = True

    def describe(self) -> str:
        return "stop the old members and set their data aside"

    def predict(self, hosts: PredictedHosts) -> None:
        for key in self.hosts:
            hosts.set_aside(key)


class ActivateData(Step, frozen=True):
    token: str

    def describe(self) -> str:
        return "put the new data in place"

    def predict(self, hosts: PredictedHosts) -> None:
        if staged := hosts.facts[self.host].staged:
            data = Data("present", hosts.member(self.host).data_dir, staged.member_id, staged.cluster_id)
            hosts.set(self.host, staged=None, data=data)


class CompareHashes(GroupStep, frozen=True):
    def describe(self) -> str:
        return "check that the members' keys have the same hash"

    def predict(self, hosts: PredictedHosts) -> None:
        """It only reads."""


class PutKeys(Step, frozen=True):
    writes_keys = True

    def describe(self) -> str:
        return "put back keys"

    def predict(self, hosts: PredictedHosts) -> None:
        """No decision depends on the keys."""
