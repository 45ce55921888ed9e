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
from etcdward.features.leave import plan as leaving
from etcdward.features.tls import plan as certificates
from etcdward.spec.secrets import AbsentSecretError


def begin(
    agents: Agents, planner: Planner, request: Request, on_event: Callable[[Event], None], only_plans: bool = False
) -> Run:
    """Files and secrets that the spec names are read before any host is asked. A plan can do without them."""
    runner, spec, concerns = Runner(agents, on_event), agents.spec, set(planner.concerns)
    not_compared = runner.not_compared if only_plans else None
    observers: list[Observer] = []
    if spec.tls.external:
        from etcdward.features.tls.own_certificates import OwnCertificates, OwnFiles

        installs = certificates.keep_certificates in concerns
        if installs:
            OwnCertificates(spec, {}).check(but_for_absent_files=only_plans)
        observers.append(partial(runner.shared(OwnFiles).amend, must_be_sound=installs, not_compared=not_compared))
    if backups.copies_ca(spec) and concerns & {backups.keep_backups, backups.keep_ca_copy}:
        from etcdward.features.backup.ca_copies import CaCopies

        try:
            observers.append(runner.shared(CaCopies).amend)
        except AbsentSecretError as error:
            if not_compared is None:
                raise
            not_compared["the passphrase of the hosts' copies of the CA"] = error.cause
    if concerns & {auth.keep_way_in, leaving.give_up_own_login}:
        observers.append((Logins(agents, not_compared) if only_plans else runner.shared(Logins)).amend)
    return Run(runner, planner, request, observers)
