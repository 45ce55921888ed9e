"""The steps that give a database's free space back."""

from msgspec.structs import replace

from etcdward.core.predicted_hosts import PredictedHosts
from etcdward.core.step import Step


class Compact(Step, frozen=True):
    revision: int

    def describe(self) -> str:
        return "drop the history of the keys, up to now"

    def predict(self, hosts: PredictedHosts) -> None:
        if (health := hosts.facts[self.host].health) and health.compacted < self.revision:
            # How much of it is history cannot be known beforehand.
            hosts.set(self.host, health=replace(health, size_in_use=0))


class Defragment(Step, frozen=True):
    size: int
    size_in_use: int
    disruptive = True
    interrupts = True

    def describe(self) -> str:
        return f"defragment {self.size / (1 << 20):.1f} MiB; it serves nothing meanwhile"

    def predict(self, hosts: PredictedHosts) -> None:
        if health := hosts.facts[self.host].health:
            hosts.set(self.host, health=replace(health, size=health.size_in_use))
