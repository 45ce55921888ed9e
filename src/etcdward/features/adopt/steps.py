"""The steps that move a member from another tool's service to ours."""

from msgspec.structs import replace

from etcdward.core.cluster.situation import Situation
from etcdward.core.predicted_hosts import PredictedHosts
from etcdward.core.record import Record
from etcdward.core.service import host
from etcdward.core.step import Step
from etcdward.core.steps import RestartMember
from etcdward.protocol.certificates import Certificate
from etcdward.protocol.facts import Process


class NoteOldService(Step, frozen=True):
    old_service: str

    def describe(self) -> str:
        return f"keep a copy of {self.old_service}"

    @classmethod
    def action(cls) -> str:
        return "note-incumbent"

    def predict(self, hosts: PredictedHosts) -> None:
        if found := hosts.facts[self.host].old_service:
            hosts.set(self.host, old_service=replace(found, noted=True))


class ImportAuthority(Step, frozen=True):
    """Make the CA that clients already trust the cluster's own. `key_path` is on any of the hosts."""

    record: Record
    signer: Certificate
    key_path: str | None

    def describe(self) -> str:
        return f"go on using the CA {self.signer.common_name or self.signer.fingerprint[:16]}"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.set(self.host, record=self.record)
        hosts.write(self.host, host.ca_key_file(hosts.member(self.host), self.signer))


class TakeOver(RestartMember, frozen=True):
    """A restart like any other, as far as the gate is concerned."""

    def describe(self) -> str:
        config = self.config
        return f"take over: disable {self.reason}, and run etcd {config.version} under {config.member.supervisor}"

    def must_be_undone(self, s: Situation) -> bool:
        """It may have disabled the old service and left it running."""
        return True


class GiveBack(Step, frozen=True):
    old_service: str
    cause: str
    disruptive = True
    undoes = True

    def describe(self) -> str:
        return f"go back to {self.old_service}: {self.cause}"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.set(self.host, process=Process(-1, ("etcd",), "", settings=()), silence=None)
        hosts.ailing.discard(self.host)


class FinishTakeover(Step, frozen=True):
    """From here on the old service is only a copy."""

    changes = False

    def describe(self) -> str:
        return "note that the takeover is done"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.set(self.host, old_service=None)
