"""The steps that only a change of etcd's minor version needs."""

from etcdward.core.predicted_hosts import PredictedHosts
from etcdward.core.step import Step
from etcdward.core.steps import RestartMember


class TakeRaftSnapshot(RestartMember, frozen=True):
    """The member keeps its release, and takes a snapshot at every write until its next restart."""


class EnableDowngrade(Step, frozen=True):
    line: tuple[int, int]
    disruptive = True
    holds_version = True

    def describe(self) -> str:
        return "have etcd prepare the downgrade to {}.{}".format(*self.line)

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.line = self.line


class CancelDowngrade(Step, frozen=True):
    def describe(self) -> str:
        return "call off etcd's downgrade, so that the cluster's version can rise to that of its members"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.line = None
