"""Checking a host, and putting a release on it."""

from collections.abc import Callable

from etcdward.core.cluster.situation import Situation
from etcdward.core.hosts.agents import Agents
from etcdward.core.hosts.connection import Upload
from etcdward.core.hosts.world import BULK_SECONDS
from etcdward.core.releases.fetch import Release
from etcdward.core.reports import Event
from etcdward.core.runner import Runner
from etcdward.core.service.service import service_of
from etcdward.core.step import Step
from etcdward.errors import RefusedError
from etcdward.features.install.preflight import dialling_path
from etcdward.features.install.steps import (
    CheckPeerNames,
    CheckPeers,
    CheckSettings,
    CreateAccount,
    InstallRelease,
    PeerClaim,
    Prune,
)
from etcdward.protocol.version import Version
from etcdward.spec.layout import layout_of, leaf_files


def _downloads(agents: Agents) -> dict[tuple[Version, str], Release]:
    return {}


def prepare(step: Step, s: Situation, runner: Runner) -> None:
    releases = runner.shared(_downloads)
    if not isinstance(step, InstallRelease) or (step.version, step.arch) in releases:
        return

    def progress(done: int, total: int | None) -> None:
        runner.emit(Event("transfer", f"fetch etcd {step.version} ({step.arch})", None, done, total))

    releases[step.version, step.arch] = runner.agents.world.release(s.spec.source, step.version, step.arch, progress)
    for warning in releases[step.version, step.arch].warnings:
        runner.emit(Event("warning", warning))


def take(step: Step, s: Situation, runner: Runner) -> None:
    agent = runner.agents.on(step.host)
    match step:
        case CreateAccount():
            agent.create_account(step.user)
        case InstallRelease():
            _install(step, runner)
        case Prune():
            agent.prune_releases(step.releases)
            agent.remove_files(step.paths)
        case CheckPeers():
            check_routes(runner.agents, step)
        case CheckPeerNames():
            check_names(runner.agents, s, step, runner.emit)
        case CheckSettings(config=config):
            tools = step.v2_checker and layout_of(config.member).release_dir(step.v2_checker, config.arch)
            argv, env = [config.program, *config.args], config.environment
            agent.check_settings(argv, env, str(config.version), tools and f"{tools}/etcdutl")
            runner.agents.on(step.host, BULK_SECONDS).rehearse(service_of(config))
        case _:
            raise NotImplementedError(step)


def _install(step: InstallRelease, runner: Runner) -> None:
    def progress(done: int, total: int) -> None:
        runner.emit(Event("transfer", step.describe(), step.host, done, total))

    release = runner.shared(_downloads)[step.version, step.arch]
    name, upload = step.version.release_name(step.arch), Upload(str(release.path), progress)
    runner.agents.on(step.host).install_release(name, release.sha256, upload, dict(release.digests))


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
        ports = " ".join(f"--add-port={port}/tcp" for port in sorted({route.port for route in step.routes}))
        remedy = (
            "Open those ports between the hosts, in their firewalls and the network's, then run the command again. "
            f"With firewalld, this opens them to all: `firewall-cmd --permanent {ports} && firewall-cmd --reload`"
        )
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
        named = dict(s.spec.tls.files).get(claim.member)
        path = dialling_path(named.leaves if named else leaf_files(s.hosts[claim.member].member).values())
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
