"""The promises, as functions of what the clients were told and what the hosts hold. None asks etcdward."""

from itertools import pairwise


class Violation(Exception):
    def __init__(self, promise, detail):
        super().__init__(f"{promise}: {detail}")
        self.promise = promise


def require(condition, promise, detail):
    if not condition:
        raise Violation(promise, detail)


def clusters_in_order(writes):
    return list(dict.fromkeys(write.cluster for write in sorted(writes, key=lambda write: write.acknowledged)))


def one_cluster_at_a_time(writes, rebuilds):
    """A cluster takes no write once its successor has, gives no revision twice, and ends only when asked to."""
    promise, clusters = "never two clusters", clusters_in_order(writes)
    require(len(clusters) <= rebuilds + 1, promise, f"{len(clusters)} cluster IDs after {rebuilds} rebuilds")
    for old, new in pairwise(clusters):
        begun = min(write.acknowledged for write in writes if write.cluster == new)
        late = [write.key for write in writes if write.cluster == old and write.sent > begun]
        require(not late, promise, f"the old cluster took {late[:3]} after the new one had begun")
    revisions = {(write.cluster, write.revision) for write in writes}
    require(len(revisions) == len(writes), promise, "two writes were given one revision")


def excusable(writes, ended, announced):
    """The keys that a rebuild may lose: those that the cluster it ended took after the revision it announced."""
    return {write.key for write in writes if write.cluster == ended and write.revision > announced}


def no_write_is_lost(writes, excused, held):
    for member, keys in held.items():
        lost = [write for write in writes if write.key not in keys and write.key not in excused]
        require(not lost, "no write is lost", f"{member} lacks {len(lost)} acknowledged writes: {lost[:2]}")


def is_that_moment(writes, excused, cluster, revision, keys):
    """`keys` are those of a restore to a revision of the present cluster."""
    later = {write.key for write in writes if write.cluster == cluster and write.revision > revision}
    no_write_is_lost(writes, excused | later, {f"the restore to revision {revision}": keys})
    require(not later & keys, "a moment comes back", f"revision {revision} has {sorted(later & keys)[:3]} from later")


def watch_misses_nothing(writes, events):
    """A watcher is sent every write in order, and is told to read afresh when the cluster is replaced."""
    promise = "a watch misses nothing"
    for (cluster, revision, _), (next_cluster, next_revision, key) in pairwise(events):
        if key is not None:
            require(next_cluster == cluster, promise, f"it went on into another cluster, at {key}, without an error")
            require(next_revision > revision, promise, f"revision {next_revision} came after {revision}")
    sent = set(events)
    first = {cluster: revision for cluster, revision, _ in reversed(events)}
    last = {cluster: revision for cluster, revision, _ in events}
    for write in writes:
        if first.get(write.cluster, 0) < write.revision <= last.get(write.cluster, 0):
            require((write.cluster, write.revision, write.key) in sent, promise, f"it was never sent {write}")


def quorum_is_kept(stopped, voters, running, struck):
    """For a member that etcdward has just stopped. `struck` are the hosts under faults that etcdward had seen."""
    serving = (set(running) & set(voters)) - {stopped, *struck}
    detail = f"{stopped} was stopped, which left {sorted(serving)} of the voters {sorted(voters)}"
    require(len(serving) > len(voters) // 2, "quorum is kept", detail)
