"""The Python API: one method for each command."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

from etcdward.api.backups import BackupMethods
from etcdward.api.base import Confirm, Members
from etcdward.api.planning import PlanningMethods
from etcdward.api.upkeep import UpkeepMethods
from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import CONNECT_SECONDS, GLANCE_SECONDS, Agents
from etcdward.core.hosts.world import World
from etcdward.core.reports import (
    CertificateStatus,
    ClientFiles,
    CommandOutput,
    Event,
    Pause,
    Result,
    Status,
)
from etcdward.core.request import DEFAULT_TIMEOUT, Request
from etcdward.errors import FailedError, UsageError
from etcdward.features import planners
from etcdward.features.clients import issuing as clients
from etcdward.features.health import status
from etcdward.features.health.findings.certificates import certificates_of, issued_of
from etcdward.features.history import keeping
from etcdward.spec.file import load_spec

if TYPE_CHECKING:
    from collections.abc import Generator

    from etcdward.features.adopt.reports import Adoption
    from etcdward.features.clients.reports import Client, ClientSettings
    from etcdward.features.health.reports import Checkup, Frame, Glance, Usage

__all__ = ["Cluster"]
_FOLLOW_SECONDS = 0.5


class Cluster(PlanningMethods, UpkeepMethods, BackupMethods):
    """The cluster that a spec describes. Get one from `Cluster.load`. Each call reads the hosts' state again.

    A method that changes the cluster first passes its plan to `confirm`, if you gave one, and goes ahead only if that
    returns True. Expected failures are raised as `EtcdwardError`. Where a method takes `Members`, pass one name,
    several names, or None for all members.
    """

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str] = "etcdward.toml",
        *,
        on_event: Callable[[Event], None] | None = None,
        confirm: Confirm | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        text: str | None = None,
    ) -> Self:
        """Read and check the spec at `path`, or the one in `text`. No host is contacted.

        `on_event` receives progress, from several threads. `confirm` approves each plan. `timeout` is how many
        seconds to wait for a member to start serving. Raises `SpecError` if the spec has mistakes.
        """
        return cls(load_spec(Path(path), text), on_event=on_event, confirm=confirm, timeout=timeout)

    @staticmethod
    def adopt(
        hosts: Sequence[str],
        path: str | os.PathLike[str] = "etcdward.toml",
        *,
        name: str = "main",
        source: str = "upstream",
        ssh_user: str | None = None,
        ssh_config: str | None = None,
        port: int | None = None,
        files_on_hosts: bool = False,
        ca_key: str | None = None,
    ) -> "Adoption":
        """Write a spec at `path` for the cluster that runs on `hosts`. Applying that spec takes the cluster over."""
        from etcdward.features.adopt.spec_writing import adopt

        return adopt(hosts, path, name, source, ssh_user, ssh_config, port, files_on_hosts, ca_key)

    def stop(self, member: Members = None, *, allow_downtime: bool = False) -> Result:
        """Stop members. If the cluster would lose its quorum, this is refused without `allow_downtime`."""
        return self._run("stop", planners.STOP, self._aimed(member, allow_downtime, stopping=True))

    def start(self, member: Members = None) -> Result:
        """Start members with the settings that last worked for them. Changes in the spec are not applied."""
        return self._run("start", planners.START, self._aimed(member))

    def restart(self, member: Members = None, *, allow_downtime: bool = False) -> Result:
        """Restart members one at a time, with the leader last. Changes in the spec are not applied."""
        return self._run("restart", planners.RESTART, self._aimed(member, allow_downtime))

    def destroy(self, *, confirm_name: str, delete_data: bool = False) -> Result:
        """Remove the cluster, whose name `confirm_name` must be. Its data is kept unless `delete_data` is set."""
        self._need_name("destroy", confirm_name)
        return self._run("destroy", planners.DESTROY, Request(delete_data=delete_data, timeout=self._timeout))

    def defrag(self, *, compact: bool = False, allow_downtime: bool = False) -> Result:
        """Shrink the database files one at a time, and clear a NOSPACE alarm. `compact` first drops old revisions."""

        request = Request(defragment=True, compact=compact, allow_downtime=allow_downtime, timeout=self._timeout)
        return self._run("defrag", planners.DEFRAG, request)

    def renew_certificates(self, member: Members = None) -> Result:
        """Renew the members' certificates. This restarts nothing, and works even if etcd is not running."""
        self._need_tls("auto", "external")
        if self.spec.tls.on_hosts:
            remedy = "Renew them on the hosts. etcd uses the new files without a restart."
            raise UsageError('with tls.files_on = "hosts", another program renews the certificates', remedy)
        request = Request(targets=self._names(member), renew=True, timeout=self._timeout)
        return self._run("cert renew", planners.RENEW, request)

    def rotate_ca(self, *, finish: bool = False, allow_downtime: bool = False) -> Result:
        """Move the members to a new CA while they still trust the old one. With `finish`, stop trusting the old one."""
        self._need_tls("auto")
        request = Request(rotate="finish" if finish else "begin", allow_downtime=allow_downtime, timeout=self._timeout)
        return self._run("cert rotate-ca", planners.ROTATE, request)

    def pause_watchdog(self, member: str | None = None, *, seconds: float = 3600) -> tuple[Pause, ...]:
        """Pause the watchdog of one member, or of all, for `seconds`. Zero seconds ends a pause."""
        from etcdward.features.watchdog.run import pause

        with Agents(self.spec, self._world) as agents:
            pauses = pause(agents, self._names(member), seconds)
            keeping.note(
                agents, f"watchdog {'pause' if seconds else 'resume'}", ", ".join(each.member for each in pauses)
            )
            return pauses

    def status(self) -> Status:
        """Return the state of each member, and the problems that need attention."""
        with self._looking(founded=False, hurry=GLANCE_SECONDS) as (_, s):
            return status.status_of(s)

    def watch(self, *, interval: float = 1) -> "Generator[Frame, None, None]":
        """Yield the status, write rate and fsync times every `interval` seconds. Close the generator to disconnect."""
        from etcdward.features.health.watching import frames

        return frames(self.spec, self._world, interval, self._look)

    def doctor(self, *, ignore: Iterable[str] = (), bundle: str | os.PathLike[str] | None = None) -> "Checkup":
        """Check the cluster in depth, without locking or changing a host. `ignore` lists finding codes to leave out.

        With `bundle`, all that a bug report needs is also written to that file, as a tar archive with no secret in it.
        """
        from etcdward.features.health import examining as doctor
        from etcdward.features.health.bundle import write_bundle

        codes = doctor.known_codes(ignore)
        with Agents(self.spec, self._world) as agents:
            checkup = doctor.check_up(agents, s := self._look(agents), codes, self._on_event)
            if bundle:
                write_bundle(agents, s, checkup, bundle)
            return checkup

    def certificates(self, *, issued: bool = False) -> tuple[CertificateStatus, ...]:
        """Return the CAs and the members' certificates, with the dates on which they expire.

        With `issued`, those that `issue_certificate` and `client_files` have written follow.
        """
        with self._looking() as (_, s):
            return (*certificates_of(s), *(issued_of(s) if issued else ()))

    def issue_certificate(self, name: str, folder: str | os.PathLike[str], *, common_name: bool = True) -> ClientFiles:
        """Write a client's certificate, its private key and the CA certificate to `folder`.

        Pass `common_name=False` for a client that uses etcd's JSON gateway while authentication is on.
        """
        with self._looking() as (agents, s):
            return clients.issue_for_client(agents, s, name, Path(folder), common_name)

    def client_settings(
        self, name: str, folder: str | os.PathLike[str], *, client: "Client", client_dir: str | None = None
    ) -> "ClientSettings":
        """Write the certificate files that the program `client` needs to `folder`, and return its settings.

        `client_dir` is the folder on the client's machine that you will copy the files to.
        """
        from etcdward.features.clients.settings import issue

        with self._looking() as (agents, s):
            return issue(agents, s, name, Path(folder), client, client_dir)

    def client_files(self) -> ClientFiles:
        """Return the client URLs, and the paths of an administrator's certificate files on this machine."""
        with self._looking() as (agents, s):
            return clients.operator_files(agents, s)

    def ctl(self, arguments: Sequence[str], *, member: str | None = None, stdin: str = "") -> CommandOutput:
        """Run etcdctl on a member's host as an administrator, and return its exit status and output."""
        with self._looking(patient=member is not None) as (agents, s):
            running = (name for name in self._names(member) if name in s.facts and s.facts[name].process)
            key = (None if member else s.delegate()) or next(running, None)
            if key is None:
                raise FailedError(
                    "etcd is not running there" if member else "no member is running", "See `etcdward status`."
                )
            # Its arguments may hold a secret.
            agents.announce(key, "run etcdctl as an administrator")
            output = agents.on(key, self._timeout + 10).run_etcdctl(arguments, stdin, self._timeout)
            return CommandOutput(key, output.status, output.stdout, output.stderr)

    def logs(self, member: str, *, lines: int = 100, follow: bool = False) -> Iterator[str]:
        """Yield the last `lines` lines of a member's log, and with `follow` new ones. Contacts only that host."""
        self._names(member)
        with Agents(self.spec, self._world) as agents:
            agents.connect(member, next(declared for declared in self.spec.members if declared.name == member))
            found, position = agents.on(member, 30).read_log(supervisor=None, after=None, lines=lines)
            yield from found
            while follow:
                self._world.sleep(_FOLLOW_SECONDS)
                found, position = agents.on(member, 30).read_log(supervisor=None, after=position, lines=10_000)
                yield from found

    def usage(self, *, prefix: str = "", depth: int = 2) -> "Usage":
        """Return the keys and bytes under each prefix, down to `depth` slashes, beside the size of the database."""
        from etcdward.features.health.usage import usage_of

        with self._looking() as (agents, s):
            return usage_of(agents, s, prefix, depth)

    @staticmethod
    def overview(paths: Iterable[str | os.PathLike[str]], *, world: World | None = None) -> "tuple[Glance, ...]":
        """Return one line for each spec in `paths`, which may be folders. The worst cluster comes first."""
        from etcdward.features.health.overview import overview

        def look(path: str) -> Situation:
            with Cluster(load_spec(Path(path)), world=world)._looking(founded=False, hurry=CONNECT_SECONDS) as (_, s):
                return s

        return overview([paths] if isinstance(paths, str | os.PathLike) else paths, look)
