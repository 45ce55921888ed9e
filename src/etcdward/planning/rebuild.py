"""Restore and recovery: one recorded procedure that ends a cluster and starts its successor from known data.

New data is staged on every founder; the intent is recorded; the old members are stopped and their data set aside;
the record switches to the new cluster; and from there it is started like any other. A recovery has one founder, the
most advanced survivor, and the other members join it as learners.
"""

from msgspec.structs import replace

from etcdward.model.outcomes import Blocked, Do, Outcome
from etcdward.model.rebuild import ActivateData, AdoptAuthority, CompareHashes, FenceMembers, StageData
from etcdward.model.record import Charter, Procedure, Replaced, Seat
from etcdward.model.request import Rebuild
from etcdward.model.steps import DisarmAlarms, RewriteRecord
from etcdward.planning import certificates
from etcdward.planning.goal import Goal
from etcdward.planning.records import next_generation, peer_urls, wanted_charter, wanted_record, with_replaced
from etcdward.planning.roster import has_place
from etcdward.planning.situation import Situation, quorum_of

# Watchers must never see the revision fall, and blank hosts cannot say how far it had come. So it also rises with the
# clock, faster than etcd can write, from 2025; that stays within the 14 digits that Lua clients print exactly.
_EPOCH, _REVISIONS_A_SECOND = 1_735_689_600, 10_000
REVISION_MARGIN = 1_000_000_000


def asked(s: Situation) -> Rebuild:
    assert s.request.rebuild
    return s.request.rebuild


def recorded(s: Situation) -> Procedure | None:
    return s.charter.procedure if s.charter else None


def finished(s: Situation) -> bool:
    """This run has brought a procedure to its end."""
    return recorded(s) is None and bool(s.done(CompareHashes))


def resumed(s: Situation) -> Procedure | None:
    """The recorded procedure, if this run is to go on with it rather than begin another."""
    procedure, request = recorded(s), asked(s)
    if procedure is None or procedure.token == s.request.token:
        return procedure
    if request.again or procedure.kind != request.kind or procedure.sha256 != request.sha256:
        return None
    founders_here = all(seat.name in s.facts for seat in procedure.founders)
    # A survivor that still has its data may have moved on since it was read. One that lost its copy gives way.
    outdated = request.readings and (procedure.source in request.readings or not has_staged(s, procedure.source))
    return procedure if procedure.switched or (founders_here and not outdated) else None


def has_staged(s: Situation, key: str, procedure: Procedure | None = None) -> bool:
    staged, procedure = s.facts[key].staged if key in s.facts else None, procedure or recorded(s)
    return staged is not None and procedure is not None and staged.token == procedure.token


def unseen(s: Situation) -> dict[str, str]:
    """The members that this run cannot stop, and why."""
    # A host that was given a new address no longer answers at its old one.
    moved = {seat.name for seat in s.seats if s.host_of(seat) == seat.name and s.facts.get(seat.name)}
    found = {h.member.name: h.trouble.message for h in s.hosts.values() if h.trouble and h.member.name not in moved}
    return found | {seat.name: "etcdward does not know its host" for seat in s.seats if seat.member is None}


def sound_quorum(s: Situation) -> list[str]:
    """The voters that need only be started, if they are a quorum."""
    readings = asked(s).readings
    able = [
        seat.name
        for seat in s.voters
        if (key := s.host_of(seat)) in readings
        and readings[key].problem is None
        and seat.peer_url.endswith(s.hosts[key].member.url("", s.hosts[key].member.peer_port))
    ]
    return able if len(able) >= quorum_of(len(s.voters)) else []


def best_survivor(s: Situation) -> str | None:
    readings = {key: reading for key, reading in asked(s).readings.items() if not (reading.problem or reading.untried)}
    return max(
        readings,
        key=lambda key: (readings[key].revision, readings[key].applied, s.spec.member(key) is not None),
        default=None,
    )


def _new_procedure(s: Goal) -> Procedure:
    request = asked(s)
    survivor = best_survivor(s)
    founders = tuple(
        Seat(member.name, s.desired[member.name].peer_url, member, joined=True)
        for member, _ in s.present
        if request.kind == "restore" or member.name == survivor
    )
    staged = s.done(StageData)
    if staged and staged[-1].procedure.token == s.request.token:
        return staged[-1].procedure
    seen = [health.revision for key in s.facts if (health := s.health(key))]
    seen += [reading.revision for reading in request.readings.values()]
    floor = max(max(seen, default=0) + REVISION_MARGIN, int(s.observation.now - _EPOCH) * _REVISIONS_A_SECOND)
    source = survivor or request.source
    fenced = tuple(sorted(request.fenced & unseen(s).keys()))
    return Procedure(
        request.kind,
        s.request.token,
        request.asked,
        source,
        request.sha256,
        floor,
        founders,
        fenced,
        s.request.author,
        s.observation.now,
        revision=max(seen, default=None),
        tried_with=s.spec.version,
    )


def record_everywhere(s: Goal, charter: Charter, reason: str) -> Do:
    keys = [key for key in s.facts if s.record(key)]
    return Do(tuple(RewriteRecord(key, wanted_record(s, key, charter), reason) for key in keys))


def adopt_authority(s: Goal) -> Outcome | None:
    """Clients' certificates outlive the loss of every host only if their CA does."""
    authority = asked(s).authority
    if authority is None or s.trust.authority or s.spec.tls.mode != "auto":
        return None
    key = s.present[0][0].name
    return Do((AdoptAuthority(key, wanted_record(s, key, wanted_charter(s, authority=authority))),))


def keep_authority(s: Goal) -> Outcome | None:
    """A new CA otherwise waits for every host, and a fenced one will not come."""
    if s.trust.authority or s.spec.tls.mode != "auto":
        return None
    hosts = {key: replace(host, trouble=None) for key, host in s.hosts.items()}
    return certificates.keep_authority(s.seeing(replace(s.observation, hosts=hosts)))


def replace_the_cluster(s: Goal) -> Outcome | None:
    """Everything up to the switch. Until it is past, no later concern gets a say."""
    procedure = resumed(s)
    if finished(s) or (procedure and procedure.switched):
        return None
    wanted = procedure or _new_procedure(s)
    lacking = [seat.name for seat in wanted.founders if not has_staged(s, seat.name, wanted)]
    for key in lacking:
        if trouble := s.hosts[key].trouble:
            remedy = f"Bring it back and run the command again; or make sure that it is off, and add --fenced {key}."
            return Blocked(f"its host was lost during the {noun(wanted)}", remedy, key, (trouble.message,), "failed")
    if lacking and procedure and not (asked(s).path or asked(s).readings):
        return lost_midway(procedure, lacking[0])
    if lacking:
        return Do(tuple(StageData(key, wanted, s.spec.version) for key in lacking))
    if procedure is None:
        return record_everywhere(s, wanted_charter(s, procedure=wanted), f"record that a {noun(wanted)} is under way")
    old = tuple(
        key for key, facts in s.facts.items() if s.record(key) and (facts.process or facts.data.state != "absent")
    )
    if old:
        return Do((FenceMembers(old[0], old),))
    return record_everywhere(s, _switched(s, procedure), "record the new cluster")


def noun(procedure: Procedure) -> str:
    return "restore" if procedure.kind == "restore" else "recovery"


def lost_midway(procedure: Procedure, key: str) -> Blocked:
    remedy = (
        "Begin anew with `etcdward restore BACKUP --again`. The old members' data is kept in their data folders, "
        "as member.set-aside-*, and the file member/snap/db in any of those can serve as the backup."
    )
    return Blocked(f"the data that the {noun(procedure)} made for it is gone", remedy, key)


def _switched(s: Goal, procedure: Procedure) -> Charter:
    staged = {seat.name: found for seat in procedure.founders if (found := s.facts[seat.name].staged)}
    charter = wanted_charter(s)
    former = (seat.member for seat in s.seats if seat.member and s.record(s.host_of(seat)))
    # On blank hosts, only the backup says which cluster this was, and only the spec where.
    old, urls = s.cluster_id or asked(s).cluster_id, peer_urls(charter.seats)
    ended = [Replaced(old, urls, s.observation.now, procedure.revision)] if old else []
    return replace(
        next_generation(s, charter),
        replaced=with_replaced(charter, *ended),
        cluster_id=staged[procedure.founders[0].name].cluster_id,
        seats=tuple(replace(seat, id=staged[seat.name].member_id) for seat in procedure.founders),
        departed=(*charter.departed, *(member for member in former if not has_place(s.spec, member))),
        procedure=replace(procedure, switched=True),
    )


def fence_latecomers(s: Goal) -> Outcome | None:
    """Hosts that were out of reach when the others were stopped, and are back."""
    late = tuple(
        key
        for key, facts in s.facts.items()
        if s.record(key) and facts.data.state != "absent" and facts.data.cluster_id != s.cluster_id
    )
    return Do((FenceMembers(late[0], late),)) if late and recorded(s) else None


def activate_data(s: Goal) -> Outcome | None:
    procedure = recorded(s)
    founders = [seat.name for seat in procedure.founders if seat.name in s.facts] if procedure else []
    ready = [key for key in founders if s.facts[key].data.state == "absent" and has_staged(s, key)]
    return Do(tuple(ActivateData(key, procedure.token) for key in ready)) if procedure and ready else None


def clear_inherited_alarms(s: Goal) -> Outcome | None:
    """A snapshot carries its cluster's alarms, under IDs that no member has any more."""
    delegate = s.delegate()
    return Do((DisarmAlarms(delegate),)) if s.alarms and delegate and not s.done(DisarmAlarms) else None


def conclude(s: Goal) -> Do | None:
    procedure = recorded(s)
    if procedure is None:
        return None
    if not s.done(CompareHashes):
        hosts = tuple(key for seat in s.serving_voters if (key := s.host_of(seat)))
        return Do((CompareHashes(hosts[0], hosts),))
    charter = wanted_charter(s, procedure=None, last_procedure=replace(procedure, time=s.observation.now))
    return record_everywhere(s, charter, f"record that the {noun(procedure)} is finished")
