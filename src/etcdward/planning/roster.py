"""Who belongs to the cluster, and on which host each member lives. Live etcd is the authority."""

from msgspec.structs import replace

from etcdward.model.observation import Facts, Health, Host, Incumbent, LiveMember, former_key
from etcdward.model.record import Charter, Seat
from etcdward.model.spec import Member, Spec


def tokens_by_count(spec: Spec, hosts: dict[str, Host]) -> list[tuple[str, int]]:
    """The incarnations of this cluster that the spec's hosts have recorded, the most common first."""
    charters = {
        member.name: facts.record.charter
        for member in spec.members
        if (facts := hosts[member.name].facts) and facts.record and facts.record.charter.name == spec.name
    }
    tokens = [charter.token for charter in _without_the_fenced(charters)]
    return sorted([(token, tokens.count(token)) for token in dict.fromkeys(tokens)], key=lambda pair: -pair[1])


def _without_the_fenced(charters: dict[str, Charter]) -> list[Charter]:
    """Hosts that the latest restore or recovery left behind have no say, however many of them come back."""
    switches = [
        (procedure, charter.token)
        for charter in charters.values()
        for procedure in (charter.procedure, charter.last_procedure)
        if procedure and procedure.switched
    ]
    if not switches:
        return list(charters.values())
    latest, token = max(switches, key=lambda switch: switch[0].time)
    return [charter for name, charter in charters.items() if charter.token == token or name not in latest.fenced]


def newest_charter(spec: Spec, hosts: dict[str, Host]) -> Charter | None:
    tokens = tokens_by_count(spec, hosts)
    charters = [host.facts.record.charter for host in hosts.values() if host.facts and host.facts.record]
    ours = [charter for charter in charters if tokens and charter.token == tokens[0][0]]
    return max(ours, key=lambda charter: (charter.serial, charter.written), default=None)


def incumbents(spec: Spec, facts: dict[str, Facts]) -> dict[str, Incumbent]:
    """A takeover begins only with the spec's leave, but one that has begun binds whatever the spec says."""
    return {
        key: seen.incumbent
        for key, seen in facts.items()
        if seen.incumbent
        and spec.member(key)
        and (seen.incumbent.noted or (spec.adopt and seen.data.cluster_id == spec.adopt.cluster_id))
    }


def adopted_charter(spec: Spec, facts: dict[str, Facts], held: dict[str, Incumbent]) -> Charter:
    """A cluster that no host has recorded yet, as its members' own data tells of it.

    Its ID serves as its token, so that two operators who each reach some of its hosts record the same cluster.
    """
    members = [member for member in spec.members if member.name in held]
    seats = tuple(
        Seat(m.name, m.url("http", m.peer_port), m, facts[m.name].data.member_id, joined=True) for m in members
    )
    cluster_id = facts[min(held)].data.cluster_id
    return Charter(spec.name, cluster_id or "", cluster_id=cluster_id, seats=seats)


def same_place(one: Member, other: Member) -> bool:
    same_host = one.address == other.address or one.ssh == other.ssh
    return same_host and (one.name, one.service, one.folder) == (other.name, other.service, other.folder)


def host_key(spec: Spec, hosts: dict[str, Host], seat: Seat) -> str | None:
    """A member is on the spec's host if that is its recorded place or holds its data. Otherwise it is where it was."""
    if seat.member is None:
        return None
    declared = spec.member(seat.name)
    facts = hosts[seat.name].facts if declared else None
    holds_data = facts is not None and seat.id is not None and facts.data.member_id == seat.id
    return seat.name if declared and (holds_data or same_place(declared, seat.member)) else former_key(seat.member)


def former_hosts(spec: Spec, hosts: dict[str, Host]) -> list[Member]:
    """The hosts that the record knows and the spec does not."""
    charter = newest_charter(spec, hosts)
    if charter is None:
        return []
    left = [seat.member for seat in charter.seats if seat.member and host_key(spec, hosts, seat) != seat.name]
    return [*left, *(member for member in charter.departed if not has_place(spec, member))]


def has_place(spec: Spec, member: Member) -> bool:
    return any(same_place(member, declared) for declared in spec.members)


def live_seats(spec: Spec, recorded: tuple[Seat, ...], witness: Health) -> list[Seat]:
    seats = [_seat_of(spec, recorded, live) for live in witness.members or ()]
    # Two members can answer to one name only if someone added one by hand; its ID then serves as its name.
    known = {seat.name for seat in recorded if seat.id in {live.id for live in seats}}
    ids = {seat.id for seat in recorded}
    return [
        replace(seat, name=seat.id or "", member=None) if seat.name in known and seat.id not in ids else seat
        for seat in seats
    ]


def _seat_of(spec: Spec, recorded: tuple[Seat, ...], live: LiveMember) -> Seat:
    before = next((s for s in recorded if s.id == live.id or (s.id is None and s.peer_url == live.peer_url)), None)
    member = before.member if before else None
    if member is None:
        member = next((m for m in spec.members if live.peer_url in _peer_urls(m)), None)
    stranger = live.name if live.name and not spec.member(live.name) else live.id
    joined = live.started or (before is not None and before.joined)
    return Seat(member.name if member else stranger, live.peer_url, member, live.id, live.learner, joined)


def _peer_urls(member: Member) -> tuple[str, str]:
    return member.url("http", member.peer_port), member.url("https", member.peer_port)


def with_host_evidence(seat: Seat, declared: Member | None, facts: Facts | None) -> Seat:
    """Add what the member's own host shows: that it has run, and under which ID."""
    if facts is None:
        return replace(seat, member=declared or seat.member)
    data = facts.data
    ran_as = data.member_id or data.started_as
    has_run = (ran_as is not None and seat.id in (None, ran_as)) or (seat.id is None and data.state == "present")
    return replace(seat, member=declared or seat.member, id=seat.id or ran_as, joined=seat.joined or has_run)
