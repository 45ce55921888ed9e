"""Each command as an ordered list of concerns. The first that has something to say decides what happens next."""

from collections.abc import Callable, Sequence

from etcdward.model.outcomes import Outcome
from etcdward.planning import (
    auth,
    backups,
    certificates,
    identity,
    maintenance,
    membership,
    preflight,
    rebuild_safety,
    records,
    rollout,
    staging,
    starting,
    succession,
    takeover,
    undoing,
    verdict,
    versions,
    watchdog,
)
from etcdward.planning.situation import Situation

Concern = Callable[[Situation], Outcome | None]
Planner = Sequence[Concern]


def decide(planner: Planner, s: Situation) -> Outcome:
    return next(outcome for concern in planner if (outcome := concern(s)) is not None)


def _founders_reachable(s: Situation) -> Outcome | None:
    return identity.unreachable_host(s) if s.unfounded else None


# How every command that promises a cluster as declared ends.
PROOF: Planner = (
    verdict.runs_as_declared,
    auth.keep_auth,
    backups.keep_backups,
    watchdog.keep_watchdog,
    staging.prune,
    records.record_applied,
    verdict.stays_up,
    verdict.takes_new_connections,
    verdict.finish,
)

# Until every member runs under our service, neither version nor TLS changes: the old one must be able to come back.
_TAKEOVER: Planner = (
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


APPLY: Planner = (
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
    certificates.finish_rotation,
    membership.departed_were_retired,
    *PROOF,
)

_KNOWN: Planner = (identity.one_cluster, identity.existing_cluster, identity.taken_over)
_TARGETED: Planner = (rebuild_safety.nothing_unfinished, *_KNOWN, maintenance.targets_are_members, records.keep_records)
_END: Planner = (maintenance.all_targets_reached, maintenance.done)

_LAUNCHING: Planner = (*_TARGETED, identity.original_is_gone, preflight.peers_recognised, succession.clear_marks)

STOP: Planner = (maintenance.whole_stop_is_accepted, succession.stop_targets, *_TARGETED, maintenance.stop, *_END)
START: Planner = (*_LAUNCHING, maintenance.start, maintenance.await_targets, *_END)
RESTART: Planner = (*_LAUNCHING, maintenance.restart, *_END)
RENEW: Planner = (*_TARGETED, certificates.keep_certificates, *_END)
ROTATE: Planner = (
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
DESTROY: Planner = (
    maintenance.all_hosts_reached,
    identity.one_cluster,
    identity.taken_over,
    maintenance.all_named_in_spec,
    maintenance.destroy,
    maintenance.done,
)
