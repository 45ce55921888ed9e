"""Trying, before a member starts, what its peers will need of the network and of its certificate."""

from collections.abc import Callable

from etcdward.engine.agents import Agents
from etcdward.model.errors import RefusedError
from etcdward.model.layout import layout_of
from etcdward.model.reports import Event
from etcdward.model.steps import CheckPeerNames, CheckPeers, PeerClaim
from etcdward.planning.situation import Situation


def check_routes(agents: Agents, step: CheckPeers) -> None:
    each = agents.world.each

    def dial(source: str) -> list[str]:
        routes = [route for route in step.routes if route.source == source]
        errors = agents.on(source).dial(targets=[(route.address, route.port) for route in routes])
        failed = ((route, error) for route, error in zip(routes, errors, strict=True) if error)
        return [f"{source} -> {route.target} at {route.address} port {route.port}: {error}" for route, error in failed]

    each(lambda listener: agents.on(listener[0]).listen_as_etcd(places=listener[1]), step.listeners)
    failures = [line for lines in each(dial, sorted({route.source for route in step.routes})) for line in lines]
    each(lambda listener: agents.on(listener[0]).listen_as_etcd(places=()), step.listeners)
    if failures:
        remedy = "Open those ports between the hosts, in their firewalls and the network's, then run the command again."
        raise RefusedError("the members cannot reach each other's ports", remedy, evidence=failures)


def check_names(agents: Agents, s: Situation, step: CheckPeerNames, emit: Callable[[Event], None]) -> None:
    def unrecognised(key: str) -> list[PeerClaim]:
        claims = [claim for claim in step.claims if claim.member != key]
        known = agents.on(key).recognise(peers=[(claim.source, claim.names) for claim in claims])
        return [claim for claim, found in zip(claims, known, strict=True) if not found]

    answers = dict(zip(step.hosts, agents.world.each(unrecognised, step.hosts), strict=True))
    external, refused = s.spec.tls.external, []
    remedy = "Have it issued again with that IP address among its subject alternative names, or add reverse DNS for it."
    for claim in step.claims:
        if not (doubters := [key for key, claims in answers.items() if claim in claims]):
            continue
        path = layout_of(s.hosts[claim.member].member).leaf("peer")
        path = external.peer_cert.replace("{name}", claim.member) if external else path
        problem = (
            f"{claim.member} connects from {claim.source}, which its peer certificate {path} does not name (it names "
            f"{', '.join(claim.names)}), so {' and '.join(doubters)} would turn it away"
        )
        if claim.member in step.binding:
            refused.append(problem)
        else:
            emit(Event("warning", f"{problem}. {remedy if external else 'Run `etcdward cert renew`.'}"))
    if refused:
        raise RefusedError(
            "a peer certificate lacks the address that its member connects from", remedy, evidence=refused
        )
