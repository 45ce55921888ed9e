"""Restore and recovery, as an ordered list of concerns and the gate's rules for them."""

from etcdward.planning import (
    auth,
    certificates,
    identity,
    membership,
    preflight,
    rebuild,
    rebuild_casualties,
    rebuild_checks,
    rebuild_safety,
    records,
    rollout,
    safety,
    staging,
    succession,
    undoing,
)
from etcdward.planning.planners import PROOF, Planner

REBUILD: Planner = (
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
    *PROOF,
)

# Every host that is not fenced is locked, since a run locks all it can reach; that stands in for a majority.
REBUILD_RULES: tuple[safety.Rule, ...] = (
    rebuild_safety.recover_only_without_quorum,
    rebuild_safety.fence_every_host,
    rebuild_safety.end_only_the_named_cluster,
    rebuild_safety.never_restore_twice,
    rebuild_safety.recover_from_the_newest,
    rebuild_safety.heed_fenced_hosts_that_return,
    *(rule for rule in safety.RULES if rule is not safety.hold_the_locks),
)
