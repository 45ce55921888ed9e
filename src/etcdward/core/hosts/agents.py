"""The connections of one command: one to each host, holding its lock if the command may change things."""

import contextlib
from collections.abc import Callable
from typing import Self, TypeVar

from etcdward.core.cluster.roster import former_hosts
from etcdward.core.hosts.facts import read_facts
from etcdward.core.hosts.remote import SenselessError, remote
from etcdward.core.hosts.world import BULK_SECONDS, Link, World
from etcdward.core.observation import Host, Observation, former_key
from etcdward.errors import EtcdwardError, HostLostError, LockedError
from etcdward.protocol.facts import KeyHash, Look, Report, Trouble
from etcdward.protocol.operations import Operations
from etcdward.spec.model import Member, Spec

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
T = TypeVar("T")


class Agents:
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
        self._announcements: dict[str, str] = {}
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

    def on(self, key: str, seconds: float | Callable[[], float] = CALL_SECONDS) -> Operations:
        """The agent of a host. An operation may take `seconds` without a sign of life."""

        def send(operation: str, arguments: dict[str, object]) -> object:
            if trouble := self._troubles.get(key):
                raise HostLostError(trouble.message, trouble.remedy, host=key, evidence=trouble.evidence)
            if announcement := self._announcements.pop(key, None):
                arguments = {**arguments, "announce": announcement}
            try:
                return self._links[key].call(operation, arguments, seconds if callable(seconds) else lambda: seconds)
            except HostLostError as error:
                # A host is not dialled again in the same run: another run may have had its lock in between.
                self._troubles[key] = Trouble(error.message, error.remedy, error.evidence)
                self._locked.discard(key)
                raise

        return remote(key, send)

    def announce(self, key: str, change: str) -> None:
        """The host writes this to its system log, before it carries out the next request."""
        self._announcements[key] = f"{self.world.author()}, cluster {self.spec.name}: {change}"

    def ask_each(self, keys: list[str], seconds: float, question: Callable[[Operations], T | None]) -> dict[str, T]:
        """The answers of those hosts that have one."""

        def ask(key: str) -> T | None:
            with contextlib.suppress(EtcdwardError):
                return question(self.on(key, seconds))
            return None

        return {key: answer for key, answer in zip(keys, self.world.each(ask, keys), strict=True) if answer}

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
        points = {key: (key, health.member_id, health.revision) for key, health in healths.items() if health.quorate}
        new = [key for key, point in points.items() if point not in self._hashes]
        found = self.ask_each(new, BULK_SECONDS, lambda agent: agent.hash_keys_as_peer(0))
        self._hashes |= {points[key]: hashed for key, hashed in found.items()}
        return {key: self._hashes[point] for key, point in points.items() if point in self._hashes}

    def _observe(self, keys: list[str]) -> dict[str, Host]:
        """All locks are tried at once. Of two runs that each got some, the one with the first in order goes on."""
        looks = self._looks(keys, 0)
        for tries_left in (2, 1, 0):
            busy = {key: look.busy for key, look in looks.items() if look.busy}
            if not busy:
                break
            key, rival = next(iter(busy.items()))
            first = next(key for key, look in looks.items() if look.busy or look.report)
            if not tries_left or (key == first and not rival.yielding):
                remedy = "Wait for it to finish, then run the command again. Its lock ends with it."
                raise LockedError(f"another run holds the lock: {rival.holder}", remedy, host=key)
            yielding = [key for key in busy if busy[key].yielding]
            self._looks(yielding or list(busy), _YIELDING_SECONDS if yielding else _RIVAL_SECONDS)
            looks = self._looks(keys, 0)
        return {key: self._host(key, look.report) for key, look in looks.items()}

    def _host(self, key: str, report: Report | None) -> Host:
        member = self.members[key]
        if report is None:
            return Host(member, trouble=self._troubles[key], lost_midway=key in self._seen)
        self._seen.add(key)
        return Host(member, read_facts(member, report, self.world.remembers), locked=key in self._locked)

    def _looks(self, keys: list[str], lock_patience: float) -> dict[str, Look]:
        began = self.world.monotonic()
        answers: list[float] = []

        def patience() -> float:
            if self._hurry is None:
                return CONNECT_SECONDS + lock_patience
            return min(answers[0] * 2 + _STRAGGLER_SECONDS, CONNECT_SECONDS) if answers else self._hurry

        def look(key: str) -> Look:
            found = self._look(key, patience, lock_patience)
            answers.extend([self.world.monotonic() - began] if found.busy or found.report else [])
            return found

        return dict(zip(keys, self.world.each(look, keys), strict=True))

    def _look(self, key: str, patience: Callable[[], float], lock_patience: float) -> Look:
        """Empty if the host cannot be observed."""
        peers = [member.address for member in self.spec.members if member.name != key]
        try:
            look = self.on(key, patience).observe(peers, self._holder, lock_patience, self._dial)
            if not (look.busy or look.report):
                raise SenselessError(key, "it is empty")
        except SenselessError:
            raise
        except EtcdwardError as error:
            self._troubles.setdefault(key, Trouble(error.message, error.remedy, error.evidence))
            return Look()
        if look.busy and look.busy.holder == self._holder:
            remedy = "Give each member a host, or a `service` name, of its own."
            self._troubles[key] = Trouble("it is the same host and service as another member of this spec", remedy)
            return Look()
        if self._holder and not look.busy:
            self._locked.add(key)
        return look

    def forget(self, key: str) -> None:
        """So that the host is dialled anew. Only for a caller that goes on holding the locks of a majority."""
        self._links.pop(key).close()
        del self.members[key]
        self._troubles.pop(key, None)
        self._locked.discard(key)
