"""Making sure that the hosts, and the data on them, are this cluster's."""

import re

from etcdward.core.cluster.observed import Observed
from etcdward.core.cluster.roster import may_be_copied, tokens_by_count
from etcdward.core.cluster.situation import Situation
from etcdward.core.observation import Facts, former_key
from etcdward.core.outcomes import Blocked, Do, Outcome
from etcdward.core.service.launcher import HEADER
from etcdward.core.service.site import site_of
from etcdward.core.steps import SetDataAside
from etcdward.spec.layout import layout_of
from etcdward.spec.model import Member


def unreachable_host(s: Observed) -> Blocked | None:
    for member in s.spec.members:
        trouble = s.hosts[member.name].trouble
        if trouble and member.name not in s.absent:
            meanwhile = f"To do what is safe meanwhile, add `--without {member.name}`."
            can_do_without = s.witness and not (s.request.rotate or s.request.rebuild)
            remedy = " ".join(
                filter(None, (trouble.remedy, meanwhile if can_do_without else "", if_gone_for_good(s, member.name)))
            )
            return Blocked(trouble.message, remedy, member.name, trouble.evidence, after_repairs=not s.unfounded)
    return None


def if_gone_for_good(s: Observed, name: str) -> str:
    if s.peer(name) is None:
        return f"{name} is not a member now; to go on without it, delete it from the spec." if s.cluster_id else ""
    return (
        "If the host is gone for good, give the member a new address in the spec and run "
        f"`etcdward apply --replace {name}`, or delete it there and use `--remove {name}`."
    )


def original_is_gone(s: Observed) -> Blocked | None:
    """Two processes with one member's ID would each cast its vote."""
    for peer in s.cluster.peers if s.cluster else ():
        if not (peer.member and may_be_copied(s.spec, s.hosts, peer)) or former_key(peer.member) in s.facts:
            continue
        answered = [
            f"{key} reaches it at {tried.url}"
            for key, facts in s.facts.items()
            for tried in facts.connections
            if (tried.member_id, tried.url, tried.failure) == (peer.id, peer.peer_url, None)
        ]
        if answered:
            reason = f"the host in the spec is a copy: the member still runs at {peer.member.address}"
            remedy = f"Make {peer.member.ssh} reachable over SSH, or power it off. Then run the command again."
            return Blocked(reason, remedy, peer.name, tuple(answered))
    return None


def one_cluster(s: Observed) -> Blocked | None:
    tokens = tokens_by_count(s.spec, s.hosts, s.request.keep_cluster)
    if len(tokens) > 1 and tokens[0][1] == tokens[1][1]:
        evidence = tuple(f"{m.name}: {f.record.cluster.token}" for m, f in s.present if f.record)
        remedy = "List the hosts of one of them in the spec, or destroy the other with a spec of its own."
        return Blocked(
            f"the hosts belong to different clusters that are both named {s.spec.name}", remedy, None, evidence
        )
    for member, facts in s.present:
        record = facts.record
        if record and record.cluster.name != s.spec.name:
            remedy = "Check `name` and the address in the spec. To share the host, set another `service` and ports."
            return Blocked(f"this host runs a member of cluster {record.cluster.name}", remedy, member.name)
        if record and s.record(member.name) and record.member != member.name and not s.unfounded:
            remedy = (
                f"Name it {record.member} in the spec again. To rename a member, first remove it with "
                f"`etcdward apply --remove {record.member}`, then add it under the new name."
            )
            return Blocked(f"this host is member {record.member}, and a member keeps its name", remedy, member.name)
        peer = next((peer for peer in s.cluster.peers if peer.name == member.name), None) if s.cluster else None
        if peer and peer.member and s.good(member.name) and peer.member.user != member.user:
            remedy = f"Put `user` back to {peer.member.user}, or remove the member and add it again."
            return Blocked("a member's system user cannot be changed in place", remedy, member.name)
    return None


def existing_cluster(s: Observed) -> Blocked | None:
    """For commands that have no meaning before the cluster is founded."""
    if s.cluster is None:
        remedy = "Check the spec, or found the cluster: etcdward apply --create"
        return unreachable_host(s) or Blocked(f"no host has a record of cluster {s.spec.name}", remedy)
    return None


def spec_has_every_member(s: Observed) -> Blocked | None:
    """For commands that must reach each member in turn, and change no membership."""
    for peer in (peer for peer in s.peers if s.host_of(peer) != peer.name):
        remedy = "If your spec is out of date, update it. Otherwise see `etcdward plan`, and apply that first."
        return Blocked("it is a member of the cluster, but the spec does not have it on that host", remedy, peer.name)
    return None


def taken_over(s: Observed) -> Blocked | None:
    """Only the takeover itself may stop, start or remove a member whose service is still another tool's."""
    for key, old_service in s.old_services.items():
        reason = f"it has not been taken over from {old_service.label or 'its present service'}"
        return Blocked(reason, "See `etcdward plan`, then take the cluster over: etcdward apply", key)
    return None


def no_other_etcd(s: Observed) -> Blocked | None:
    """We stop, overwrite and move nothing that we did not put there."""
    for member, facts in s.present:
        if member.name in s.old_services:
            continue
        ours = s.is_set_up(member.name)
        if facts.process and ours and not facts.process.supervisor and (refusal := cannot_take_back(s, member.name)):
            return refusal
        if facts.process and not ours:
            reason = f"an etcd that etcdward does not manage for this cluster is running: {facts.process.describe()}"
            pid = facts.process.pid
            ports = tuple(f"it holds port {t.port}" for t in facts.taken_ports if t.holder and t.holder.pid == pid)
            return Blocked(reason, other_etcd_remedy(member), member.name, ports)
        if ours or facts.record:
            continue
        for path in _foreign_service_files(member, facts):
            reason = f"{path} belongs to another installation of etcd"
            ports = tuple(taken.describe() for taken in facts.taken_ports)
            return Blocked(reason, other_etcd_remedy(member), member.name, ports)
        if facts.data.nested:
            reason = f"{facts.data.nested} holds the data of another etcd"
            return Blocked(
                reason, "Move that folder away if it is not needed, or choose another data_dir.", member.name
            )
    return None


def cannot_take_back(s: Observed, key: str) -> Blocked | None:
    """For our member under something else. We stop only a service that we can also keep from starting again."""
    process, service = s.facts[key].process, s.facts[key].foreign_service
    assert process
    if process.flag("force-new-cluster") == "true":
        reason, remedy = f"{process.describe()} runs its data with force-new-cluster", "Find out who did that, and why."
    elif service is None or service.label is None:
        reason, remedy = f"{process.describe()} runs its data, and etcdward did not start it", ""
    else:
        return None
    remedy = f"{remedy} On the host, stop that process and whatever starts it. Then run `etcdward apply`."
    return Blocked(reason, remedy.lstrip(), key)


def other_etcd_remedy(member: Member) -> str:
    return (
        f"etcdward has not touched it. To manage it from now on, write a spec for it: etcdward adopt {member.ssh} -f "
        "adopted.toml. If it is not needed (a distribution's package starts one by itself), stop it and purge it. "
        f"To run beside it, give members.{member.name} another `service`, `data_dir` and ports."
    )


def _foreign_service_files(member: Member, facts: Facts) -> list[str]:
    site = site_of(member)
    paths = [site.defaults_file, *(path for paths in site.supervisors.values() for path in paths)]
    paths += [layout_of(member).leaf(role) for role in ("server", "peer", "admin")]
    texts = {path: facts.files[path].text or "" for path in paths if path in facts.files}
    # etcdward may have written them for another cluster's member or watchdog, whose paths they then name.
    own = "|".join(map(re.escape, (layout_of(member).launcher, f"--data-dir={member.data_dir}")))
    this_members = any(re.search(rf"({own})(?![\w./-])", text) for text in texts.values())
    return [path for path, text in texts.items() if HEADER not in text or not this_members]


def clear_stale_data(s: Situation) -> Outcome | None:
    """Data of another cluster, or of a member that was removed. The gate lets this through only on request."""
    for member, facts in s.present:
        key, data = member.name, facts.data
        if data.state == "absent":
            stale = key in s.replaced or (facts.process is not None and s.witness is not None and not s.peer_on(key))
        elif data.state == "unknown":
            peer = s.peer_on(key)
            stale = key in s.request.replace and (peer is None or (peer.learner and not peer.joined))
        else:
            # Without a quorum the recorded membership may be behind, and our own cluster's data gets the doubt.
            certain = s.witness is not None or (data.cluster_id != s.cluster_id and not s.record(key))
            certain = certain or (s.cluster_id is not None and data.cluster_id not in (None, s.cluster_id))
            peer = s.peer(key)
            certain = certain or (peer is not None and peer.id == data.member_id and s.host_of(peer) in s.facts)
            stale = certain and not s.holds_own_data(key)
        if stale:
            return Do((SetDataAside(key),))
    return None
