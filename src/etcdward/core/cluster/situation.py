"""A situation together with what the spec wants of each host."""

from functools import cached_property

from msgspec.structs import replace

from etcdward.core.cluster.observed import Observed
from etcdward.core.cluster.running import running_config, runs
from etcdward.core.cluster.trust import Trust
from etcdward.core.record import RunConfig
from etcdward.core.service.flags import LOOPBACK, config_of, with_raft_snapshots, with_trust
from etcdward.protocol.facts import FileFact
from etcdward.protocol.site import Entry
from etcdward.protocol.version import Version


class Situation(Observed):
    @cached_property
    def trust(self) -> Trust:
        return Trust(self)

    @cached_property
    def desired(self) -> dict[str, RunConfig]:
        """How each reachable member should run next. While TLS is changing, that is a stage on the way."""
        configs = {}
        for member, facts in self.present:
            if self.request.keeps_settings and (kept := self._as_it_is(member.name)):
                configs[member.name] = kept
                continue
            machine, member = facts.machine, self.trust.with_usable_files(member)
            if member.supervisor == "auto":
                held_by = facts.process.supervisor if facts.process else None
                member = replace(member, supervisor=machine.platform.init or held_by or "auto")
            own_ip = (*machine.owned, *machine.resolved, LOOPBACK)[0]
            configs[member.name] = config_of(
                member, self.spec.version, machine.arch, machine.platform, own_ip, self.trust.stage
            )
        return configs

    def as_if_locked(self) -> "Situation":
        """Commands that only look take no locks, and answer for a run that would."""
        if all(self.hosts[key].locked for key in self.facts):
            return self
        hosts = {key: replace(host, locked=host.facts is not None) for key, host in self.hosts.items()}
        return self.seeing(replace(self.observation, hosts=hosts))

    def runs_desired(self, key: str) -> bool:
        return key in self._as_desired

    @cached_property
    def _as_desired(self) -> set[str]:
        return {key for key, config in self.desired.items() if runs(self.facts[key], config)}

    @cached_property
    def _running(self) -> dict[str, RunConfig | None]:
        return {key: self.desired[key] if key in self._as_desired else running_config(self, key) for key in self.facts}

    def running(self, key: str) -> RunConfig | None:
        return self._running[key]

    def running_to_stay(self, key: str) -> RunConfig | None:
        """Less the raft snapshot at every write with which an upgrade begins: that is nothing to go back to."""
        running, good = self._running[key], self.good(key)
        changed = running != good and (self.request.keeps_settings or not self.runs_desired(key))
        return good if good and changed and runs(self.facts[key], with_raft_snapshots(good)) else running

    def current(self, key: str) -> RunConfig | None:
        """What the member runs or, if stopped, last served with."""
        return self._running[key] or self.good(key)

    @cached_property
    def versions(self) -> set[Version]:
        members = [key for key in self.facts if self.peer_on(key) and key not in self.replaced]
        # Another tool may have put its own release in the place of ours.
        theirs = (health.version for key in members if self.facts[key].foreign_service and (health := self.health(key)))
        return {*theirs, *(config.version for key in members if (config := self.current(key)))}

    def installed(self, key: str, config: RunConfig) -> bool:
        release = self.facts[key].releases.get(config.version.release_name(config.arch))
        return release is not None and release.intact

    def unmet(self, key: str, entries: tuple[Entry, ...]) -> tuple[Entry, ...]:
        files = self.facts[key].files
        return tuple(entry for entry in entries if not meets(files.get(entry.path), entry))

    def _as_it_is(self, key: str) -> RunConfig | None:
        """With today's CAs and revocations, which do not come from the spec. One that fails is as it last served."""
        running, good, peer = running_config(self, key), self.good(key), self.peer_on(key)
        failing = self.request.repair and not (peer and self.serving(peer))
        config = (good or running) if failing else (running or good)
        return (
            with_trust(config, self.trust.stage)
            if config and self.spec.tls.mode == "auto" and self.trust.authority
            else config
        )


def meets(fact: FileFact | None, entry: Entry) -> bool:
    if fact is None or fact.kind != entry.kind or entry.text not in (None, fact.text):
        return False
    owned = entry.owner in (None, fact.owner) and entry.group in (None, fact.group)
    return entry.kind == "link" or (owned and fact.mode == entry.mode)
