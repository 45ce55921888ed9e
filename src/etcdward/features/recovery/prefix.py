"""Copying the keys under one prefix from a backup back into the live cluster."""

from collections.abc import Callable, Iterator, Sequence

from etcdward.core.cluster.identity import existing_cluster, one_cluster
from etcdward.core.cluster.situation import Situation
from etcdward.core.gate import Rule, gate, none_left_down
from etcdward.core.hosts.agents import Agents
from etcdward.core.outcomes import Blocked, Do
from etcdward.core.reports import Event, Plan, PlannedStep, Result
from etcdward.core.request import Request
from etcdward.errors import FailedError, RefusedError, UsageError
from etcdward.features.members.verdict import NO_SPACE_REMEDY
from etcdward.features.recovery.safety import nothing_unfinished
from etcdward.features.recovery.snapshot_keys import Stored, read_snapshot
from etcdward.features.recovery.sources import fetched_backup
from etcdward.features.recovery.steps import PutKeys
from etcdward.features.replaced import plan as succession
from etcdward.protocol.backup import LiveKey

# Within etcd's default limits of 128 operations and 1.5 MiB a request.
_BATCH_KEYS, _BATCH_BYTES = 100, 1 << 20
_SHOWN_KEYS = 40
_POLL_SECONDS = 0.5


def restore_prefix(
    agents: Agents,
    reference: str,
    prefix: str,
    rules: Sequence[Rule],
    emit: Callable[[Event], None],
    confirm: Callable[[Plan], bool] | None,
) -> Result:
    if not prefix:
        raise UsageError("the prefix is empty", "Name one; or leave out --prefix, to restore the whole backup.")
    s = Situation(agents.spec, Request(), agents.observe())
    host = _writing_host(s, rules)
    with fetched_backup(agents, s, reference, emit) as fetched:
        saved = read_snapshot(fetched.path, prefix.encode(errors="surrogateescape"))[1]
    if not saved:
        raise RefusedError(f"the backup has no key under {prefix}", "Check the prefix, or use an older backup.")
    live = {each.key: each for each in agents.on(host).read_prefix(prefix)}
    puts, warnings = differences(saved, live)
    for warning in warnings:
        emit(Event("warning", warning))
    name, steps = s.spec.name, (_step(host, puts),) if puts else ()
    if puts and confirm and not confirm(Plan(name, True, steps, warnings=warnings)):
        raise RefusedError("the plan was not approved", "Nothing was changed.")
    if puts:
        # The download and the question took time.
        host = _writing_host(s.seeing(agents.observe(dial=False)), rules)
        agents.announce(host, f"put back {len(puts)} keys under {prefix} from {reference}")
        _put_all(agents, host, puts)
        _require_all_serving(agents, s)
    return Result(name, bool(puts), steps, f"{len(puts)} of the backup's {len(saved)} keys were put back", (), warnings)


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


def differences(saved: dict[bytes, Stored], live: dict[bytes, LiveKey]) -> tuple[list[LiveKey], tuple[str, ...]]:
    """What to write, and what is left as it is."""
    differing = {key: stored for key, stored in saved.items() if key not in live or live[key].value != stored.value}
    puts = [
        LiveKey(k, stored.value, live[k].revision if k in live else 0)
        for k, stored in differing.items()
        if not stored.leased
    ]
    leased, newer = len(differing) - len(puts), len(live.keys() - saved.keys())
    warnings = (
        leased
        and f"Keys that had a lease ({leased}) are not put back. They stood for a live client, such as a lock's "
        "holder, which writes them again; without their lease they would never expire.",
        newer and f"Keys under the prefix that the backup does not have ({newer}) are left as they are.",
    )
    return puts, tuple(warning for warning in warnings if warning)


def _step(host: str, puts: list[LiveKey]) -> PlannedStep:
    """Values are not shown: they may be secrets."""
    lines = [f"{'~' if put.revision else '+'}{ascii(put.key)[2:-1]}" for put in puts[:_SHOWN_KEYS]]
    lines += [f" and {len(puts) - _SHOWN_KEYS} more"] if len(puts) > _SHOWN_KEYS else []
    overwritten = sum(bool(put.revision) for put in puts)
    description = f"put back keys: {len(puts) - overwritten} missing (+), {overwritten} to overwrite (~)"
    return PlannedStep("put-keys", host, host, description, diff="".join(f"{line}\n" for line in lines))


def _batches(puts: list[LiveKey]) -> Iterator[list[LiveKey]]:
    batch: list[LiveKey] = []
    size = 0
    for put in puts:
        weight = 2 * len(put.key) + len(put.value)
        if batch and (len(batch) == _BATCH_KEYS or size + weight > _BATCH_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(put)
        size += weight
    yield from filter(None, [batch])


def _put_all(agents: Agents, host: str, puts: list[LiveKey]) -> None:
    """A client's write since the preview is never overwritten unseen."""
    done = 0
    for batch in _batches(puts):
        if not agents.on(host).put_unchanged(keys=batch):
            message = f"a client changed one of the keys after the preview; {done} of {len(puts)} were put back"
            raise FailedError(message, "Run the command again, to preview the rest.")
        done += len(batch)
