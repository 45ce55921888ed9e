"""The command for a cluster that is already running."""

from typing import Any

import click

from etcdward.cli.invocation import NEEDS_ATTENTION, Invocation, shared_options


@click.command()
@click.argument("hosts", nargs=-1, required=True, metavar="HOST...")
@click.option("--name", default="main", help="The cluster's name in the spec [main].")
@click.option("--source", default="upstream", help="upstream, apt, path, a mirror or an archive [upstream].")
@click.option("--ssh-user", metavar="USER", help="Root, or a user with passwordless sudo.")
@click.option("--ssh-config", type=click.Path(exists=True, dir_okay=False), help="An OpenSSH configuration file.")
@click.option(
    "--port", type=click.IntRange(1, 65535), metavar="PORT", help="Its client port, if the hosts run several."
)
@shared_options()
def adopt(invocation: Invocation, hosts: tuple[str, ...], **options: Any) -> int:
    """Write a spec for a running cluster; the next apply takes it over."""
    from etcdward.cli import text
    from etcdward.cli.starting import command_line
    from etcdward.engine import adopt as engine

    file = invocation.file
    found = engine.adopt(hosts, file, **options, world=invocation.world())
    members = f"{text.count(len(found.members), 'member')} ({', '.join(found.members)})"
    lines = [f"Wrote {file}: cluster {found.cluster_id}, etcd {found.version}, {members}. No host was changed."]
    for heading, notes in (("Not carried over:", found.not_carried_over), ("Put right first:", found.obstacles)):
        lines += [heading, *(f"  - {note}" for note in notes)] if notes else []
    outage = " --allow-downtime" if len(found.members) < 3 else ""
    doctor, plan, apply = (command_line(file, command) for command in ("doctor", f"plan{outage}", f"apply{outage}"))
    first = "put that right" if found.obstacles else "read the spec"
    lines += [*text.warnings(found.warnings), f"Next: {first}, then run `{doctor}`, `{plan}` and `{apply}`."]
    invocation.answer(found, lambda: "\n".join(lines))
    return NEEDS_ATTENTION if found.obstacles else 0


COMMANDS = (adopt,)
