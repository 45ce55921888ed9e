"""Who belongs to the cluster, and on which host each member lives. Live etcd is the authority."""

from collections.abc import Collection

from msgspec.structs import replace

from etcdward.model.observation import Facts, Host, former_key
from etcdward.model.record import Charter, Replaced, Seat
from etcdward.model.spec import Member, Spec
from etcdward.protocol.facts import Health, Incumbent, LiveMember


def _standing(spec: Spec, hosts: dict[str, Host], keep: str | None) -> dict[str, Charter]:
    """By host: the records of the cluster that the operator names or, failing that, of those that were not replaced."""
    charters = {
        key: facts.record.charter
        for key, host in hosts.items()
        if (facts := host.facts) and facts.record and facts.record.charter.name == spec.name
    }

    def replaced(charter: Charter) -> bool:
        later = (other for other in charters.values() if other.generation > charter.generation)
        return any(old.cluster_id == charter.cluster_id for other in later for old in other.replaced)

    named = {key: charter for key, charter in charters.items() if keep and charter.cluster_id == keep}
    return named or {key: charter for key, charter in charters.items() if not replaced(charter)}


def tokens_by_count(spec: Spec, hosts: dict[str, Host], keep: str | None = None) -> list[tuple[str, int]]:
    """The incarnations of this cluster that the spec's hosts have recorded, the most common first."""
    charters = {key: charter for key, charter in _standing(spec, hosts, keep).items() if spec.member(key)}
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


def newest_charter(spec: Spec, hosts: dict[str, Host], keep: str | None = None) -> Charter | None:
    tokens = tokens_by_count(spec, hosts, keep)
    ours = [charter for charter in _standing(spec, hosts, keep).values() if tokens and charter.token == tokens[0][0]]
    return max(ours, key=lambda charter: (charter.serial, charter.written), default=None)


def replaced_clusters(charter: Charter | None, facts: dict[str, Facts]) -> dict[str, str]:
    """The hosts whose data is of a cluster that this one took the place of, each with that cluster's ID."""
    if charter is None or charter.cluster_id is None:
        return {}
    known = {old.cluster_id for old in charter.replaced}
    # Records from before that list was kept tell it by the token, or by who was fenced.
    last = charter.procedure or charter.last_procedure
    return {
        key: found
        for key, seen in facts.items()
        if (found := seen.data.cluster_id or _of_missing_data(seen)) not in (None, charter.cluster_id)
        and found
        and (
            found in known
            or (
                (record := seen.record) is not None
                and record.charter.name == charter.name
                and (
                    (record.charter.token, record.charter.cluster_id) == (charter.token, found)
                    or (last is not None and key in last.fenced)
                )
            )
        )
    }


def _of_missing_data(facts: Facts) -> str | None:
    """The volume of a member that was stopped as replaced may only be unmounted, and come back."""
    return facts.record.charter.cluster_id if facts.record and facts.replaced and facts.data.started_as else None


def incumbents(spec: Spec, facts: dict[str, Facts]) -> dict[str, Incumbent]:
    """A takeover begins only with the spec's leave, but one that has begun binds whatever the spec says."""
    return {
        key: seen.incumbent
        for key, seen in facts.items()
        if seen.incumbent
        and spec.member(key)
        and (seen.incumbent.noted or (spec.adopt and seen.data.cluster_id == spec.adopt.cluster_id))
    }


def charter_from_data(spec: Spec, facts: dict[str, Facts], held: Collection[str]) -> Charter:
    """A cluster of which no host has a record that can be read, as its members' own data tells of it.

    Its ID serves as its token, so that two operators who each reach some of its hosts record the same cluster.
    """
    members = [member for member in spec.members if member.name in held]
    seats = tuple(
        Seat(m.name, m.url("http", m.peer_port), m, facts[m.name].data.member_id, joined=True) for m in members
    )
    cluster_id = facts[min(held)].data.cluster_id
    return Charter(spec.name, cluster_id or "", cluster_id=cluster_id, seats=seats)


def chosen_by_data(spec: Spec, facts: dict[str, Facts], recorded: Charter, unrecorded: list[str], keep: str) -> Charter:
    """Where damaged records hide which cluster is the newer, the operator's choice replaces the others."""
    hidden = {key: found for key in unrecorded if (found := facts[key].data.cluster_id)}
    holders = [key for key in hidden if hidden[key] == keep]
    others = {*hidden.values(), recorded.cluster_id} - {keep, *(old.cluster_id for old in recorded.replaced)}
    chosen = recorded
    if recorded.cluster_id != keep and holders:
        chosen = replace(charter_from_data(spec, facts, holders), authority=recorded.authority)
    given_up = tuple(Replaced(other, (), recorded.written) for other in sorted(filter(None, others)))
    return replace(chosen, replaced=(*chosen.replaced, *given_up)) if hidden else recorded


def same_place(one: Member, other: Member) -> bool:
    same_host = one.address == other.address or one.ssh == other.ssh
    return same_host and (one.name, one.service, one.folder) == (other.name, other.service, other.folder)


def host_key(spec: Spec, hosts: dict[str, Host], seat: Seat) -> str | None:
    """A member is on the spec's host if that is its recorded place, or holds its data and is no mere copy of that."""
    if seat.member is None:
        return None
    declared, former = spec.member(seat.name), former_key(seat.member)
    if declared and same_place(declared, seat.member):
        return seat.name
    original_stands = may_be_copied(spec, hosts, seat) and _holds(hosts.get(former), seat)
    return seat.name if declared and _holds(hosts[seat.name], seat) and not original_stands else former


def _holds(host: Host | None, seat: Seat) -> bool:
    return bool(host and host.facts and seat.id and host.facts.data.member_id == seat.id)


def may_be_copied(spec: Spec, hosts: dict[str, Host], seat: Seat) -> bool:
    """The spec's host has the member's data but not its address: it was given a new one, or it is a clone."""
    declared = spec.member(seat.name)
    if not (declared and seat.member and _holds(hosts[seat.name], seat)) or same_place(declared, seat.member):
        return False
    facts = hosts[seat.name].facts
    return facts is not None and not facts.machine.has_recorded_address


def former_hosts(spec: Spec, hosts: dict[str, Host], keep: str | None = None) -> list[Member]:
    """The hosts that the record knows and the spec does not."""
    charter = newest_charter(spec, hosts, keep)
    if charter is None:
        return []
    moved = (s for s in charter.seats if host_key(spec, hosts, s) != s.name or may_be_copied(spec, hosts, s))
    left = [seat.member for seat in moved if seat.member]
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
