"""The commands for getting started."""

import shlex
import sys
from pathlib import Path
from typing import Any

import click

from etcdward.cli import lazy
from etcdward.cli.invocation import DEFAULT_FILE, Invocation, shared_options

_DEMO_KEY, _DEMO_VALUE = "greeting", "hello from etcdward"

# For the commands that write a spec.
source_option = click.option(
    "--source",
    default="upstream",
    help="Where to get etcd: upstream, apt, path (the programs on your PATH), or the path or URL of a mirror "
    "or an archive. Default: upstream.",
)
ssh_user_option = click.option(
    "--ssh-user", metavar="USER", help="Log in to the hosts as this user, who must be root or may use sudo."
)
ssh_config_option = click.option(
    "--ssh-config",
    type=click.Path(exists=True, dir_okay=False),
    help="Use this OpenSSH configuration file in place of your own.",
)


def command_line(file: str, words: str) -> str:
    """As it can be pasted: the program may be in a virtual environment that is not on PATH."""
    program = [sys.executable, "-m", "etcdward"] if sys.argv[0].endswith("__main__.py") else [sys.argv[0]]
    program = ["etcdward"] if lazy.shutil.which("etcdward") == sys.argv[0] else program
    before, dashes, after = words.partition(" -- ")
    spec = "" if file == DEFAULT_FILE else f" -f {shlex.quote(file)}"
    return f"{shlex.join(program)} {before}{spec}{dashes}{after}"


@click.command()
@click.argument("folder", default="etcdward-demo", type=click.Path(file_okay=False), metavar="[DIR]")
@shared_options()
def demo(invocation: Invocation, folder: str) -> None:
    """Run a three-member cluster on this machine, without root.

    The members listen on loopback, and keep their files in DIR (by default ./etcdward-demo). It uses the etcd on your
    PATH, or else downloads one from apt or from etcd's releases. It ends by printing commands to try, and how to
    remove the cluster.
    """
    path = Path(folder) / DEFAULT_FILE
    invocation.file = file = str(path)
    origin = f"the etcd that {file} names" if path.exists() else lazy.starter.write_demo_spec(path)[1]
    cluster = invocation.cluster(asks=False, quiet=True)
    if cluster.spec.name != "demo" or any(
        member.ssh != "local" or not member.folder for member in cluster.spec.members
    ):
        raise lazy.errors.RefusedError(f"{file} is not the spec of a demo", "Name another folder: etcdward demo DIR")
    click.echo(f"Starting three members on loopback, with {origin}.", err=True)
    cluster.apply(create=True)
    written = cluster.ctl(["put", _DEMO_KEY, _DEMO_VALUE], member=cluster.spec.members[0].name)
    read = cluster.ctl(["get", _DEMO_KEY, "--print-value-only"], member=cluster.spec.members[-1].name)
    value = read.stdout.decode().strip()
    if value != _DEMO_VALUE:
        evidence = (written.stderr + read.stderr).decode().splitlines()
        raise lazy.errors.FailedError(
            "the key that was written could not be read back", command_line(file, "status"), evidence=evidence
        )
    state = cluster.status()
    lines = [
        f"Cluster demo is running etcd {cluster.spec.version} with mutual TLS, and {state.leader} is its leader.",
        f'Wrote {_DEMO_KEY} = "{value}" on {written.member}, and read it back on {read.member}.',
        "\nNext, stop a member, and see what etcdward tells you to do about it:",
        *(f"  {command_line(file, words)}" for words in ("stop b --yes", "status")),
        "To remove the demo:",
        f"  {command_line(file, 'destroy --confirm demo --delete-data --yes')} && rm {shlex.quote(file)}",
    ]
    invocation.answer({"spec": str(path.absolute()), "source": origin, "status": state}, lambda: "\n".join(lines))


@click.command()
@click.argument("addresses", nargs=-1, metavar="ADDRESS...")
@click.option(
    "--local", is_flag=True, help="Write a spec for a single member on this machine. Give no ADDRESS with this."
)
@click.option("--name", default="main", help="The cluster's name. Default: main.")
@click.option("--etcd-version", "version", metavar="X.Y.Z", help="The version of etcd to write in the spec.")
@source_option
@ssh_user_option
@ssh_config_option
@shared_options()
def init(invocation: Invocation, addresses: tuple[str, ...], local: bool, **options: Any) -> None:
    """Write a spec for a new cluster.

    Give one ADDRESS for each member. This writes only the spec, with comments, and contacts no host. To create the
    cluster, run `etcdward apply --create` afterwards.
    """
    if bool(addresses) == local:
        raise lazy.errors.UsageError(
            "init needs either addresses or --local", "For example: etcdward init 10.0.0.1 10.0.0.2 10.0.0.3"
        )
    file = invocation.file
    spec = lazy.starter.write_spec(Path(file), addresses, **options)
    warnings = [str(warning) for warning in spec.warnings]
    lines = [
        f"Wrote {file}: cluster {spec.name}, etcd {spec.version}, {lazy.text.count(len(spec.members), 'member')}.",
        *lazy.text.warnings(warnings),
        f"To time the hosts' disks and compare their clocks first: {command_line(file, 'doctor')}",
        f"Next: read it, then run `{command_line(file, 'plan')}` and `{command_line(file, 'apply --create')}`.",
    ]
    invocation.answer({"spec": spec.path, "warnings": warnings}, lambda: "\n".join(lines))


@click.command()
def schema() -> None:
    """Print the JSON Schema of the spec, for use in an editor."""
    click.echo(lazy.msgspec.json.format(lazy.msgspec.json.encode(lazy.file.json_schema())).decode())


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that sets up tab completion in a shell.

    To use it in bash, run: eval "$(etcdward completion bash)"
    """
    from click.shell_completion import get_completion_class

    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "etcdward", "_ETCDWARD_COMPLETE").source())


COMMANDS = (demo, init, schema, completion)
