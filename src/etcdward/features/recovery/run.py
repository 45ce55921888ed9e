"""Carrying out the steps of a restore or a recovery."""

import os
from collections.abc import Callable

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import Agents
from etcdward.core.hosts.connection import Upload
from etcdward.core.hosts.world import BULK_SECONDS
from etcdward.core.reports import Event
from etcdward.core.runner import Runner
from etcdward.core.service import host
from etcdward.core.step import Step
from etcdward.errors import FailedError, PassingError
from etcdward.features.recovery.plan import asked
from etcdward.features.recovery.steps import ActivateData, AdoptAuthority, CompareHashes, FenceMembers, StageData
from etcdward.protocol.facts import KeyHash
from etcdward.protocol.operations import Restoring
from etcdward.spec.layout import layout_of
from etcdward.spec.version_rules import has_etcdutl
from etcdward.spec.version_table import BUMPS_REVISION

Emit = Callable[[Event], None]


def take(step: Step, s: Situation, runner: Runner) -> None:
    key, member, agents, emit = step.host, s.hosts[step.host].member, runner.agents, runner.emit
    match step:
        case AdoptAuthority() if step.record.cluster.authority:
            ca_key = host.ca_key_file(member, step.record.cluster.authority.signer, asked(s).ca_key)
            agents.on(key).write_files([ca_key, host.record_file(member, step.record)])
        case StageData():
            _stage(agents, s, step, emit)
        case FenceMembers():
            # A leader that is stopped together with its heir waits 7 s for it.
            leader = s.host_of(s.leader) if s.leader else None
            for group in (
                [name for name in step.hosts if name != leader],
                [name for name in step.hosts if name == leader],
            ):
                agents.world.each(lambda name: _fence(runner, s, name), group)
        case ActivateData():
            agents.on(key).activate_data(step.token)
        case CompareHashes():
            _compare(agents, step.hosts, emit)
        case _:
            raise NotImplementedError(step)


def _stage(agents: Agents, s: Situation, step: StageData, emit: Emit) -> None:
    key, request, procedure = step.host, asked(s), step.procedure
    member = s.hosts[key].member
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
        size=os.path.getsize(request.path) if request.path else 0,
        sha256=request.sha256,
    )
    # The data is restored twice, and booted in between.
    agents.on(key, 3 * BULK_SECONDS).stage_data(how, Upload(request.path, progress) if request.path else None)


def _fence(runner: Runner, s: Situation, key: str) -> None:
    if key in asked(s).readings:
        runner.agents.on(key).discard_reading()
    runner.note_kept(key, runner.agents.on(key).set_aside())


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
