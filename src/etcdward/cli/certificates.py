"""The `cert` commands."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from etcdward.cli import lazy
from etcdward.cli.changing import report
from etcdward.cli.invocation import Invocation, allow_downtime, member_names, shared_options, without

if TYPE_CHECKING:
    from etcdward.features.clients.reports import Client

# Not from the model, whose import `--help` would have to wait for.
_CLIENTS = ("patroni", "kubeadm", "apisix", "prometheus")


@click.group()
def cert() -> None:
    """List, issue, renew, revoke and rotate certificates."""


@cert.command("list")
@shared_options()
def list_certificates(invocation: Invocation) -> None:
    """List the CAs, and the members' and clients' certificates."""
    found = invocation.cluster().certificates(issued=True)
    fields = {"certificates": [c for c in found if not c.serial], "issued": [c for c in found if c.serial]}
    invocation.answer(fields, lambda: lazy.text.certificates(found))


@cert.command()
@click.argument("name")
@click.option(
    "-o",
    "--out",
    type=click.Path(file_okay=False),
    metavar="DIR",
    help="The folder to write the files to. Default: ./NAME.",
)
@click.option(
    "--no-common-name",
    is_flag=True,
    help="Leave the common name out. With authentication on, etcd's JSON gateway refuses a certificate that has one.",
)
@click.option(
    "--for",
    "client",
    type=click.Choice(_CLIENTS, case_sensitive=False),
    help="Issue the files that this program needs, and print the settings for its configuration file.",
)
@click.option(
    "--client-dir",
    metavar="DIR",
    help="With --for, the folder on the client's machine that you will copy the files to. The printed "
    "settings use this path. Default: the --out folder.",
)
@shared_options()
def issue(
    invocation: Invocation,
    name: str,
    out: str | None,
    no_common_name: bool,
    client: Client | None,
    client_dir: str | None,
) -> None:
    """Issue a certificate for a client.

    Writes ca.crt, NAME.crt and NAME.key. By default NAME is also the certificate's common name, which etcd takes as
    the client's user name when authentication is on.
    """
    if client and no_common_name:
        raise click.UsageError("--for chooses the common name that its client needs. Leave out --no-common-name.")
    if client_dir is not None and not client:
        raise click.UsageError("--client-dir goes with --for.")
    if client:
        found = invocation.cluster().client_settings(name, out or name, client=client, client_dir=client_dir)
        invocation.answer(found, lambda: found.settings)
        wrote = f"Wrote {found.ca}, {found.cert} and {found.key}." if found.cert else f"Wrote {found.ca}."
        click.echo(wrote if found.ca else "TLS is off, so no file was needed.", err=True)
        return
    files = invocation.cluster().issue_certificate(name, out or name, common_name=not no_common_name)
    lines = {"endpoints": ",".join(files.endpoints), "CA": files.ca, "certificate": files.cert, "key": files.key}
    invocation.answer(files, lambda: "\n".join(f"{label + ':':13}{value}" for label, value in lines.items()))


@cert.command()
@click.argument("members", nargs=-1, metavar="[MEMBER]...", shell_complete=member_names)
@shared_options(changes=True)
def renew(invocation: Invocation, members: tuple[str, ...]) -> None:
    """Renew the members' certificates without a restart.

    If you name no member, the certificates of all members are renewed.
    """
    outcome = invocation.cluster().renew_certificates(members or None)
    report(invocation, outcome, f"{'Renewed' if outcome.changed else 'Nothing to renew'}: {outcome.summary}.")


@cert.command()
@click.argument("name")
@without
@allow_downtime
@shared_options(changes=True)
def revoke(invocation: Invocation, name: str, without: tuple[str, ...], allow_downtime: bool) -> None:
    """Shut one client out.

    NAME is a name from `etcdward cert list`, which means all of its certificates, or one certificate's serial number.
    The members are restarted one at a time, which ends the connections that the client has open.
    """
    outcome = invocation.cluster().revoke_certificate(name, without=without, allow_downtime=allow_downtime)
    report(
        invocation,
        outcome,
        f"{name} is shut out{' on the hosts that can be reached' * bool(without)}: {outcome.summary}.",
    )


@cert.command("rotate-ca")
@click.option("--finish", is_flag=True, help="Stop trusting the old CA. Use this once every client has new files.")
@allow_downtime
@shared_options(changes=True)
def rotate_ca(invocation: Invocation, finish: bool, allow_downtime: bool) -> None:
    """Replace the cluster's certificate authority (CA).

    This takes two runs. After the first, the members use a new CA and still trust the old one. Give every client new
    files from `etcdward cert issue`, then run the command again with --finish. Each run restarts the members one at a
    time.
    """
    outcome = invocation.cluster().rotate_ca(finish=finish, allow_downtime=allow_downtime)
    state = "Only the new CA is trusted" if finish else "The members use the new CA, and trust the old one too"
    report(invocation, outcome, f"{state}: {outcome.summary}.")


COMMANDS = (cert,)
