"""The command for a cluster that is already running."""

from typing import Any

import click

from etcdward.cli import lazy
from etcdward.cli.invocation import NEEDS_ATTENTION, Invocation, shared_options
from etcdward.cli.starting import command_line, source_option, ssh_config_option, ssh_user_option


@click.command()
@click.argument("hosts", nargs=-1, required=True, metavar="HOST...")
@click.option("--name", default="main", help="The name to give the cluster in the spec. Default: main.")
@source_option
@ssh_user_option
@ssh_config_option
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    metavar="PORT",
    help="The client port of the cluster to adopt, if the hosts run more than one etcd.",
)
@click.option(
    "--files-on-hosts",
    is_flag=True,
    help="Go on using the certificate files where they are on the hosts, for another program to renew.",
)
@click.option(
    "--ca-key",
    type=click.Path(exists=True, dir_okay=False),
    help="The private key of the cluster's CA, on this machine. With it, etcdward issues and renews the certificates.",
)
@shared_options()
def adopt(invocation: Invocation, hosts: tuple[str, ...], **options: Any) -> int:
    """Write a spec for a cluster that something else installed.

    This reads the hosts and changes nothing on them. One HOST is enough if SSH can reach the other members at their
    peer addresses. The next `etcdward apply` takes the cluster over. Exits 4 if you must fix something before that.
    """
    file = invocation.file
    found = lazy.spec_writing.adopt(hosts, file, **options, world=invocation.world())
    members = f"{lazy.text.count(len(found.members), 'member')} ({', '.join(found.members)})"
    lines = [f"Wrote {file}: cluster {found.cluster_id}, etcd {found.version}, {members}. No host was changed."]
    for heading, notes in (("Not carried over:", found.not_carried_over), ("Put right first:", found.obstacles)):
        lines += [heading, *(f"  - {note}" for note in notes)] if notes else []
    outage = " --allow-downtime" if len(found.members) < 3 else ""
    doctor, plan, apply = (command_line(file, command) for command in ("doctor", f"plan{outage}", f"apply{outage}"))
    first = "put that right" if found.obstacles else "read the spec"
    lines += [*lazy.text.warnings(found.warnings), f"Next: {first}, then run `{doctor}`, `{plan}` and `{apply}`."]
    invocation.answer(found, lambda: "\n".join(lines))
    return NEEDS_ATTENTION if found.obstacles else 0


COMMANDS = (adopt,)
