"""Beginning a run of the loop, with what the planner's features add to each look at the hosts."""

from collections.abc import Callable
from functools import partial

from etcdward.core.hosts.agents import Agents
from etcdward.core.loop import Observer, Run
from etcdward.core.planner import Planner
from etcdward.core.reports import Event
from etcdward.core.request import Request
from etcdward.core.runner import Runner
from etcdward.features.auth import plan as auth
from etcdward.features.auth.logins import Logins
from etcdward.features.backup import plan as backups
from etcdward.features.tls import plan as certificates


def begin(agents: Agents, planner: Planner, request: Request, on_event: Callable[[Event], None]) -> Run:
    """Files and secrets that the spec names are read before any host is asked."""
    runner, spec, concerns = Runner(agents, on_event), agents.spec, set(planner.concerns)
    observers: list[Observer] = []
    if spec.tls.external:
        from etcdward.features.tls.own_certificates import OwnCertificates, OwnFiles

        installs = certificates.keep_certificates in concerns
        if installs:
            OwnCertificates(spec, spec.tls.external, {}).check()
        observers.append(partial(runner.shared(OwnFiles).amend, must_be_sound=installs))
    if backups.copies_ca(spec) and concerns & {backups.keep_backups, backups.keep_ca_copy}:
        from etcdward.features.backup.ca_copies import CaCopies

        observers.append(runner.shared(CaCopies).amend)
    if auth.keep_auth in concerns:
        observers.append(runner.shared(Logins).amend)
    return Run(runner, planner, request, observers)
