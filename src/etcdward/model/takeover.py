"""The steps that move a member from another tool's service to ours."""

from etcdward.model.record import Record
from etcdward.model.steps import RestartMember, Step
from etcdward.protocol.certificates import Certificate


class NoteOldService(Step, frozen=True):
    old_service: str

    def describe(self) -> str:
        return f"keep a copy of {self.old_service}"

    @classmethod
    def action(cls) -> str:
        return "note-incumbent"


class ImportAuthority(Step, frozen=True):
    """Make the CA that clients already trust the cluster's own. `key_path` is on any of the hosts."""

    record: Record
    signer: Certificate
    key_path: str | None

    def describe(self) -> str:
        return f"go on using the CA {self.signer.common_name or self.signer.fingerprint[:16]}"


class TakeOver(RestartMember, frozen=True):
    """A restart like any other, as far as the gate is concerned."""

    def describe(self) -> str:
        config = self.config
        return f"take over: disable {self.reason}, and run etcd {config.version} under {config.member.supervisor}"


class GiveBack(Step, frozen=True):
    old_service: str
    cause: str
    disruptive = True

    def describe(self) -> str:
        return f"go back to {self.old_service}: {self.cause}"


class FinishTakeover(Step, frozen=True):
    """From here on the old service is only a copy."""

    changes = False

    def describe(self) -> str:
        return "note that the takeover is done"
