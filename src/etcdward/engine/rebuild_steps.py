"""Carrying out the steps of a restore or a recovery."""

import os
from collections.abc import Callable

from etcdward.adapters.connection import Upload
from etcdward.engine.agents import Agents
from etcdward.engine.facts import record_text
from etcdward.engine.world import BULK_SECONDS
from etcdward.model.errors import FailedError, PassingError
from etcdward.model.layout import layout_of
from etcdward.model.rebuild import ActivateData, AdoptAuthority, CompareHashes, FenceMembers, RebuildStep, StageData
from etcdward.model.reports import Event
from etcdward.model.version_rules import has_etcdutl
from etcdward.model.version_table import BUMPS_REVISION
from etcdward.planning.rebuild import asked
from etcdward.planning.situation import Situation
from etcdward.protocol.facts import KeyHash
from etcdward.protocol.operations import Restoring
from etcdward.render import host

Emit = Callable[[Event], None]


def take(agents: Agents, s: Situation, step: RebuildStep, emit: Emit) -> None:
    key, member = step.host, s.hosts[step.host].member
    match step:
        case AdoptAuthority() if step.record.cluster.authority:
            layout = layout_of(member)
            ca_key = host.private_file(
                member, layout.ca_key(step.record.cluster.authority.signer.fingerprint), asked(s).ca_key
            )
            record = host.private_file(member, layout.record, record_text(step.record))
            agents.on(key).write_files(entries=[ca_key, record])
        case StageData():
            _stage(agents, s, step, emit)
        case FenceMembers():
            # A leader that is stopped together with its heir waits 7 s for it.
            leader = s.host_of(s.leader) if s.leader else None
            for group in (
                [name for name in step.hosts if name != leader],
                [name for name in step.hosts if name == leader],
            ):
                agents.world.each(lambda name: _fence(agents, s, name, emit), group)
        case ActivateData():
            agents.on(key).activate_data(step.token)
        case CompareHashes():
            _compare(agents, step.hosts, emit)


def _stage(agents: Agents, s: Situation, step: StageData, emit: Emit) -> None:
    key, request, procedure = step.host, asked(s), step.procedure
    member, reading = s.hosts[key].member, request.readings.get(key)
    release = layout_of(member).release_dir(step.version, s.facts[key].machine.arch)
    flags = [
        "--initial-cluster=" + ",".join(f"{peer.name}={peer.peer_url}" for peer in procedure.founders),
        *(f"--initial-advertise-peer-urls={peer.peer_url}" for peer in procedure.founders if peer.name == key),
    ]

    def progress(done: int, total: int) -> None:
        emit(Event("transfer", step.describe(), key, done, total))

    how = Restoring(
        tool=f"{release}/{'etcdutl' if has_etcdutl(step.version) else 'etcdctl'}",
        data_folder=host.data_folder(member),
        token=procedure.token,
        flags=tuple(flags),
        floor=procedure.floor if step.version in BUMPS_REVISION else None,
        revision=reading.revision if reading else request.revision or 0,
        size=os.path.getsize(request.path) if request.path else 0,
        sha256=request.sha256,
    )
    # The data is restored twice, and booted in between.
    agents.on(key, 3 * BULK_SECONDS).stage_data(how, Upload(request.path, progress) if request.path else None)


def _fence(agents: Agents, s: Situation, key: str, emit: Emit) -> None:
    if key in asked(s).readings:
        agents.on(key).discard_reading()
    aside = agents.on(key).set_aside().data
    if aside:
        emit(Event("note", f"the old data is kept in {aside}", key))


def _compare(agents: Agents, keys: tuple[str, ...], emit: Emit) -> None:
    def hashes(revision: int) -> list[KeyHash]:
        return agents.world.each(lambda key: agents.on(key, BULK_SECONDS).hash_keys(revision), keys)

    # The newest first, since a restored cluster has no older one. Clients may already be writing.
    found = hashes(0)
    if len({each.revision for each in found}) > 1 or len({each.hash for each in found}) > 1:
        revision = min(each.revision for each in found)
        found = hashes(revision) if revision > max(each.compacted for each in found) else found
    evidence = [f"{key}: hash {each.hash} at revision {each.revision}" for key, each in zip(keys, found, strict=True)]
    if len({(each.revision, each.compacted) for each in found}) > 1:
        raise PassingError(
            "the members could not be compared at one revision", "Run the command again.", evidence=evidence
        )
    if len({each.hash for each in found}) > 1:
        remedy = "Stop the clients, and begin anew: etcdward restore BACKUP --again"
        raise FailedError("the members hold different keys", remedy, evidence=evidence)
    emit(Event("note", f"{', '.join(keys)}: the same keys at revision {found[0].revision} (hash {found[0].hash})"))
