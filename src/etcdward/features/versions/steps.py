"""The steps of etcd's downgrade protocol."""

from etcdward.core.predicted_hosts import PredictedHosts
from etcdward.core.step import Step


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
