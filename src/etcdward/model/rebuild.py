"""The steps of a restore or a recovery."""

from etcdward.model.record import Procedure, Record
from etcdward.model.steps import Step
from etcdward.protocol.version import Version


class RebuildStep(Step, frozen=True):
    pass


class AdoptAuthority(RebuildStep, frozen=True):
    record: Record

    def describe(self) -> str:
        return "take back the CA from its copy beside the backups"


class StageData(RebuildStep, frozen=True):
    """Nothing is stopped until every founder has its new data, whole and tried, beside the old."""

    procedure: Procedure
    version: Version

    def describe(self) -> str:
        source = self.procedure.source if self.procedure.kind == "restore" else f"the copy of {self.procedure.source}"
        return f"make new data from {source}, and try it with etcd {self.version}"


class FenceMembers(RebuildStep, frozen=True):
    """One step for all: the old cluster ends here, and waiting on each would only lengthen the outage."""

    hosts: tuple[str, ...]
    disruptive = True

    @property
    def subject(self) -> str:
        return ",".join(self.hosts)

    def describe(self) -> str:
        return "stop the old members and set their data aside"


class ActivateData(RebuildStep, frozen=True):
    token: str

    def describe(self) -> str:
        return "put the new data in place"


class CompareHashes(RebuildStep, frozen=True):
    hosts: tuple[str, ...]

    @property
    def subject(self) -> str:
        return ",".join(self.hosts)

    def describe(self) -> str:
        return "check that the members' keys have the same hash"
