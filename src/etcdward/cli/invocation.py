"""What every command shares: its options, its way of answering, and its way of failing."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from etcdward.cli import lazy

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from etcdward.api import Cluster
    from etcdward.core.hosts.world import World
    from etcdward.core.reports import Plan, Result
    from etcdward.errors import EtcdwardError
    from etcdward.features.health.findings.vetting import Advice
    from etcdward.spec.model import Spec

NEEDS_ATTENTION = 4
DEFAULT_FILE = "etcdward.toml"


class Invocation:
    def __init__(self, file: str, as_json: bool, yes: bool, timeout: float | None, verbose: bool, asks: bool) -> None:
        self.file, self.as_json, self._yes, self._timeout = file, as_json, yes, timeout
        self._verbose, self._asks_sudo_password = verbose, asks
        # A live display would draw over the lines.
        self.progress = lazy.progress.PlainProgress() if verbose else lazy.progress.progress_for(sys.stderr)

    def cluster(self, asks: bool = True, dial: bool = False, quiet: bool = False) -> Cluster:
        """With `dial`, SSH logs in to every member while the engine is imported. With `quiet`, no progress is shown."""
        spec = lazy.file.load_spec(Path(self.file))
        world = self.world(spec if dial else None)
        confirm, timeout = self._confirm if asks else None, self._timeout or lazy.request.DEFAULT_TIMEOUT
        on_event = None if quiet and not self._verbose else self.progress.show
        return lazy.api.Cluster(spec, on_event=on_event, confirm=confirm, timeout=timeout, world=world)

    def apply_plan(self, path: str) -> Result:
        spec_path, timeout = (
            None if self.file == DEFAULT_FILE else self.file,
            self._timeout or lazy.request.DEFAULT_TIMEOUT,
        )
        return lazy.api.Cluster.apply_plan(
            path, spec_path=spec_path, on_event=self.progress.show, timeout=timeout, world=self.world()
        )

    def world(self, dialling: Spec | None = None) -> World:
        typed = click.prompt("sudo password", hide_input=True, err=True) if self._asks_sudo_password else None
        world = lazy.world.DialledWorld(dialling, typed) if dialling else lazy.world.World(typed)
        world.trace = _show_call if self._verbose else None
        return world

    def _confirm(self, plan: Plan) -> bool:
        self.progress.pause()
        click.echo(lazy.text.plan(plan) + "\n", err=True)
        if not self._yes and not sys.stdin.isatty():
            raise lazy.errors.UsageError("there is no terminal to ask on", "If the plan above is right, add --yes.")
        return self._yes or click.confirm("Go ahead?", err=True)

    def completed(self, findings: tuple[Advice, ...]) -> tuple[Advice, ...]:
        """Their commands must act on this spec too, and not on the one that happens to lie in the folder."""

        def complete(found: Advice) -> Advice:
            command = (*found.command, "-f", self.file) if found.command else None  # type: ignore[misc]
            return lazy.msgspec.structs.replace(
                found, remedy=lazy.command.for_spec(found.remedy, self.file), command=command
            )

        return findings if self.file == DEFAULT_FILE else tuple(map(complete, findings))

    def answer(self, value: object, text: Callable[[], str]) -> None:
        self.progress.pause()
        click.echo(_json(value) if self.as_json else text())

    def fail(self, error: EtcdwardError) -> None:
        self.progress.pause()
        if self.as_json:
            fields = {
                name: getattr(error, name)
                for name in ("kind", "message", "host", "evidence", "remedy", "cluster_state", "done")
            }
            click.echo(_json({"error": {**fields, "problems": getattr(error, "problems", ())}}))
        word = "Error" if error.kind != "refused" else "Not finished" if error.done else "Refused"
        click.echo(f"{click.style(word, fg='red', bold=True)}: {error}", err=True)
        sys.exit(error.exit_code)


def _show_call(host: str, operation: str, seconds: float, succeeded: bool) -> None:
    click.echo(f"[{seconds * 1000:6.0f} ms] {host}: {operation}{'' if succeeded else ' (failed)'}", err=True)


def _json(value: object) -> str:
    return lazy.msgspec.json.format(lazy.msgspec.json.encode(value), indent=2).decode()


def moment_options(function: Callable[..., Any]) -> Callable[..., Any]:
    told = (
        'Go back to this moment, such as "2026-12-29 14:02" in this machine\'s zone, a time in RFC 3339, or "20m ago".'
    )
    by_time = click.option("--at", metavar="TIME", help=told)
    return by_time(click.option("--at-revision", type=int, metavar="N", help="Go back to this revision.")(function))


def shared_options(changes: bool = False) -> Callable[[Callable[..., int | None]], Callable[..., None]]:
    """The function is given an Invocation first, and may return an exit code."""

    def decorate(function: Callable[..., int | None]) -> Callable[..., None]:
        @click.option("-f", "--file", multiple=True, type=click.Path(), help=f"The spec file. Default: {DEFAULT_FILE}.")
        @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
        @click.option("-y", "--yes", is_flag=True, hidden=not changes, help="Do not ask before changing the cluster.")
        @click.option("-K", "--ask-sudo-password", is_flag=True, help="Ask for your sudo password on the hosts.")
        @click.option("--verbose", is_flag=True, help="Print each request to a host, and how long it took.")
        @functools.wraps(function)
        def run(
            file: tuple[str, ...], as_json: bool, yes: bool, verbose: bool, timeout: float | None = None, **options: Any
        ) -> None:
            asks = options.pop("ask_sudo_password")
            invocation = Invocation(file[-1] if file else DEFAULT_FILE, as_json, yes, timeout, verbose, asks)
            if others := [name for name in dict.fromkeys(file) if name != invocation.file]:
                told = f"a command takes one spec, so it uses {invocation.file} and ignores {', '.join(others)}"
                click.echo(f"{click.style('Warning', fg='yellow')}: {told}", err=True)
            try:
                sys.exit(function(invocation, **options) or 0)
            except lazy.errors.EtcdwardError as error:
                invocation.fail(error)
            except KeyboardInterrupt:
                invocation.fail(
                    lazy.errors.FailedError("interrupted", "Run the command again; it goes on from where it stopped.")
                )
            finally:
                invocation.progress.pause()

        return timeout_option("How long to wait for a member to start serving. Default: 60.")(run) if changes else run

    return decorate


def timeout_option(text: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return click.option("--timeout", type=click.FloatRange(1, 86400), metavar="SECONDS", help=text)


def member_names(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    from click.shell_completion import CompletionItem

    try:
        members = lazy.file.load_spec(Path((context.params.get("file") or [DEFAULT_FILE])[-1])).members
    except lazy.errors.SpecError:
        return []
    return [CompletionItem(member.name) for member in members if member.name.startswith(typed)]


allow_downtime = click.option(
    "--allow-downtime", is_flag=True, help="Go ahead even if the cluster will be unavailable to clients."
)


without = click.option(
    "--without",
    multiple=True,
    metavar="NAME",
    shell_complete=member_names,
    help="Do what is safe although this member's host cannot be reached. Can be repeated.",
)
