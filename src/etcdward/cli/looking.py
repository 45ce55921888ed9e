"""The commands that look at a cluster, or talk to it."""

import contextlib
import shlex
import sys

import click

from etcdward.cli import lazy
from etcdward.cli.invocation import NEEDS_ATTENTION, Invocation, member_names, shared_options, timeout_option

_REFUSED = 3
# etcd takes 1.5 MiB in a request by default, and advises against more than 10.
_MOST_INPUT = 16 << 20


@click.command()
@click.option(
    "--watch",
    is_flag=True,
    help="Keep refreshing the status, with graphs, until you press Ctrl-C. With --json, print one object on each line.",
)
@click.option(
    "--interval",
    type=click.FloatRange(0.1, 3600),
    metavar="SECONDS",
    help="The time between refreshes of --watch. Default: 1.",
)
@shared_options()
def status(invocation: Invocation, watch: bool, interval: float | None) -> int:
    """Show the state of each member, and any problems.

    Each problem is printed with what to do about it. Exits 0 if the cluster is healthy, and 4 if it is not.
    """
    if watch:
        return _watch(invocation, interval or 1)
    if interval:
        raise click.UsageError("--interval needs --watch")
    state = invocation.cluster(dial=True).status()
    state = lazy.msgspec.structs.replace(state, findings=invocation.completed(state.findings))
    invocation.answer(state, lambda: lazy.text.status(state))
    return 0 if state.healthy else NEEDS_ATTENTION


def _watch(invocation: Invocation, interval: float) -> int:
    with (
        contextlib.suppress(KeyboardInterrupt),
        contextlib.closing(invocation.cluster().watch(interval=interval)) as frames,
    ):
        lazy.watch.follow(frames, invocation.as_json)
    return 0


@click.command()
@click.option("--ignore", multiple=True, metavar="CODE", help="Leave out the findings with this code. Can be repeated.")
@click.option(
    "--bundle",
    type=click.Path(dir_okay=False),
    metavar="FILE",
    help="Also write a .tar.gz for a bug report, with no secret in it.",
)
@shared_options()
def doctor(invocation: Invocation, ignore: tuple[str, ...], bundle: str | None) -> int:
    """Check the cluster in depth, without changing anything.

    Besides the checks of `status`, it measures the disks, the network and the clocks, and compares the members' data.
    Before the cluster exists, it checks that the hosts are fit for it. Exits 4 if it has a critical finding or a
    warning.
    """
    found = invocation.cluster().doctor(ignore=ignore, bundle=bundle)
    found = lazy.msgspec.structs.replace(
        found, findings=invocation.completed(found.findings), advice=invocation.completed(found.advice)
    )
    invocation.answer(found, lambda: lazy.checkup.text(found))
    if bundle:
        click.echo(
            f"Wrote {bundle}. It names your hosts, users and some keys, so look through it before you send it.",
            err=True,
        )
    return 0 if found.healthy else NEEDS_ATTENTION


@click.command("can-stop")
@click.argument("member", shell_complete=member_names)
@click.option(
    "--reserve",
    metavar="TIME",
    help="After a yes, say no to every other caller until the member is back, or for this long, such as 15m.",
)
@shared_options()
def can_stop(invocation: Invocation, member: str, reserve: str | None) -> int:
    """Check whether it is safe to stop a member now.

    Exits 0 if the cluster keeps its quorum without MEMBER, and 3 if it does not. It stops nothing.
    """
    verdict = invocation.cluster().can_stop(member, reserve=None if reserve is None else lazy.file.seconds_in(reserve))
    invocation.answer(verdict, lambda: f"{member} {'can' if verdict.can_stop else 'must not'} stop: {verdict.reason}.")
    return 0 if verdict.can_stop else _REFUSED


@click.command()
@click.argument("member", shell_complete=member_names)
@click.option(
    "-n",
    "--lines",
    default=100,
    type=click.IntRange(1, 100_000),
    metavar="N",
    help="How many lines to print. Default: 100.",
)
@click.option(
    "--follow",
    is_flag=True,
    help="Keep printing new lines until you press Ctrl-C. With --json, print one object on each line.",
)
@shared_options()
def logs(invocation: Invocation, member: str, lines: int, follow: bool) -> None:
    """Print the last lines of a member's log."""
    found = invocation.cluster().logs(member, lines=lines, follow=follow)
    if invocation.as_json and not follow:
        invocation.answer({"member": member, "lines": list(found)}, str)
        return
    with contextlib.suppress(KeyboardInterrupt):
        for line in found:
            click.echo(lazy.msgspec.json.encode({"member": member, "lines": [line]}) if invocation.as_json else line)


@click.command()
@shared_options()
def env(invocation: Invocation) -> None:
    """Print the shell variables that etcdctl needs to connect.

    To set them in your shell, run: eval "$(etcdward env)"
    """
    cluster = invocation.cluster()
    files, auth = cluster.client_files(), cluster.spec.auth
    if auth and auth.enabled and cluster.spec.tls.mode != "auto":
        click.echo("Auth is on, so etcdctl also needs --user NAME. As an administrator: etcdward ctl -- ARGS", err=True)
    settings = {"ENDPOINTS": ",".join(files.endpoints), "CACERT": files.ca, "CERT": files.cert, "KEY": files.key}
    if cluster.spec.tls.on_hosts:
        del settings["CERT"], settings["KEY"]
        click.echo(
            "No key leaves the hosts. Set ETCDCTL_CERT and ETCDCTL_KEY yourself, or use `etcdward ctl`.", err=True
        )
    lines = [f"export ETCDCTL_{name}={shlex.quote(value)}" for name, value in settings.items() if value]
    # Those of another cluster may still be set in the shell. So may API, which etcdctl warns about from 3.6 on.
    unset = " ".join(f"ETCDCTL_{name}" for name in (*settings, "API") if not settings.get(name))
    invocation.answer(files, lambda: "\n".join([*lines, f"unset {unset}"]))


@click.command()
@click.argument("arguments", nargs=-1, required=True, metavar="-- ARGS")
@click.option(
    "--member",
    metavar="NAME",
    shell_complete=member_names,
    help="Run etcdctl on this member's host. Default: the leader's.",
)
@click.option("--stdin", "with_stdin", is_flag=True, help="Pass standard input on to etcdctl.")
@timeout_option("How long etcdctl may run. Default: 60.")
@shared_options()
def ctl(invocation: Invocation, arguments: tuple[str, ...], member: str | None, with_stdin: bool) -> int:
    """Run etcdctl on a member's host, as an administrator.

    Put etcdctl's arguments after `--`, as in `etcdward ctl -- member list`. Its output is printed when it ends. Exits
    1 if etcdctl fails.
    """
    stdin = sys.stdin.read(_MOST_INPUT + 1) if with_stdin else ""
    if len(stdin) > _MOST_INPUT:
        raise click.UsageError(f"Standard input is larger than the limit of {_MOST_INPUT >> 20} MiB.")
    output = invocation.cluster().ctl(arguments, member=member, stdin=stdin)
    if invocation.as_json:
        out, err = (stream.decode(errors="replace") for stream in (output.stdout, output.stderr))
        invocation.answer({"member": output.member, "status": output.status, "stdout": out, "stderr": err}, str)
    else:
        click.echo(output.stdout, nl=False)
        click.echo(output.stderr, nl=False, err=True)
    return 1 if output.status else 0


COMMANDS = (status, doctor, can_stop, logs, env, ctl)
