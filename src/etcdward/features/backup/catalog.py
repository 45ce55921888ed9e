"""Finding backups and recorded changes, on the hosts and at the destination."""

import os
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from etcdward.core.cluster.observed import Observed
from etcdward.core.cluster.records import replaced_so_far
from etcdward.core.hosts.agents import Agents
from etcdward.core.record import Authority
from etcdward.core.reports import Event
from etcdward.errors import EtcdwardError, FailedError, RefusedError, UsageError
from etcdward.features.backup.plan import LATEST, choose, merge, settings_of
from etcdward.features.backup.recording import gaps
from etcdward.features.backup.reports import DESTINATION, Catalog, Listed
from etcdward.protocol import segments
from etcdward.protocol.backup import Manifest, Span, Unreadable
from etcdward.protocol.segments import Segment
from etcdward.spec.secrets import read_secret

Emit = Callable[[Event], None]


# A host, and the place that it is to read from.
Way = tuple[str, str]


class Survey(NamedTuple):
    catalog: Catalog
    # By backup, the hosts through which it can be read from the destination.
    through: dict[str, list[str]]
    segments: dict[Segment, list[Way]]

    def ways_to(self, listed: Listed) -> list[Way]:
        """Best first."""
        places, through = (
            dict.fromkeys([*listed.places, *listed.damaged_places]),
            self.through.get(listed.manifest.id, ()),
        )
        return [(key, place) for place in places for key in (sorted(through) if place == DESTINATION else [place])]


def told(error: EtcdwardError) -> str:
    return "; ".join([f"{error.host}: {error.message}" if error.host else error.message, *error.evidence[-1:]])


def catalog(agents: Agents, s: Observed) -> Catalog:
    """Every host is asked about the destination too: a folder need not be the same one on all of them."""
    return survey(agents, s).catalog


def survey(agents: Agents, s: Observed) -> Survey:
    held: dict[Segment, list[Way]] = {}
    live: list[Span] = []
    copies: list[tuple[str, Manifest]] = []
    through: dict[str, list[str]] = {}
    warnings = [f"{key}: {host.trouble.message}" for key, host in s.hosts.items() if host.trouble]
    failures: list[EtcdwardError] = []
    # By id and place.
    unreadable: dict[str, dict[str, str]] = {}

    def ask(key: str) -> None:
        for place, to in [(key, None), *([(DESTINATION, settings_of(agents.spec))] if s.spec.backup.to else [])]:
            try:
                found = agents.on(key).list_backups(to)
            except EtcdwardError as error:
                failures.append(error) if to else warnings.append(told(error))
                continue
            for segment in segments.named(found.segments):
                held.setdefault(segment, []).append((key, place))
            live.extend(found.recording.spans if found.recording else ())
            for each in found.unreadable:
                unreadable.setdefault(each.id, {})[place] = each.problem
            for manifest in found.manifests:
                copies.append((place, manifest))
                if to:
                    through.setdefault(manifest.id, []).append(key)

    agents.world.each(ask, list(s.facts))
    if failures and len(failures) == len(s.facts):
        warnings.append(f"the destination cannot be read: {told(failures[0])}")
    for manifest in {manifest.id: manifest for _, manifest in copies}.values():
        for place, problem in unreadable.pop(manifest.id, {}).items():
            if all(held != place or other.id != manifest.id for held, other in copies):
                copies.append((place, replace(manifest, damaged=problem)))
    unread = (Unreadable(name, min(why.values()), tuple(sorted(why))) for name, why in sorted(unreadable.items()))
    listed = merge(dict.fromkeys(copies), replaced_so_far(s))
    ours = [each.manifest for each in listed if each.places and each.manifest.cluster == s.spec.name]
    # The files end with the last change. A recorder knows for how long after that there was none.
    spans = tuple(
        replace(
            span,
            until=max([span.until, *(e.until for e in live if (e.cluster_id, e.last) == (span.cluster_id, span.last))]),
        )
        for span in segments.spans(ours, sorted(held))
    )
    found = Catalog(listed, (*sorted(warnings), *gaps(spans)), tuple(unread)[::-1], spans)
    return Survey(found, through, {segment: sorted(ways, key=_hosts_first) for segment, ways in held.items()})


def _hosts_first(way: Way) -> tuple[bool, str]:
    return way[1] == DESTINATION, way[0]


def locate(surveyed: Survey, s: Observed, reference: str, emit: Emit) -> Listed:
    found = surveyed.catalog
    listed = choose(found.backups, reference.strip(), s.spec.name)
    if listed is None:
        raise _not_found(found, reference.strip(), s.spec.name)
    manifest = listed.manifest
    if reference.strip().lower() == LATEST:
        for warning in (warning for warning in found.warnings if warning not in gaps(found.spans)):
            emit(Event("warning", f"a newer backup may be out of reach: {warning}"))
        for newer in found.backups[: found.backups.index(listed)]:
            if newer.manifest.cluster == s.spec.name:
                why = f"damaged: {newer.manifest.damaged}" if not newer.places else _of_replaced(newer)
                emit(Event("warning", f"{newer.manifest.id} is newer, but {why}"))
        for unread in (unread for unread in found.unreadable if unread.id > manifest.id):
            emit(Event("warning", f"{unread.id} is newer, but was passed over: {unread.problem}"))
    elif listed.from_replaced_cluster:
        emit(Event("warning", f"{manifest.id} is {_of_replaced(listed)}"))
    if manifest.cluster != s.spec.name:
        emit(Event("warning", f'{manifest.id} is a backup of cluster "{manifest.cluster}", not of "{s.spec.name}"'))
    if manifest.omits_v2:
        emit(Event("warning", f"{manifest.id} holds no v2 keys, though the cluster had enable-v2 on"))
    return listed


def _of_replaced(listed: Listed) -> str:
    return f"from cluster {listed.manifest.cluster_id}, which a restore or recovery had replaced by then"


def _not_found(found: Catalog, reference: str, cluster: str) -> EtcdwardError:
    for unread in (unread for unread in found.unreadable if unread.id.lower() == reference.lower()):
        remedy = f"Its snapshot may be whole: copy {unread.id}.db here from {unread.places[0]}, and name that file."
        return RefusedError(f"backup {unread.id} cannot be used: {unread.problem}", remedy)
    if reference.lower() != LATEST:
        message = f"no backup {reference} was found"
        return UsageError(message, "See `etcdward backup list` for the ids.", evidence=found.warnings)
    others = sorted({each.manifest.cluster for each in found.backups} - {cluster})
    evidence = [*found.warnings, *(f'there are backups of cluster "{name}", to be named by id' for name in others)]
    evidence += [f"{unread.id} was passed over: {unread.problem}" for unread in found.unreadable[:5]]
    remedy = "See `etcdward backup list`, and check `name` and backup.to in the spec. To take one: etcdward backup now"
    return RefusedError(f'no sound backup of cluster "{cluster}" was found', remedy, evidence=evidence)


def passphrase_of(agents: Agents) -> str | None:
    secret = agents.spec.backup.passphrase
    return read_secret(secret, "backup.passphrase", os.path.dirname(agents.spec.path)) if secret else None


def fetch_authority(agents: Agents, s: Observed) -> tuple[Authority, str] | None:
    """The CA and its key in PEM. None if the spec has no passphrase or the destination no copy, never if unknown."""
    from etcdward.features.backup import sealing as ca_copy

    if not (s.spec.backup.to and s.spec.backup.passphrase):
        return None

    def ask(key: str) -> tuple[str, str] | EtcdwardError | None:
        try:
            return agents.on(key).send_ca_copy(to=settings_of(agents.spec))
        except EtcdwardError as error:
            return error

    answers = agents.world.each(ask, list(s.facts))
    if copies := [answer for answer in answers if isinstance(answer, tuple)]:
        name, text = max(copies)
        return ca_copy.unseal(text, passphrase_of(agents) or "", name)
    if None in answers:
        return None
    evidence = [told(answer) for answer in answers if isinstance(answer, EtcdwardError)]
    remedy = "Make it reachable from a host. Without backup.passphrase, a new CA is made."
    raise FailedError("the destination cannot be read for the copy of the CA", remedy, evidence=evidence)
