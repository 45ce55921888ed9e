"""Putting on every host all that it needs, without disturbing any member."""

from etcdward.core.cluster import records
from etcdward.core.cluster.probation import running_probation
from etcdward.core.cluster.situation import Situation
from etcdward.core.observation import Facts
from etcdward.core.outcomes import Do, Outcome
from etcdward.core.service import host
from etcdward.core.service.service import service_files, supervisor_paths
from etcdward.core.step import Step
from etcdward.core.steps import RepairService, WriteFiles
from etcdward.features.install.steps import CheckSettings, CreateAccount, InstallRelease, Prune
from etcdward.features.tls import plan as certificates
from etcdward.features.versions.plan import v2_checker
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Member


def prepare_hosts(s: Situation) -> Outcome | None:
    cluster = records.wanted_cluster_record(s)
    steps: list[Step] = []
    for member, facts in s.present:
        key = member.name
        if s.record(key) is None:
            # First, so that `destroy` knows whatever follows to be ours.
            steps += records.record_step(s, key, cluster)
        if layout_of(member).user and facts.machine.platform.ids is None:
            steps.append(CreateAccount(key, member.user))
        folders = s.unmet(key, host.folders(member))
        if folders:
            steps.append(WriteFiles(key, folders))
        steps += _release(s, member, facts)
        # Before any record names a new CA, so that no host knows of one whose key it lacks.
        steps += certificates.authority_key(s, member, facts)
    return Do(tuple(steps)) if steps else None


def _release(s: Situation, member: Member, facts: Facts) -> list[Step]:
    version, arch = s.desired[member.name].version, facts.machine.arch
    release = facts.releases.get(version.release_name(arch))
    pinned = s.spec.source.checksum_for(arch)
    if release and release.intact and (pinned is None or release.digests.get(pinned.algorithm) == pinned.digest):
        return []
    return [InstallRelease(member.name, version, arch, repair=release is not None)]


def keep_files(s: Situation) -> Outcome | None:
    """Modes, owners, links and service files follow the running process, and never run ahead of it."""
    steps: list[Step] = []
    for member, facts in s.present:
        key, layout = member.name, layout_of(member)
        current = s.current(key)
        entries = [*host.links(current if current and s.installed(key, current) else s.desired[key])]
        private = (layout.record, layout.ledger, layout.admin_password)
        entries += [host.private_file(member, path) for path in private if path in facts.files]
        # A running member's data changes hands only when it is next started.
        if facts.data.path == member.data_dir and facts.data.state == "present" and current:
            entries.append(host.data_folder(current.member))
            entries += filter(None, [host.wal_folder(current.member)] if facts.data.wal_dir == member.wal_dir else [])
        unmet = s.unmet(key, tuple(entries))
        if unmet:
            steps.append(WriteFiles(key, unmet))
        if _service_drifted(s, member, facts) and current:
            steps.append(RepairService(key, current, facts.foreign_service is not None))
    return Do(tuple(steps)) if steps else None


def _service_drifted(s: Situation, member: Member, facts: Facts) -> bool:
    peer, running = s.peer_on(member.name), s.running(member.name)
    if not (peer and running and s.serving(peer) and s.holds_own_data(member.name)):
        return False
    supervisor = running.member.supervisor
    others = [path for name, paths in supervisor_paths(member).items() if name != supervisor for path in paths]
    leftovers = any(path in facts.files for path in (*others, layout_of(member).first_start))
    leftovers = leftovers or facts.foreign_service is not None
    unnoted = facts.data.member_id not in (None, facts.data.started_as)
    return bool(s.unmet(member.name, service_files(running))) or facts.enabled != (supervisor,) or leftovers or unnoted


def check_settings(s: Situation) -> Outcome | None:
    """On every host before any is restarted, so that a mistyped flag costs nothing."""
    checked = {(step.host, step.config) for step in s.done(CheckSettings)}
    steps = tuple(
        CheckSettings(key, config, v2_checker(s, key))
        for key, config in s.desired.items()
        if config != s.current(key) and (key, config) not in checked
    )
    return Do(steps) if steps else None


def prune(s: Situation) -> Outcome | None:
    """Keep the previous release, to go back to; drop older ones, and trust that nothing uses."""
    steps = []
    for member, facts in s.present:
        record = s.record(member.name)
        configs = [s.desired[member.name], *([record.previous] if record and record.previous else [])]
        configs += [tried.fallback] if (tried := running_probation(s, member.name)) else []
        kept = {config.version.release_name(config.arch) for config in configs}
        kept |= {version.release_name(facts.machine.arch) for version in s.request.route if version > s.spec.version}
        releases = tuple(name for name in facts.releases if name not in kept)
        linked = {entry.path for entry in host.links(configs[0])}
        stale = [
            path
            for path in layout_of(member).links
            if path in facts.files
            and path not in linked
            and (facts.files[path].text or "").startswith(member.install_dir)
        ]
        token_key = layout_of(member).token_key
        if token_key in facts.files and not any(token_key in (config.flag("auth-token") or "") for config in configs):
            stale.append(token_key)
        paths = (*stale, *certificates.unused_files(s, member, facts))
        if releases or paths:
            steps.append(Prune(member.name, releases, paths))
    return Do(tuple(steps)) if steps else None
