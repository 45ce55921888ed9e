"""The `etcdward` command. Nothing heavy is imported until a command runs, so that `--help` is instant."""

import gc

import click

from etcdward import __version__
from etcdward.cli import adopting, backups, certificates, changing, looking, repairing, starting, surveying, watchdog


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="etcdward")
def cli() -> None:
    """Install etcd, keep it running and change it safely.

    You describe the cluster in one TOML file, called the spec. To try etcdward on this machine, run `etcdward demo`.
    To write a spec for your own hosts, run `etcdward init ADDRESS...`.

    Exit codes: 0 done, 1 failed, 2 mistake in the command line or the spec, 3 refused, 4 needs attention.
    """


for module in (starting, adopting, changing, looking, surveying, certificates, backups, repairing, watchdog):
    for command in module.COMMANDS:
        cli.add_command(command)


def main() -> None:
    # Nearly all that a command allocates is modules, which last until it ends: searching them for cycles at every
    # few hundred objects, and again on the way out, would take a tenth of its time.
    gc.set_threshold(200_000)
    try:
        cli(prog_name="etcdward")
    finally:
        gc.freeze()
