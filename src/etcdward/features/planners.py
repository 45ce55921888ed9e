"""Each command as an ordered list of concerns. The first that has something to say decides what happens next."""

from collections.abc import Sequence

from etcdward.core.cluster import identity, probation, records
from etcdward.core.cluster.situation import Situation
from etcdward.core.gate import Rule
from etcdward.core.outcomes import Outcome
from etcdward.core.planner import Concern, Planner, decide
from etcdward.features import advice
from etcdward.features.adopt import plan as takeover
from etcdward.features.auth import plan as auth
from etcdward.features.backup import plan as backups
from etcdward.features.defrag import plan as defrag
from etcdward.features.install import preflight, staging
from etcdward.features.leave import plan as leaving
from etcdward.features.members import absence, maintenance, membership, rollout, safety, starting, undoing, verdict
from etcdward.features.recovery import casualties as rebuild_casualties
from etcdward.features.recovery import checks as rebuild_checks
from etcdward.features.recovery import plan as rebuild
from etcdward.features.recovery import safety as rebuild_safety
from etcdward.features.replaced import plan as succession
from etcdward.features.tls import plan as certificates
from etcdward.features.tls import revoking
from etcdward.features.versions import plan as versions
from etcdward.features.watchdog import plan as watchdog

RULES: tuple[Rule, ...] = (
    safety.found_only_on_request,
    safety.name_what_is_lost,
    safety.name_the_downgrade,
    probation.name_the_retry,
    certificates.clocks_agree,
    succession.spare_a_serving_cluster,
    succession.never_start_a_replaced_member,
    safety.never_restart_empty,
    safety.hold_the_locks,
    safety.spare_live_data,
    safety.contain_corruption,
    safety.stop_after_an_exit,
    safety.keep_quorum,
    safety.one_voter_down_at_a_time,
    safety.heed_the_reservation,
    safety.removal_keeps_quorum,
)


def _planner(*concerns: Concern, rules: Sequence[Rule] = RULES) -> Planner:
    return Planner(concerns, rules, advice.warnings, advice.closing_words)


def _founders_reachable(s: Situation) -> Outcome | None:
    return identity.unreachable_host(s) if s.unfounded else None


# How every command that promises a cluster as declared ends.
_PROOF = (
    certificates.files_are_in_use,
    verdict.runs_as_declared,
    auth.keep_auth,
    backups.keep_folder,
    backups.keep_backups,
    watchdog.keep_watchdog,
    staging.prune,
    records.record_applied,
    verdict.stays_up,
    verdict.takes_new_connections,
    verdict.finish,
)

# Until every member runs under our service, neither version nor TLS changes: the old one must be able to come back.
_TAKEOVER = (
    takeover.finish,
    takeover.give_back,
    takeover.as_it_is,
    identity.no_other_etcd,
    preflight.hosts_qualify,
    verdict.quota_holds_the_data,
    takeover.note_old_services,
    identity.clear_stale_data,
    preflight.peers_reachable,
    staging.prepare_hosts,
    records.keep_records,
    takeover.import_authority,
    certificates.keep_certificates,
    certificates.files_are_readable,
    auth.keep_token_key,
    staging.check_settings,
    starting.start_members,
    auth.keep_way_in,
    membership.remove_first,
    takeover.await_members,
    identity.unreachable_host,
    takeover.snapshot_first,
    # A dead member's successor comes first, so that the others can be restarted with no outage.
    membership.remove_replaced,
    membership.grow,
    takeover.take_next,
)


def _take_over(s: Situation) -> Outcome | None:
    return decide(_TAKEOVER, s) if s.old_services else takeover.cluster_found(s)


def _as_far_as_absence_allows(s: Situation) -> Outcome | None:
    if (refusal := absence.left_undone(s)) is None or s.request.keeps_settings:
        return refusal
    return decide(
        (auth.keep_auth, backups.keep_folder, backups.keep_backups, watchdog.keep_watchdog, lambda _: refusal), s
    )


APPLY = _planner(
    # Is this the right cluster, and can its hosts do what the spec asks?
    rebuild_safety.nothing_unfinished,
    _founders_reachable,
    identity.one_cluster,
    succession.choose_cluster,
    _take_over,
    identity.no_other_etcd,
    identity.original_is_gone,
    preflight.hosts_qualify,
    certificates.tls_stays_on,
    absence.could_catch_up,
    revoking.flags_are_free,
    versions.version_allowed,
    verdict.quota_holds_the_data,
    identity.clear_stale_data,
    preflight.peers_reachable,
    preflight.peers_recognised,
    # What disturbs nobody.
    staging.prepare_hosts,
    records.keep_records,
    certificates.keep_authority,
    certificates.keep_certificates,
    revoking.keep_lists,
    certificates.files_are_readable,
    auth.keep_token_key,
    staging.keep_files,
    watchdog.dismiss_watchdog,
    staging.check_settings,
    # Repair: everything that should run does, and serves.
    succession.clear_marks,
    starting.let_catch_up,
    starting.correct_the_failing,
    starting.start_members,
    auth.keep_way_in,
    membership.update_peer_urls,
    membership.remove_first,
    membership.retire_departed,
    starting.await_members,
    undoing.undo_and_give_up,
    identity.unreachable_host,
    # Change, from a healthy cluster.
    verdict.clear_alarms,
    versions.settle_cluster_version,
    versions.snapshot_first,
    membership.remove_replaced,
    membership.grow,
    membership.remove_rest,
    versions.prepare_downgrade,
    rollout.roll,
    membership.leavers_admit_newcomers,
    _as_far_as_absence_allows,
    certificates.finish_rotation,
    membership.departed_were_retired,
    *_PROOF,
)

_KNOWN = (identity.one_cluster, identity.existing_cluster, identity.taken_over)
_TARGETED = (rebuild_safety.nothing_unfinished, *_KNOWN, maintenance.targets_are_members, records.keep_records)
_END = (maintenance.all_targets_reached, maintenance.done)

_LAUNCHING = (
    *_TARGETED,
    identity.original_is_gone,
    preflight.peers_recognised,
    succession.clear_marks,
    revoking.keep_lists,
)

STOP = _planner(maintenance.whole_stop_is_accepted, succession.stop_targets, *_TARGETED, maintenance.stop, *_END)
START = _planner(*_LAUNCHING, maintenance.start, maintenance.await_targets, *_END)
RESTART = _planner(*_LAUNCHING, maintenance.restart, *_END)
RENEW = _planner(*_TARGETED, certificates.keep_certificates, *_END)
ROTATE = _planner(
    rebuild_safety.nothing_unfinished,
    *_KNOWN,
    succession.newer_is_known,
    identity.spec_has_every_member,
    identity.no_other_etcd,
    identity.original_is_gone,
    identity.clear_stale_data,
    certificates.can_rotate,
    certificates.keep_authority_keys,
    records.keep_records,
    certificates.keep_authority,
    certificates.keep_certificates,
    revoking.keep_lists,
    starting.let_catch_up,
    starting.start_members,
    starting.await_members,
    undoing.undo_and_give_up,
    identity.unreachable_host,
    rollout.roll,
    certificates.finish_rotation,
    verdict.runs_as_declared,
    backups.keep_ca_copy,
    staging.prune,
    verdict.stays_up,
    verdict.takes_new_connections,
    verdict.finish,
)
# A leaked key cannot wait for a host that is away, so all that can be done without it comes first.
REVOKE = _planner(
    rebuild_safety.nothing_unfinished,
    *_KNOWN,
    succession.newer_is_known,
    identity.spec_has_every_member,
    identity.no_other_etcd,
    revoking.flags_are_free,
    certificates.can_rotate,
    records.keep_records,
    revoking.revoke,
    revoking.keep_lists,
    backups.keep_ca_copy,
    starting.start_members,
    starting.await_members,
    undoing.undo_and_give_up,
    identity.unreachable_host,
    rollout.roll,
    absence.left_undone,
    verdict.stays_up,
    verdict.takes_new_connections,
    verdict.finish,
)
# Before an upgrade in steps begins, each of its releases is installed and tried with its flags.
REHEARSE = _planner(
    *_KNOWN,
    identity.no_other_etcd,
    preflight.hosts_qualify,
    staging.prepare_hosts,
    staging.check_settings,
    maintenance.done,
)
# `apply`, less all that brings a change from the spec. The spec that it is given is that of the running members.
_ON_REPAIR: dict[Concern, Concern | None] = {
    backups.keep_backups: backups.mend_backups,
    watchdog.keep_watchdog: watchdog.mend_watchdog,
    _take_over: identity.taken_over,
    **dict.fromkeys((certificates.keep_authority, certificates.finish_rotation, auth.keep_auth, backups.keep_folder)),
    **dict.fromkeys((versions.version_allowed, versions.snapshot_first, versions.prepare_downgrade)),
    **dict.fromkeys((watchdog.dismiss_watchdog, staging.prune, records.record_applied)),
}
REPAIR = _planner(*filter(None, (_ON_REPAIR.get(concern, concern) for concern in APPLY.concerns)))
DESTROY = _planner(
    maintenance.all_hosts_reached,
    identity.one_cluster,
    identity.taken_over,
    maintenance.all_named_in_spec,
    maintenance.destroy,
    maintenance.done,
)


LEAVE = Planner(
    (
        rebuild_safety.nothing_unfinished,
        maintenance.all_hosts_reached,
        identity.one_cluster,
        identity.taken_over,
        maintenance.all_named_in_spec,
        leaving.all_is_well,
        leaving.give_up_own_login,
        leaving.leave_hosts,
        maintenance.done,
    ),
    # It stops nothing, and a run that was killed has no record left on some hosts.
    (),
    leaving.warnings,
    lambda _: (),
)
DEFRAG = _planner(
    rebuild_safety.nothing_unfinished,
    identity.one_cluster,
    identity.existing_cluster,
    identity.spec_has_every_member,
    defrag.all_serve,
    defrag.compact,
    defrag.defragment,
    verdict.clear_alarms,
    verdict.corruption,
    defrag.has_room,
    verdict.finish,
)


# Every host that is not fenced is locked, since a run locks all it can reach; that stands in for a majority.
_REBUILD_RULES: tuple[Rule, ...] = (
    rebuild_safety.recover_only_without_quorum,
    rebuild_safety.fence_every_host,
    rebuild_safety.end_only_the_named_cluster,
    rebuild_safety.never_restore_twice,
    rebuild_safety.recover_from_the_newest,
    rebuild_safety.heed_fenced_hosts_that_return,
    *(rule for rule in RULES if rule is not safety.hold_the_locks),
)


REBUILD = _planner(
    identity.one_cluster,
    rebuild_safety.nothing_unfinished,
    rebuild_checks.nothing_to_recover,
    rebuild_checks.source_is_usable,
    identity.taken_over,
    identity.no_other_etcd,
    preflight.hosts_qualify,
    preflight.peers_reachable,
    preflight.peers_recognised,
    staging.prepare_hosts,
    rebuild_checks.every_survivor_was_read,
    records.keep_records,
    rebuild.adopt_authority,
    rebuild.keep_authority,
    certificates.keep_certificates,
    revoking.keep_lists,
    certificates.files_are_readable,
    auth.keep_token_key,
    staging.check_settings,
    rebuild.replace_the_cluster,
    # From here on, the record is of the new cluster.
    rebuild.fence_latecomers,
    succession.clear_marks,
    rebuild.activate_data,
    staging.keep_files,
    rebuild_casualties.quorum_is_left,
    rebuild_casualties.start_the_rest,
    auth.keep_way_in,
    membership.update_peer_urls,
    membership.retire_departed,
    rebuild_casualties.await_the_rest,
    rebuild.clear_inherited_alarms,
    rebuild_casualties.grow_while_whole,
    rebuild.conclude,
    rebuild_casualties.none_is_missing,
    # The data is back. What is left is what any apply would do, and `apply` can finish it.
    undoing.undo_and_give_up,
    rollout.roll,
    *_PROOF,
    rules=_REBUILD_RULES,
)
