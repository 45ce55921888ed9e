"""All that the engine needs from outside. The simulation supplies its own."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

from etcdward.core.hosts.connection import Connection, Trace
from etcdward.core.hosts.sudo_password import SudoPassword
from etcdward.protocol.version import Version
from etcdward.spec.model import Member, Source, Spec, Ssh

if TYPE_CHECKING:
    from etcdward.core.releases.fetch import Release

# Copying or saving 8 GiB on a slow disk.
BULK_SECONDS = 3600.0

T = TypeVar("T")
R = TypeVar("R")


class Link(Protocol):
    def call(self, op: str, args: dict[str, object], patience: Callable[[], float]) -> object:
        """Raises HostLostError if the agent is gone, and the agent's own error if the operation failed."""

    def close(self) -> None: ...


class World:
    # Is told of each call to a host when it ends.
    trace: Trace | None = None
    # Whether slow results are kept on disk between runs.
    remembers = True

    def __init__(self, sudo_password: str | None = None) -> None:
        self._sudo = SudoPassword(sudo_password)

    def connect(self, member: Member, ssh: Ssh) -> Link:
        return self._traced(Connection(member, ssh, self._sudo))

    def _traced(self, connection: Connection) -> Link:
        connection.trace = self.trace
        return connection

    def now(self) -> float:
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def token(self) -> str:
        return os.urandom(16).hex()

    def author(self) -> str:
        import getpass

        return f"{os.environ.get('SUDO_USER') or getpass.getuser()}@{os.uname().nodename}"

    def release(
        self, source: Source, version: Version, arch: str, progress: Callable[[int, int | None], None]
    ) -> "Release":
        from etcdward.core import releases

        return releases.fetch_release(source, version, arch, cache=releases.default_cache(), progress=progress)

    def each(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Run `function` on all items at once. It is let finish everywhere before the first error is raised."""
        results: dict[int, R] = {}
        errors: dict[int, BaseException] = {}

        def run(index: int) -> None:
            try:
                results[index] = function(items[index])
            except BaseException as error:
                errors[index] = error

        # Daemons, so that Ctrl-C does not wait for a host that hangs.
        threads = [threading.Thread(target=run, args=(index,), daemon=True) for index in range(len(items))]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if errors:
            raise errors[min(errors)]
        return [results[index] for index in range(len(items))]


class DialledWorld(World):
    """Starts SSH to every member at once, for a command that will need them all and has yet to load its own code."""

    def __init__(self, spec: Spec, sudo_password: str | None = None) -> None:
        super().__init__(sudo_password)
        self._dialled = {(member, spec.ssh): Connection(member, spec.ssh, self._sudo) for member in spec.members}

    def connect(self, member: Member, ssh: Ssh) -> Link:
        dialled = self._dialled.pop((member, ssh), None)
        return self._traced(dialled or Connection(member, ssh, self._sudo))
