"""The steps that every feature builds on: writing a host's files, and starting and stopping its member."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal

from etcdward.core.lockouts import lockouts_of
from etcdward.core.record import Record, RunConfig
from etcdward.core.service import host
from etcdward.core.service.flags import Bootstrap
from etcdward.core.service.service import service_files
from etcdward.core.step import Step
from etcdward.protocol.site import Entry

if TYPE_CHECKING:
    from etcdward.core.cluster.situation import Situation
    from etcdward.core.predicted_hosts import PredictedHosts


class WriteRecord(Step, frozen=True):
    record: Record
    changes = False

    def describe(self) -> str:
        return "update the host's record"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.set(self.host, record=self.record, damaged={})


class RewriteRecord(WriteRecord, frozen=True):
    """A record whose change matters in itself."""

    reason: str
    changes = True

    def describe(self) -> str:
        return self.reason


class WriteFiles(Step, frozen=True):
    entries: tuple[Entry, ...]

    def describe(self) -> str:
        return "write " + some_paths([entry.path for entry in self.entries])

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.write(self.host, *self.entries)
        bundles = {host.bundle(hosts.member(self.host), trust).path: trust for trust in hosts.s.trust.wanted.values()}
        hosts.set(self.host, bundles={**hosts.facts[self.host].bundles, **bundles})

    def files(self, s: Situation) -> tuple[Entry, ...]:
        return self.entries


class RepairService(Step, frozen=True):
    """Make the service files say what the running process already does."""

    config: RunConfig
    taking_back: bool = False

    def describe(self) -> str:
        if self.taking_back:
            return "put another tool's service files aside and restore etcdward's, without a restart"
        return "rewrite and enable the service files, without a restart"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.install_service(self.host, self.config)

    def files(self, s: Situation) -> tuple[Entry, ...]:
        return s.unmet(self.host, service_files(self.config))


class LaunchStep(Step, frozen=True):
    config: RunConfig

    heals = True

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.launch(self.host, self.config)

    def files(self, s: Situation) -> tuple[Entry, ...]:
        return s.unmet(self.host, service_files(self.config))


class StartMember(LaunchStep, frozen=True):
    bootstrap: Bootstrap | None = None

    def describe(self) -> str:
        how = (
            ""
            if self.bootstrap is None
            else " to create the cluster"
            if self.bootstrap.token
            else " and join the cluster"
        )
        return f"start etcd {self.config.version} under {self.config.member.supervisor}{how}"


class RestartMember(LaunchStep, frozen=True):
    reason: str
    # What the member was serving with, to go back to if it does not return.
    undo: RunConfig | None = None
    # Once this member runs the new line, the cluster cannot go back to the old one.
    irreversible: bool = False
    # It takes back a change that has failed.
    undoing: bool = False
    # Why it was not serving, if that is the reason for the restart.
    repairs: Literal["settings", "frozen"] | None = None
    disruptive = True
    interrupts = True

    def describe(self) -> str:
        return f"restart: {self.reason}"

    def lockouts(self, s: Situation) -> Iterable[str]:
        current = s.current(self.host)
        return lockouts_of(s, current, self.config) if current else ()

    def must_be_undone(self, s: Situation) -> bool:
        """A restart that broke off after the stop is like one that etcd did not survive."""
        return self.undo is not None and s.facts[self.host].process is None


class RevertMember(LaunchStep, frozen=True):
    """Undo a restart after which the member did not serve."""

    cause: str
    disruptive = True
    undoes = True

    def describe(self) -> str:
        return f"go back to the previous settings: {self.cause}"


class MemberExited(Step, frozen=True):
    """No step of ours: the run saw it happen. `served` says whether the member was serving when last seen."""

    served: bool
    # Its log has a fatal error that no fault of the host explains.
    fatal: bool = False
    changes = False

    def describe(self) -> str:
        return "etcd exited"


class StopMember(Step, frozen=True):
    disruptive = True

    def describe(self) -> str:
        return "stop etcd"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.set(self.host, process=None, health=None)


class SetDataAside(Step, frozen=True):
    """Stop the member and clear the way for a new one on the same host."""

    disruptive = True
    rebuilds_member = True

    def describe(self) -> str:
        return "stop etcd and set its data aside"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.set_aside(self.host)


class RetireHost(Step, frozen=True):
    delete_data: bool = False
    disruptive = True

    def describe(self) -> str:
        return f"remove the service, keys and programs; {'DELETE' if self.delete_data else 'set aside'} the data"

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.set_aside(self.host)
        hosts.set(self.host, record=None, files={}, releases={}, damaged={})


class DestroyMember(RetireHost, frozen=True):
    """Retire a host as part of ending the whole cluster."""


def some_paths(paths: list[str]) -> str:
    return ", ".join(paths) if len(paths) <= 2 else f"{paths[0]} and {len(paths) - 1} more paths"
