"""The steps that take etcdward off a cluster."""

from msgspec.structs import replace

from etcdward.core.predicted_hosts import PredictedHosts
from etcdward.core.step import Step
from etcdward.protocol.site import ADMIN_USER, Entry


class DeleteOwnLogin(Step, frozen=True):
    def describe(self) -> str:
        return f"delete the user {ADMIN_USER}"

    def predict(self, hosts: PredictedHosts) -> None:
        if hosts.auth:
            hosts.auth = replace(
                hosts.auth, users={name: roles for name, roles in hosts.auth.users.items() if name != ADMIN_USER}
            )


class LeaveHost(Step, frozen=True):
    """`entries` are the note and any plain service files, and `stale` the files that those make needless."""

    entries: tuple[Entry, ...]
    stale: tuple[str, ...]

    def describe(self) -> str:
        return (
            f"remove the watchdog and the records, leave etcd under a plain service, and write {self.entries[0].path}"
        )

    def predict(self, hosts: PredictedHosts) -> None:
        hosts.set(self.host, record=None, watchdog=None, damaged={})
