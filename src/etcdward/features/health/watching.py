"""Looking again and again over the same connections. A lost host is dialled again without holding up the rest."""

import threading
from collections.abc import Callable, Generator

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import CONNECT_SECONDS, GLANCE_SECONDS, Agents
from etcdward.core.hosts.world import Link, World
from etcdward.errors import HostLostError
from etcdward.features.health.rates import frame_of
from etcdward.features.health.reports import Frame
from etcdward.protocol.doctor import Counters
from etcdward.spec.model import Member, Spec, Ssh

# The pause between logins grows, so that a refused one does not get this machine banned.
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0
# The agent gives up on a silent etcd well within this.
_PULSE_SECONDS = 5.0


class _KeptLink:
    """It outlives each look. That is safe only because no lock is held."""

    def __init__(self, dial: Callable[[], Link]) -> None:
        self._dial = dial
        self._link: Link | HostLostError = dial()
        self._ended = threading.Event()

    def call(self, op: str, args: dict[str, object], patience: Callable[[], float]) -> object:
        link = self._link
        if isinstance(link, HostLostError):
            raise link.with_traceback(None)
        try:
            return link.call(op, args, patience)
        except HostLostError as error:
            link.close()
            self._link = error
            threading.Thread(target=self._redial, daemon=True).start()
            raise

    def _redial(self) -> None:
        pause = _FIRST_PAUSE
        while not self._ended.wait(pause):
            link = self._dial()
            try:
                link.call("clock", {}, lambda: CONNECT_SECONDS)
            except HostLostError as error:
                link.close()
                self._link, pause = error, min(pause * 1.5, _LONGEST_PAUSE)
                continue
            self._link = link
            if self._ended.is_set():
                link.close()
            return

    def close(self) -> None:
        """The end of one look is not the end of the connection."""

    def end(self) -> None:
        self._ended.set()
        if not isinstance(self._link, HostLostError):
            self._link.close()


class _KeepingWorld(World):
    def __init__(self, world: World) -> None:
        self._world = world
        self.links: dict[Member, _KeptLink] = {}

    def connect(self, member: Member, ssh: Ssh) -> Link:
        if member not in self.links:
            self.links[member] = _KeptLink(lambda: self._world.connect(member, ssh))
        return self.links[member]

    def now(self) -> float:
        return self._world.now()


def frames(
    spec: Spec, world: World, interval: float, look: Callable[[Agents], Situation]
) -> Generator[Frame, None, None]:
    keeping, before = _KeepingWorld(world), dict[str, Counters]()
    try:
        while True:
            began = world.monotonic()
            with Agents(spec, keeping, hurry=GLANCE_SECONDS) as agents:
                s = look(agents)
                answering = [key for key in s.facts if s.health(key)]
                now = agents.ask_each(answering, _PULSE_SECONDS, lambda agent: agent.read_counters())
            yield frame_of(s, before, now)
            before = now
            world.sleep(max(began + interval - world.monotonic(), 0))
    finally:
        for link in keeping.links.values():
            link.end()
