"""The `cert` commands."""

import click

from etcdward.cli.changing import report
from etcdward.cli.invocation import Invocation, allow_downtime, shared_options


@click.group()
def cert() -> None:
    """List, issue, renew and rotate certificates."""


@cert.command("list")
@shared_options()
def list_certificates(invocation: Invocation) -> None:
    """Show the CAs and the members' certificates."""
    found = invocation.cluster().certificates()
    from etcdward.cli import text

    invocation.answer({"certificates": found}, lambda: text.certificates(found))


@cert.command()
@click.argument("name")
@click.option("-o", "--out", type=click.Path(file_okay=False), metavar="DIR", help="Where to write [./NAME].")
@click.option("--no-common-name", is_flag=True, help="For clients of the JSON gateway when auth is on.")
@shared_options()
def issue(invocation: Invocation, name: str, out: str | None, no_common_name: bool) -> None:
    """Write a client's certificate, its key and the CA."""
    files = invocation.cluster().issue_certificate(name, out or name, common_name=not no_common_name)
    lines = {"endpoints": ",".join(files.endpoints), "CA": files.ca, "certificate": files.cert, "key": files.key}
    invocation.answer(files, lambda: "\n".join(f"{label + ':':13}{value}" for label, value in lines.items()))


@cert.command()
@shared_options(changes=True)
def renew(invocation: Invocation) -> None:
    """Renew the members' certificates now, without a restart."""
    outcome = invocation.cluster().renew_certificates()
    report(invocation, outcome, f"{'Renewed' if outcome.changed else 'Nothing to renew'}: {outcome.summary}.")


@cert.command("rotate-ca")
@click.option("--finish", is_flag=True, help="Drop the old CA, once every client has new files.")
@allow_downtime
@shared_options(changes=True)
def rotate_ca(invocation: Invocation, finish: bool, allow_downtime: bool) -> None:
    """Move to a new CA, and pause before dropping the old one."""
    outcome = invocation.cluster().rotate_ca(finish=finish, allow_downtime=allow_downtime)
    state = "Only the new CA is trusted" if finish else "The members use the new CA, and trust the old one too"
    report(invocation, outcome, f"{state}: {outcome.summary}.")


COMMANDS = (cert,)
