"""The steps that keep a replaced cluster from serving beside its successor."""

from etcdward.core.predicted_hosts import PredictedHosts
from etcdward.core.step import GroupStep, Step
from etcdward.core.steps import RewriteRecord
from etcdward.protocol.facts import ReplacedMark


class StopReplaced(GroupStep, frozen=True):
    """One step for all, since what is left of the cluster would go on taking writes."""

    generation: int
    disruptive = True

    def describe(self) -> str:
        return "stop the replaced cluster, and keep it stopped across boots; its data stays"

    def predict(self, hosts: PredictedHosts) -> None:
        for key in self.hosts:
            hosts.set(key, process=None, health=None, replaced=ReplacedMark(self.generation))


class ClearReplacedMark(Step, frozen=True):
    def describe(self) -> str:
        return "allow the member to start again"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.set(self.host, replaced=None)


class ChooseCluster(RewriteRecord, frozen=True):
    reason: str = "record that this is the cluster to go on with"

    @classmethod
    def action(cls) -> str:
        return RewriteRecord.action()
