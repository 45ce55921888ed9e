"""Copying the keys under one prefix from a backup, or from a moment, back into the live cluster."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from etcdward.core.cluster.identity import existing_cluster, one_cluster
from etcdward.core.cluster.situation import Situation
from etcdward.core.gate import Rule, gate, none_left_down
from etcdward.core.hosts.agents import Agents
from etcdward.core.hosts.connection import Upload
from etcdward.core.hosts.world import BULK_SECONDS
from etcdward.core.outcomes import Blocked, Do
from etcdward.core.releases.cache import default_cache
from etcdward.core.reports import Event, Plan, PlannedStep, Result
from etcdward.core.request import Moment, Request
from etcdward.errors import FailedError, NotApprovedError, RefusedError, UsageError
from etcdward.features.backup import moments, newest_keys
from etcdward.features.backup.archive import Archive
from etcdward.features.backup.catalog import Emit
from etcdward.features.backup.scratch import scratch_folder
from etcdward.features.members.verdict import NO_SPACE_REMEDY
from etcdward.features.recovery.differences import Differences, compare
from etcdward.features.recovery.safety import nothing_unfinished
from etcdward.features.recovery.sources import when
from etcdward.features.recovery.steps import PutKeys
from etcdward.features.replaced import plan as succession

_POLL_SECONDS = 0.5
_FIND_IT = (
    "If they were lost before then, find the moment with `etcdward backup changes`, and name it with --at-revision."
)


class Wanted(NamedTuple):
    reference: str | None
    moment: Moment | None
    prefix: str
    missing_only: bool
    shows_values: bool


def restore_prefix(
    agents: Agents, wanted: Wanted, rules: Sequence[Rule], emit: Emit, confirm: Callable[[Plan], bool] | None
) -> Result:
    if not wanted.prefix:
        raise UsageError("the prefix is empty", "Name one; or leave out --prefix, to restore the whole backup.")
    s = Situation(agents.spec, Request(), agents.observe())
    host, name = _writing_host(s, rules), s.spec.name
    with scratch_folder(default_cache()) as folder:
        source, found = _compared(agents, s, host, wanted, Archive(agents, s, folder, emit))
        if not found.saved:
            raise RefusedError(f"{source} has no key under {wanted.prefix}", f"Check the prefix. {_FIND_IT}")
        for warning in found.warnings:
            emit(Event("warning", warning))
        if not found.puts:
            summary = f"nothing was put back: {source} has no key to put back there. {_FIND_IT[:-1]}"
            return Result(name, False, (), summary, (), found.warnings)
        description = f"put back keys from {source}: {found.missing} missing (+), {found.differing} to overwrite (~)"
        steps = (PlannedStep("put-keys", host, host, description, diff=found.diff),)
        if confirm and not confirm(Plan(name, True, steps, warnings=found.warnings)):
            raise NotApprovedError
        # The download and the question took time.
        host = _writing_host(s.seeing(agents.observe(dial=False)), rules)
        agents.announce(host, f"put back {found.puts} keys under {wanted.prefix} from {source}")
        emit(Event("step", "put back keys", host))
        upload = Upload(str(found.transactions), lambda *sizes: emit(Event("transfer", "put back keys", host, *sizes)))
        done, trouble = agents.on(host, BULK_SECONDS).put_unchanged(upload)
    if trouble:
        raise FailedError(f"{trouble.message}; {done} of {found.puts} were put back", trouble.remedy, host=host)
    emit(Event("step-done", "put back keys", host))
    _require_all_serving(agents, s)
    return Result(
        name, True, steps, f"{found.puts} of the backup's {found.saved} keys were put back", (), found.warnings
    )


def _compared(agents: Agents, s: Situation, host: str, wanted: Wanted, archive: Archive) -> tuple[str, Differences]:
    """With the words for where the keys come from."""
    prefix = wanted.prefix.encode(errors="surrogateescape")
    reference = archive.pin(wanted.reference, wanted.moment) if wanted.moment else wanted.reference or ""
    with (
        archive.history(reference) as (fetched, history),
        newest_keys.table_of(history, archive.folder, prefix) as table,
        open(archive.folder / "live", "w+b") as live,
    ):
        agents.on(host, BULK_SECONDS).read_prefix(prefix, live.write)
        live.seek(0)
        config = s.current(host)
        most_keys = config and config.flag("max-txn-ops")
        found = compare(
            table,
            live,
            archive.folder / "transactions",
            int(most_keys or 128),
            wanted.missing_only,
            wanted.shows_values,
        )
    if moments.split(reference):
        time = when(wanted.moment, history.time)
        return f"revision {history.revision}{f' at {time}' if time else ''}", found
    manifest = fetched.manifest
    return f"the backup {manifest.id if manifest else reference}", found


def _writing_host(s: Situation, rules: Sequence[Rule]) -> str:
    """The host to write through, if the gate allows it."""
    if refusal := one_cluster(s) or existing_cluster(s) or nothing_unfinished(s) or succession.newer_is_known(s):
        raise refusal.error()
    host = s.delegate()
    if host is None:
        raise RefusedError("no member is serving, so no key can be written", "See `etcdward status`.")
    if isinstance(answer := gate(Do((PutKeys(host),)), s, rules), Blocked):
        raise answer.error()
    if any(alarm.kind == "NOSPACE" for alarm in s.alarms):
        raise RefusedError("the database has reached its quota, so etcd refuses writes", NO_SPACE_REMEDY)
    return host


def _require_all_serving(agents: Agents, s: Situation) -> None:
    began = agents.world.monotonic()
    while wait := none_left_down(s.seeing(agents.observe(dial=False))):
        if agents.world.monotonic() - began > wait.seconds and isinstance(wait.otherwise, Blocked):
            raise wait.otherwise.error()
        agents.world.sleep(_POLL_SECONDS)
