"""What the tests of live changes share."""

import re
import signal
from contextlib import contextmanager
from itertools import cycle

from tests.support.waiting import wait_until


def created(cluster, tls=None):
    cluster.spec |= {"tls": {"mode": tls}} if tls else {}
    cluster.run("apply", "--create")
    return cluster


@contextmanager
def losing_no_write(cluster, endpoints=None):
    """A client writes throughout the block and still can at its end, and every member then has all that it wrote."""
    with cluster.writer(endpoints) as writer:
        yield writer
        writer.wait_for_writes()
    writer.assert_on_every_member(cluster)


def kill_at_step(cluster, *arguments, step):
    """The plan comes first and names the same steps, but in indented lines."""
    killed = cluster.spawn(*arguments).kill_at(rf"^\S+: {step}")
    print(f"$ etcdward {' '.join(arguments)}  # killed\n{killed.output}")
    return killed


def run_with_kills(cluster, *arguments, at, between=None):
    """Kill one run as it announces each of the steps `at`, then let a last one finish. Returns all their output."""
    output = ""
    for pattern in at:
        killed = kill_at_step(cluster, *arguments, step=pattern)
        output += killed.output
        if between:
            between()
    return output + cluster.run(*arguments).output


def restarts(process):
    """The members that a run restarted, in order."""
    return re.findall(r"^(\S+): restart: ", process.stderr, re.MULTILINE)


def membership(cluster):
    """etcd's own list, by name."""
    listed = cluster.etcdctl("member", "list", "-w", "json").json()["members"]
    return {member.get("name", ""): member for member in listed}


def voters(cluster):
    return sorted(name for name, member in membership(cluster).items() if not member.get("isLearner"))


def running_versions(cluster):
    statuses = cluster.etcdctl("endpoint", "status", "-w", "json").json()
    return sorted(status["Status"]["version"] for status in statuses)


def raft_term(cluster):
    return max(each["Status"]["raftTerm"] for each in cluster.etcdctl("endpoint", "status", "-w", "json").json())


def states(cluster, expect=0):
    status = cluster.json("status", expect=expect) if expect else cluster.await_status()
    return {member["name"]: member["state"] for member in status["members"]}


def leader_and_followers(cluster):
    leader = cluster.await_leader()
    return leader, [name for name in cluster.members if name != leader]


def followers(cluster):
    return leader_and_followers(cluster)[1]


def run_leader_last(cluster, *arguments, step):
    """Run a command that takes `step` once on each member, and check that the leader's turn came last.

    An election that nobody asked for changes who is last. It shows as a term that no handover accounts for.
    """
    term, leader = raft_term(cluster), cluster.await_leader()
    said = cluster.run(*arguments).stderr
    order = re.findall(rf"^(\S+): {step}", said, re.MULTILINE)
    handovers = len(re.findall(r"^\S+: hand leadership", said, re.MULTILINE))
    assert sorted(order) == sorted(cluster.members)
    assert order[-1] == leader or raft_term(cluster) > term + max(handovers, 1)


def remove_by_hand(cluster, name, through):
    """etcd refuses until its members have been connected for 5 s, and a leader that goes may never answer.

    After a peer's crash, a member can take it to be inactive for good (etcd issue 14523). So each
    member of `through` is asked in turn.
    """
    member_id, asked, answers = f"{membership(cluster)[name]['ID']:x}", cycle(through), []

    def gone():
        answers.append(cluster.etcdctl("member", "remove", member_id, member=next(asked), expect=None))
        return answers[-1].returncode == 0 or "member not found" in answers[-1].stderr

    try:
        wait_until(gone, f"the removal of {name}", interval=0.5)
    except AssertionError as error:
        error.add_note(f"First: {answers[0]}\nLast: {answers[-1]}\nProcesses: {cluster.pids()}")
        raise


def reach_the_quota(cluster, value_bytes):
    """Write until etcd refuses for lack of space. The alarm follows the refusal by a moment."""

    def refused():
        return "space exceeded" in cluster.etcdctl("put", "filler", input="x" * value_bytes, expect=None).stderr

    wait_until(refused, "the quota to be reached", interval=0)
    wait_until(lambda: "NOSPACE" in cluster.etcdctl("alarm", "list", expect=None).stdout, "the alarm")


def begin_defragmenting(cluster, name):
    """On a lab member whose renames are held up, so that it never finishes."""

    def begun():
        cluster.etcdctl("defrag", "--command-timeout=1s", member=name, expect=None)
        return "\netcd_disk_defrag_inflight 1" in cluster.lab.sh(name, "curl -s 127.0.0.1:2381/metrics")

    wait_until(begun, "the defragmentation to begin")


def crash(cluster, *names):
    for name in names:
        cluster.kill(name, signal.SIGKILL)
    wait_until(lambda: not any(map(cluster.pid, names)), f"{names} to end")


def line_of(version):
    return tuple(map(int, version.split(".")[:2]))


def patch_pair(mirror):
    """The newest two releases of one line."""
    pairs = [pair for pair in zip(mirror.versions, mirror.versions[1:]) if line_of(pair[0]) == line_of(pair[1])]
    assert pairs, "the mirror needs two releases of one line"
    return pairs[-1]


def line_pairs(mirror):
    """Each upgrade from one line to the next that the mirror allows."""
    newest = mirror.newest_of_each_line
    pairs = [(old, new) for old in newest for new in newest if line_of(new)[1] == line_of(old)[1] + 1]
    assert pairs, "the mirror needs two lines in a row"
    return pairs
