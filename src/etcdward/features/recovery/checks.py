"""What a restore or a recovery needs before it can begin, and what it will cost."""

from collections.abc import Iterator

from etcdward.core.cluster.observed import quorum_of
from etcdward.core.cluster.records import wanted_cluster_record
from etcdward.core.cluster.situation import Situation
from etcdward.core.outcomes import Blocked, Outcome
from etcdward.core.record import Procedure
from etcdward.core.times import timestamp
from etcdward.features.recovery import plan as rebuild
from etcdward.features.replaced import plan as succession
from etcdward.spec.version_table import BUMPS_REVISION


def source_is_usable(s: Situation) -> Blocked | None:
    request = rebuild.asked(s)
    if not s.present:
        troubles = tuple(f"{key}: {host.trouble.message}" for key, host in s.hosts.items() if host.trouble)
        return Blocked("none of the spec's hosts can be reached", "Correct the spec's addresses.", None, troubles)
    if procedure := rebuild.resumed(s):
        return _tried_with_this_version(s, procedure)
    if rebuild.finished(s):
        return None
    if request.version and request.version.line > s.spec.version.line:
        line = f"{request.version.major}.{request.version.minor}"
        reason = f"the backup is from etcd {line}, which {s.spec.version} cannot be trusted to read"
        return Blocked(reason, f"Set etcd.version in the spec to a release of {line}, or use an older backup.")
    if request.kind == "restore" or s.witness or _untried(s):
        return None
    survivor, begun = rebuild.best_survivor(s), rebuild.recorded(s)
    if survivor is None and begun:
        return rebuild.lost_midway(begun, begun.founders[0].name)
    if survivor is None:
        evidence = tuple(f"{key}: {reading.problem}" for key, reading in request.readings.items())
        remedy = f"Restore a backup: etcdward restore latest --confirm {s.spec.name}"
        return Blocked("no host that can be reached has data that etcd can start on", remedy, None, evidence)
    if s.spec.member(survivor) is None:
        return Blocked("it has the newest data, but is not in the spec", "Put it back in the spec.", survivor)
    return None


def _tried_with_this_version(s: Situation, procedure: Procedure) -> Blocked | None:
    """No old member is stopped for data that the spec's etcd has not booted."""
    if procedure.switched or procedure.tried_with == s.spec.version:
        return None
    reason = f"the data of the unfinished {rebuild.noun(procedure)} was not tried with etcd {s.spec.version}"
    back = f', or finish it with etcd.version = "{procedure.tried_with}" in the spec' if procedure.tried_with else ""
    return Blocked(reason, f"Add --again to begin anew{back}.")


def _untried(s: Situation) -> list[str]:
    return [key for key, reading in rebuild.asked(s).readings.items() if reading.untried]


def every_survivor_was_read(s: Situation) -> Blocked | None:
    """By now the spec's hosts have etcd, so a second run can read them."""
    procedure, untried = rebuild.resumed(s), _untried(s)
    if not untried or (procedure and procedure.switched):
        return None
    key = untried[0]
    remedy = "etcd has now been installed there, so run the command again."
    if s.spec.member(key) is None:
        remedy = "Put it back in the spec, and run the command again."
    return Blocked("its data may be the newest, but it had no etcd to read it with", remedy, key, after_repairs=True)


def version_stays(s: Situation) -> Blocked | None:
    """A recovery makes none of the checks that an upgrade or a downgrade needs."""
    if rebuild.asked(s).kind != "recover":
        return None
    recorded = (record.good.version for key in s.facts if (record := s.record(key)) and record.good)
    tried = (found for facts in s.facts.values() if (found := facts.probation) and found.went_back)
    # A release that a watchdog went back from stays in the records until the next `apply`.
    failed = {found.config.version for found in tried if found.config.version != found.fallback.version}
    ran, wanted = max({*s.versions, *recorded} - failed, default=s.spec.version), s.spec.version
    if wanted.line == ran.line and wanted >= ran:
        return None
    remedy = (
        f'Set etcd.version = "{ran}" in the spec and recover. Change the version afterwards, with `etcdward apply`.'
    )
    return Blocked(f"the cluster ran etcd {ran}, and the spec asks for {wanted}", remedy)


def nothing_to_recover(s: Situation) -> Outcome | None:
    """If a quorum is back before the switch, running or not, the old cluster goes on and the recovery is dropped."""
    procedure = rebuild.recorded(s)
    if rebuild.asked(s).kind != "recover" or rebuild.finished(s) or (procedure and procedure.switched):
        return None
    earlier = procedure is not None and procedure.token != s.request.token
    if procedure and procedure.kind == "recover" and (s.witness or (earlier and rebuild.sound_quorum(s))):
        return rebuild.record_everywhere(
            s, wanted_cluster_record(s, procedure=None), "drop the recovery: the quorum is back"
        )
    if s.witness is None:
        return None
    remedy = "Rebuild a broken member with `etcdward apply --replace NAME`, or see `etcdward status`."
    return Blocked("the cluster has a quorum, so there is nothing to recover", remedy, after_repairs=True)


def costs(s: Situation) -> list[str]:
    request = s.request.rebuild
    procedure = rebuild.resumed(s) if request else None
    if request is None or (procedure and procedure.switched):
        return []
    found = _restore_loss(s) if request.kind == "restore" else _recovery_loss(s)
    found += _of_other_clusters(s)
    if s.spec.version not in BUMPS_REVISION:
        found.append(
            f"etcd {s.spec.version} cannot raise the revision in a restore, so clients that watch keys would miss "
            "changes without an error. Restart every client afterwards."
        )
    if any(dict(member.flags).get("enable-v2") == "true" for member in s.spec.members):
        found.append("Keys of the v2 API are not carried over. They stay in the data that is set aside.")
    if s.spec.tls.mode == "auto" and s.trust.authority is None and request.authority is None:
        found.append("No copy of the old CA was found, so every client will need new files: etcdward cert issue NAME")
    return found


def _of_other_clusters(s: Situation) -> Iterator[str]:
    fenced = [peer.name for peer in s.voters if peer.name in rebuild.asked(s).fenced & rebuild.unseen(s).keys()]
    if s.voters and len(fenced) >= quorum_of(len(s.voters)):
        ending = "Their watchdogs stop them within 15 s of reaching the new cluster's hosts, and not before."
        yield (
            f"The fenced {', '.join(fenced)} are a majority: if they come back, they form the old cluster again and "
            f"take writes. {ending if s.spec.watchdog.enabled else 'With the watchdog off, nothing stops them.'}"
        )
    if s.cluster_id is None and (source := rebuild.asked(s).cluster_id):
        yield (
            f"Cluster {source}, which the backup is of, counts as replaced from now on. To make a copy of a cluster "
            "that goes on running, give the copy another `name` in its spec."
        )
    if s.replaced:
        yield (
            f"The data on {', '.join(s.replaced)} is of a cluster that was replaced earlier. It is set aside and not "
            f"used. {succession.writes_since(s) or ''}"
        ).rstrip()


def _restore_loss(s: Situation) -> list[str]:
    request = rebuild.asked(s)
    if request.path is None:
        return [f"Every write made since {request.source} was saved will be lost."]
    live = max((health.revision for key in s.facts if (health := s.health(key))), default=None)
    since = request.when or (timestamp(request.taken) if request.taken else f"{request.source} was saved")
    loss = f"Every write made since {since}, at revision {request.revision}, will be lost"
    is_moment = request.source.endswith(f"@{request.revision}")
    loss = f"Every write after revision {request.revision} will be lost" if is_moment and not request.when else loss
    # Across an earlier restore, the difference is mostly that one's jump.
    lost = live - request.revision if live and request.revision else -1
    loss += f": {lost} revision{'s' * (lost != 1)}." if 0 <= lost < rebuild.REVISION_MARGIN else "."
    unchecked = f"{request.source} has no checksum, and as a copy of a database it may lack the last writes."
    others = (
        f"Users and roles are those of the backup {request.source.partition('@')[0]}, and are then made to match the "
        "spec. Keys keep their leases, and each lease starts its time to live again."
    )
    return [loss, *[unchecked] * (not request.has_checksum), *[others] * is_moment]


def _recovery_loss(s: Situation) -> list[str]:
    readings, survivor = rebuild.asked(s).readings, rebuild.best_survivor(s)
    if s.witness or rebuild.sound_quorum(s) or _untried(s):
        return []
    if begun := rebuild.resumed(s):
        copy = f"the copy of {begun.source} made at {timestamp(begun.time)}"
        return [f"The cluster is rebuilt from {copy}. Writes that it lacks will be lost."]
    if survivor is None:
        return []
    found = [f"{key} cannot be used: {reading.problem}" for key, reading in readings.items() if reading.problem]
    usable = {key: reading.revision for key, reading in readings.items() if reading.problem is None}
    lost = [peer.name for peer in s.voters if s.host_of(peer) not in usable]
    revisions = ", ".join(f"{key} {revision}" for key, revision in usable.items())
    loss = f"Writes after revision {usable[survivor]} that only {' or '.join(lost)} knew to be committed will be lost."
    choice = f"The cluster is rebuilt from {survivor}, the most advanced (revisions: {revisions})."
    whole = "Every voter was read. If they were not stopped cleanly, the last moment's writes may be lost."
    return [*found, f"{choice} {loss if lost else whole}"]
