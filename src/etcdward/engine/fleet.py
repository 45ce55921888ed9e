"""The connections of one command: one to each host, holding its lock if the command may change things."""

import contextlib
import importlib
from collections.abc import Callable
from typing import Any, Self

import msgspec

from etcdward.adapters.connection import Upload
from etcdward.engine.facts import read_facts, senseless
from etcdward.engine.world import BULK_SECONDS, Link, World
from etcdward.model.errors import EtcdwardError, HostLostError, RefusedError
from etcdward.model.observation import Host, KeyHash, Observation, Trouble, former_key
from etcdward.model.spec import Member, Spec
from etcdward.planning.roster import former_hosts

# A login through a slow bastion, and then probes that time out.
CONNECT_SECONDS = 15.0
# A stop that runs into its 30 s limit, then a start that waits for peers.
CALL_SECONDS = 240.0
# A rival that lost the first lock lets go of the others within a round trip.
_RIVAL_SECONDS = 3.0
# A killed run's agent, or the watchdog, may still have to stop etcd (30 s) and start it.
_YIELDING_SECONDS = 45.0
# What a host that answers at all needs beyond the quickest one: its probes of a frozen etcd.
_STRAGGLER_SECONDS = 2.0
# How long `status` waits for any host at all.
GLANCE_SECONDS = 5.0


class Fleet:
    def __init__(self, spec: Spec, world: World, holder: str | None = None, hurry: float | None = None) -> None:
        """With a `holder`, hosts are locked in that name.

        With `hurry`, the quickest host has that many seconds, and those far slower than it are given up on.
        """
        self.spec, self.world = spec, world
        self._holder, self._hurry = holder, hurry
        self.members: dict[str, Member] = {}
        self._links: dict[str, Link] = {}
        self._troubles: dict[str, Trouble] = {}
        self._locked: set[str] = set()
        self._seen: set[str] = set()
        self._dial = False
        self._hashes: dict[tuple[str, str, int], KeyHash] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for link in self._links.values():
            link.close()

    def connect(self, key: str, member: Member) -> None:
        if key not in self.members:
            self._links[key] = self.world.connect(member, self.spec.ssh)
            self.members[key] = member

    def call(
        self,
        key: str,
        op: str,
        seconds: float | Callable[[], float] = CALL_SECONDS,
        upload: Upload | None = None,
        download: Callable[[bytes], None] | None = None,
        **args: Any,
    ) -> Any:
        if trouble := self._troubles.get(key):
            raise HostLostError(trouble.message, trouble.remedy, host=key, evidence=trouble.evidence)
        try:
            return self._links[key].call(op, args, seconds if callable(seconds) else lambda: seconds, upload, download)
        except HostLostError as error:
            # A host is not dialled again in the same run: another run may have had its lock in between.
            self._troubles[key] = Trouble(error.message, error.remedy, error.evidence)
            self._locked.discard(key)
            raise

    def observe(self, dial: bool = True, keep_cluster: str | None = None) -> Observation:
        """The spec's hosts, and those that only their records know of. With `dial`, they try each other's ports."""
        self._dial = dial
        for member in self.spec.members:
            self.connect(member.name, member)
        hosts = self._observe(sorted(self.members, key=lambda key: (self.spec.member(key) is None, key)))
        former = {former_key(member): member for member in former_hosts(self.spec, hosts, keep_cluster)}
        for key, member in former.items():
            self.connect(key, member)
        hosts |= self._observe([key for key in former if key not in hosts])
        wanted = [*(member.name for member in self.spec.members), *former]
        hosts = {key: hosts[key] for key in wanted}
        return Observation(self.world.now(), hosts, hashes=self._hashes_under_alarm(hosts))

    def _hashes_under_alarm(self, hosts: dict[str, Host]) -> dict[str, KeyHash]:
        """Hashing reads the whole database, so a member is asked once at each revision."""
        healths = {key: host.facts.health for key, host in hosts.items() if host.facts and host.facts.health}
        if not any(alarm.kind == "CORRUPT" for health in healths.values() for alarm in health.alarms):
            return {}
        points = [(key, health.member_id, health.revision) for key, health in healths.items() if health.quorate]

        def ask(point: tuple[str, str, int]) -> None:
            with contextlib.suppress(EtcdwardError):
                if found := self.call(point[0], "doctor.hash_keys", BULK_SECONDS, revision=0):
                    self._hashes[point] = msgspec.convert(found, KeyHash)

        self.world.each(ask, [point for point in points if point not in self._hashes])
        return {point[0]: self._hashes[point] for point in points if point in self._hashes}

    def _observe(self, keys: list[str]) -> dict[str, Host]:
        """All locks are tried at once. Of two runs that each got some, the one with the first in order goes on."""
        reports = self._reports(keys, 0)
        busy = [key for key in keys if "busy" in reports[key]]
        for _ in range(2):
            first = next((key for key in keys if reports[key]), None)
            if not busy or (busy[0] == first and not reports[first]["yielding"]):
                break
            yielding = [key for key in busy if reports[key]["yielding"]]
            self._reports(yielding or busy, _YIELDING_SECONDS if yielding else _RIVAL_SECONDS)
            reports = self._reports(keys, 0)
            busy = [key for key in keys if "busy" in reports[key]]
        if busy:
            remedy = "Wait for it to finish, then run the command again. Its lock ends with it."
            raise RefusedError(f"another run holds the lock: {reports[busy[0]]['busy']}", remedy, host=busy[0])
        return {key: self._host(key, reports[key]) for key in keys}

    def _host(self, key: str, report: dict[str, Any]) -> Host:
        member = self.members[key]
        if not report:
            return Host(member, trouble=self._troubles[key], lost_midway=key in self._seen)
        self._seen.add(key)
        return Host(member, read_facts(member, report), locked=key in self._locked)

    def _reports(self, keys: list[str], lock_patience: float) -> dict[str, dict[str, Any]]:
        began = self.world.monotonic()
        answers: list[float] = []

        def patience() -> float:
            if self._hurry is None:
                return CONNECT_SECONDS + lock_patience
            return min(answers[0] * 2 + _STRAGGLER_SECONDS, CONNECT_SECONDS) if answers else self._hurry

        def report(key: str) -> dict[str, Any]:
            found = self._report(key, patience, lock_patience)
            answers.extend([self.world.monotonic() - began] if found else [])
            return found

        return dict(zip(keys, self.world.each(report, keys, self._warm_up), strict=True))

    def _warm_up(self) -> None:
        """Imported while SSH connects, when this process has nothing else to do."""
        if self.spec.tls.mode != "off":
            importlib.import_module("etcdward.adapters.pki")

    def _report(self, key: str, patience: Callable[[], float], lock_patience: float) -> dict[str, Any]:
        """Empty if the host cannot be observed."""
        peers = [member.address for member in self.spec.members if member.name != key]
        try:
            report: dict[str, Any] = self.call(
                key,
                "observe.observe",
                patience,
                peers=peers,
                holder=self._holder,
                patience=lock_patience,
                dial=self._dial,
            )
        except EtcdwardError as error:
            self._troubles.setdefault(key, Trouble(error.message, error.remedy, error.evidence))
            return {}
        if not (report and isinstance(report, dict)):
            raise senseless(self.members[key], "it is empty, or is not a table")
        if report.get("busy") == self._holder is not None:
            remedy = "Give each member a host, or a `service` name, of its own."
            self._troubles[key] = Trouble("it is the same host and service as another member of this spec", remedy)
            return {}
        if self._holder and "busy" not in report:
            self._locked.add(key)
        return report
