"""The Python API: one method for each command."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from etcdward.core.cluster import identity
from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import CONNECT_SECONDS, GLANCE_SECONDS, Agents
from etcdward.core.hosts.world import World
from etcdward.core.planner import Planner
from etcdward.core.reports import (
    CertificateStatus,
    ClientFiles,
    CommandOutput,
    Event,
    Pause,
    Plan,
    Result,
    Status,
    Verdict,
)
from etcdward.core.request import DEFAULT_TIMEOUT, Rebuild, Request
from etcdward.core.times import timestamp
from etcdward.errors import FailedError, UsageError
from etcdward.features import planners
from etcdward.features.backup import catalog as backups
from etcdward.features.backup import commands as backup_commands
from etcdward.features.backup.reports import Catalog, Fetched, Listed, Verification
from etcdward.features.clients import issuing as clients
from etcdward.features.health import status
from etcdward.features.health.findings.certificates import certificates_of
from etcdward.features.members.maintenance import why_it_must_run
from etcdward.features.runs import begin
from etcdward.spec.file import load_spec
from etcdward.spec.model import Spec

if TYPE_CHECKING:
    from collections.abc import Generator

    from etcdward.features.adopt.reports import Adoption
    from etcdward.features.clients.reports import Client, ClientSettings
    from etcdward.features.health.reports import Checkup, Frame

Confirm = Callable[[Plan], bool]
# One member's name, several, or None for all.
Members = str | Iterable[str] | None
_FOLLOW_SECONDS = 0.5


class Cluster:
    """The cluster that a spec describes. Get one from `Cluster.load`. Each call reads the hosts' state again.

    A method that changes the cluster first passes its plan to `confirm`, if you gave one, and goes ahead only if that
    returns True. Expected failures are raised as `EtcdwardError`. Where a method takes `Members`, pass one name,
    several names, or None for all members.
    """

    def __init__(
        self,
        spec: Spec,
        *,
        on_event: Callable[[Event], None] | None = None,
        confirm: Confirm | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        world: World | None = None,
    ) -> None:
        self.spec = spec
        self._on_event = on_event or (lambda event: None)
        self._confirm, self._timeout, self._world = confirm, timeout, world or World()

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

    def plan(
        self,
        *,
        remove: Iterable[str] = (),
        replace: Iterable[str] = (),
        allow_downtime: bool = False,
        allow_downgrade: bool = False,
        keep_cluster: str | None = None,
        retry: bool = False,
    ) -> Plan:
        """Return the steps that `apply(create=True)` would take with these options. No host is locked or changed."""
        request = self._change(True, remove, replace, allow_downtime, allow_downgrade, keep_cluster, retry)
        with Agents(self.spec, self._world) as agents:
            return begin(agents, planners.APPLY, request, self._on_event, only_plans=True).plan()

    def apply(
        self,
        *,
        create: bool = False,
        remove: Iterable[str] = (),
        replace: Iterable[str] = (),
        allow_downtime: bool = False,
        allow_downgrade: bool = False,
        keep_cluster: str | None = None,
        retry: bool = False,
    ) -> Result:
        """Make the cluster match the spec, and return once it does and has accepted a write.

        `create` allows a new cluster. `remove` names members that you deleted from the spec, and `replace` names
        members to rebuild from the others. The other options are those of `etcdward apply`.
        """
        return self._run(
            "apply",
            planners.APPLY,
            self._change(create, remove, replace, allow_downtime, allow_downgrade, keep_cluster, retry),
        )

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

    def restore(self, backup: str, *, confirm_name: str, fenced: Iterable[str] = (), again: bool = False) -> Result:
        """Replace the cluster's data with `backup`, which is an ID, "latest" or the path of a snapshot file.

        `confirm_name` must be the cluster's name. `fenced` names unreachable members that you have made sure are off.
        `again` starts from the beginning, even if a restore is unfinished or this one has already been done.
        """
        return self._rebuild(Rebuild("restore", frozenset(fenced), again, backup), confirm_name)

    def restore_prefix(self, backup: str, prefix: str, *, confirm_name: str) -> Result:
        """Copy the backup's keys under `prefix` into the running cluster. Keys that had a lease are left out."""
        from etcdward.features.recovery.prefix import restore_prefix

        self._need_name("restore", confirm_name)
        with self._locking("restore --prefix") as agents:
            return restore_prefix(agents, backup, prefix, planners.RULES, self._on_event, self._confirm)

    def defrag(self, *, compact: bool = False, allow_downtime: bool = False) -> Result:
        """Shrink the database files one at a time, and clear a NOSPACE alarm. `compact` first drops old revisions."""

        request = Request(defragment=True, compact=compact, allow_downtime=allow_downtime, timeout=self._timeout)
        return self._run("defrag", planners.DEFRAG, request)

    def recover(self, *, confirm_name: str, fenced: Iterable[str] = (), again: bool = False) -> Result:
        """Rebuild a cluster that has lost its quorum for good from its survivors. The options are as for `restore`."""
        return self._rebuild(Rebuild("recover", frozenset(fenced), again), confirm_name)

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
            return pause(agents, self._names(member), seconds)

    def status(self) -> Status:
        """Return the state of each member, and the problems that need attention."""
        with self._looking(founded=False, hurry=GLANCE_SECONDS) as (_, s):
            return status.status_of(s)

    def watch(self, *, interval: float = 1) -> "Generator[Frame, None, None]":
        """Yield the status, write rate and fsync times every `interval` seconds. Close the generator to disconnect."""
        from etcdward.features.health.watching import frames

        return frames(self.spec, self._world, interval, self._look)

    def doctor(self, *, ignore: Iterable[str] = ()) -> "Checkup":
        """Check the cluster in depth, without locking or changing a host. `ignore` lists finding codes to leave out."""
        from etcdward.features.health import examining as doctor

        codes = doctor.known_codes(ignore)
        with Agents(self.spec, self._world) as agents:
            return doctor.check_up(agents, self._look(agents), codes, self._on_event)

    def can_stop(self, member: str) -> Verdict:
        """Say whether the cluster would keep its quorum if `member` stopped now, and why."""
        self._names(member)
        with self._looking() as (_, s):
            reason = why_it_must_run(s, member, planners.RULES)
            return Verdict(member, reason is None, reason or "the other voters keep a quorum")

    def certificates(self) -> tuple[CertificateStatus, ...]:
        """Return the CAs and the members' certificates, with the dates on which they expire."""
        with self._looking() as (_, s):
            return certificates_of(s)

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

    def backup_now(self, member: str | None = None) -> Listed:
        """Take a backup on `member`, or by default on a follower. Copy it to `backup.to` if the spec sets that."""
        self._names(member)
        with self._looking() as (agents, s):
            return backup_commands.now(agents, s, member, self._on_event)

    def backups(self) -> Catalog:
        """List the backups on the hosts and at `backup.to`, newest first. etcd need not be running."""
        with self._looking(founded=False) as (agents, s):
            return backups.catalog(agents, s)

    def verify_backup(self, backup: str = "latest") -> Verification:
        """Check a backup by restoring it into a temporary etcd on one host. The cluster need not be running."""
        with self._looking(founded=False) as (agents, s):
            return backup_commands.verify(agents, s, backup, self._on_event)

    def fetch_backup(self, backup: str, out: str | os.PathLike[str] | None = None) -> Fetched:
        """Download a backup, given its ID or "latest", to the file or folder `out`. etcd need not be running."""
        with self._looking(founded=False) as (agents, s):
            return backup_commands.fetch(agents, s, backup, out, self._on_event)

    def ctl(self, arguments: Sequence[str], *, member: str | None = None, stdin: str = "") -> CommandOutput:
        """Run etcdctl on a member's host as an administrator, and return its exit status and output."""
        with self._looking() as (agents, s):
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

    def _locking(self, command: str) -> Agents:
        since, run_id = timestamp(self._world.now()), self._world.token()[:6]
        holder = f"`etcdward {command}` by {self._world.author()} (pid {os.getpid()}, run {run_id}) since {since}"
        return Agents(self.spec, self._world, holder)

    def _run(self, command: str, planner: Planner, request: Request) -> Result:
        with self._locking(command) as agents:
            return begin(agents, planner, request, self._on_event).carry_out(self._confirm)

    def _rebuild(self, asked: Rebuild, confirm_name: str) -> Result:
        from etcdward.features.recovery import sources as rebuild

        self._need_name(asked.kind, confirm_name)
        find_source = rebuild.with_snapshot if asked.kind == "restore" else rebuild.with_readings
        with self._locking(asked.kind) as agents, find_source(agents, asked, self._on_event) as found:
            request = Request(create=True, timeout=self._timeout, rebuild=found)
            return begin(agents, planners.REBUILD, request, self._on_event).carry_out(self._confirm)

    def _need_name(self, command: str, confirm_name: str) -> None:
        if confirm_name != self.spec.name:
            raise UsageError(f"{command} must be confirmed with the cluster's name", f"Add --confirm {self.spec.name}")

    @contextmanager
    def _looking(self, founded: bool = True, hurry: float = CONNECT_SECONDS) -> Iterator[tuple[Agents, Situation]]:
        with Agents(self.spec, self._world, hurry=hurry) as agents:
            s = self._look(agents)
            if founded and (wrong := identity.one_cluster(s) or identity.existing_cluster(s)):
                raise wrong.error()
            yield agents, s

    def _look(self, agents: Agents) -> Situation:
        s = Situation(self.spec, Request(), agents.observe())
        if not self.spec.tls.external:
            return s
        from etcdward.features.tls.own_certificates import OwnFiles

        return OwnFiles(agents).amend(s)

    def _names(self, member: Members) -> tuple[str, ...]:
        names = tuple(declared.name for declared in self.spec.members)
        asked = names if member is None else (member,) if isinstance(member, str) else tuple(dict.fromkeys(member))
        for name in (name for name in asked if name not in names):
            raise UsageError(f"the spec has no member {name}", f"Name one of: {', '.join(names)}.")
        return asked

    def _aimed(self, member: Members, allow_downtime: bool = False, stopping: bool = False) -> Request:
        targets = self._names(member)
        return Request(targets=targets, stopping=stopping, allow_downtime=allow_downtime, timeout=self._timeout)

    def _change(
        self,
        create: bool,
        remove: Iterable[str],
        replace: Iterable[str],
        downtime: bool,
        downgrade: bool,
        keep: str | None,
        retry: bool,
    ) -> Request:
        request = Request(
            create,
            frozenset(remove),
            frozenset(replace),
            downtime,
            downgrade,
            self._timeout,
            retry=retry,
            keep_cluster=keep and keep.strip().lower(),
        )
        for name in request.replace:
            self._names(name)
        for name in request.remove & set(self._names(None)):
            raise UsageError(f"{name} is still in the spec", f"Delete [members.{name}] from it, then use --remove.")
        return request

    def _need_tls(self, *modes: str) -> None:
        if self.spec.tls.mode not in modes:
            remedy = 'With your own certificates, change the files and apply. To turn TLS on, set tls.mode = "auto".'
            raise UsageError(f'this command does not apply when tls.mode is "{self.spec.tls.mode}"', remedy)
