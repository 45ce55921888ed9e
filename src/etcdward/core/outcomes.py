"""What a planner can answer."""

from typing import Literal

from msgspec import Struct

from etcdward.core.command import Command
from etcdward.core.step import Step
from etcdward.errors import EtcdwardError, FailedError, RefusedError

# Several election timeouts: a member that nobody touched and that is still not serving has a real problem.
SETTLE_SECONDS = 8.0
# A member reads its whole database and log before it opens a port, and must not be judged while it does.
LOADING_FACTOR = 10
# The key of a wait whose time begins anew whenever the cluster has been seen with a quorum.
ELECTION = "election"


class Do(Struct, frozen=True):
    """Hosts act in parallel, each in the order given. At most one step is disruptive."""

    steps: tuple[Step, ...]


class Blocked(Struct, frozen=True):
    reason: str
    remedy: str
    host: str | None = None
    evidence: tuple[str, ...] = ()
    kind: Literal["refused", "failed"] = "refused"
    # The host's etcd log should say why.
    quote_log: bool = False
    # Repairs planned before this are worth making all the same. Otherwise nothing is begun.
    after_repairs: bool = False
    # The one that the remedy names, if running it takes no decision of a person's and loses no write.
    command: Command | None = None

    def error(self, evidence: tuple[str, ...] | None = None) -> EtcdwardError:
        kind = FailedError if self.kind == "failed" else RefusedError
        return kind(self.reason, self.remedy, host=self.host, evidence=self.evidence if evidence is None else evidence)


class Wait(Struct, frozen=True):
    """Look again until `seconds` have passed since the wait for `key` began; then take `otherwise`."""

    key: str
    condition: str
    seconds: float
    otherwise: Do | Blocked
    host: str | None = None
    # It is meant to last its whole time.
    countdown: bool = False


class Done(Struct, frozen=True):
    """`prove_on` names the host through which the cluster must commit a write before success is claimed."""

    prove_on: str | None = None


Outcome = Do | Wait | Blocked | Done
