"""The `cert` commands."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from etcdward.cli.changing import report
from etcdward.cli.invocation import Invocation, allow_downtime, member_names, shared_options

if TYPE_CHECKING:
    from etcdward.model.clients import Client

# Not from the model, whose import `--help` would have to wait for.
_CLIENTS = ("patroni", "kubeadm", "apisix", "prometheus")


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
@click.option(
    "--for", "client", type=click.Choice(_CLIENTS, case_sensitive=False), help="Print this client's settings."
)
@click.option("--client-dir", metavar="DIR", help="With --for: where the client's machine will have the files [--out].")
@shared_options()
def issue(
    invocation: Invocation,
    name: str,
    out: str | None,
    no_common_name: bool,
    client: Client | None,
    client_dir: str | None,
) -> None:
    """Write a client's certificate, its key and the CA."""
    if client and no_common_name:
        raise click.UsageError("--for chooses the common name that its client needs. Leave out --no-common-name.")
    if client_dir is not None and not client:
        raise click.UsageError("--client-dir goes with --for.")
    if client:
        found = invocation.cluster().client_settings(name, out or name, client=client, client_dir=client_dir)
        invocation.answer(found, lambda: found.settings)
        wrote = f"Wrote {found.ca}, {found.cert} and {found.key}."
        click.echo(wrote if found.ca else "TLS is off, so no file was needed.", err=True)
        return
    files = invocation.cluster().issue_certificate(name, out or name, common_name=not no_common_name)
    lines = {"endpoints": ",".join(files.endpoints), "CA": files.ca, "certificate": files.cert, "key": files.key}
    invocation.answer(files, lambda: "\n".join(f"{label + ':':13}{value}" for label, value in lines.items()))


@cert.command()
@click.argument("members", nargs=-1, metavar="[MEMBER]...", shell_complete=member_names)
@shared_options(changes=True)
def renew(invocation: Invocation, members: tuple[str, ...]) -> None:
    """Renew the members' certificates now, without a restart."""
    outcome = invocation.cluster().renew_certificates(members or None)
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
