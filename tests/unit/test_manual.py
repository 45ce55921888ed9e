"""The manual says what the code does."""

import re
from collections.abc import Generator
from typing import get_args, get_type_hints

import click
import pytest
from click.testing import CliRunner
from msgspec import Struct

from etcdward import Cluster
from etcdward.cli.main import cli
from etcdward.core import reports
from etcdward.features.adopt import reports as survey
from etcdward.features.backup.reports import Change
from etcdward.features.clients import reports as clients
from etcdward.features.health import reports as doctor
from etcdward.features.health import reports as watch
from etcdward.features.history.reports import Happening
from tests.support.manual import ROOT

COMMANDS = (ROOT / "docs/commands.md").read_text()
SHARED = {"--file", "--json", "--yes", "--timeout", "--verbose", "--ask-sudo-password"}


def commands(group, words=()):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, (*words, name))
        else:
            yield " ".join((*words, name)), command


def test_the_reference_lists_every_command_with_its_options():
    table = COMMANDS.partition("## Exit codes")[0]
    rows = re.findall(r"^\| `([a-z-]+(?: [a-z][a-z-]+)?)(.*?)` \|", table, re.MULTILINE)
    documented = {name: set(re.findall(r"--[a-z-]+", usage)) for name, usage in rows}
    real = {
        name: {flag for option in command.params for flag in (*option.opts, *option.secondary_opts) if flag[:2] == "--"}
        - SHARED
        for name, command in commands(cli)
    }
    assert documented == real


@pytest.mark.parametrize(
    ("label", "report"),
    [
        ("`plan`", reports.Plan),
        ("a change", reports.Result),
        ("a step", reports.PlannedStep),
        ("`status`", reports.Status),
        ("a member", reports.MemberStatus),
        ("an entry of `other_etcds`", reports.OtherEtcd),
        ("a finding", reports.Finding),
        ("`env`, `cert issue`", reports.ClientFiles),
        ("`can-stop`", reports.Verdict),
        ("an entry of `history`", Happening),
        ("a line of `overview`", doctor.Glance),
        ("`usage`", doctor.Usage),
        ("an entry of `backup changes`", Change),
    ],
)
def test_the_reference_lists_every_json_field(label, report):
    row = re.search(rf"^\| {label} \|(.*)", COMMANDS.partition("## JSON")[2], re.MULTILINE)[1]
    assert tuple(re.findall(r"`(\w+)`", row)) == report.__struct_fields__


def test_the_api_page_lists_every_method():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in dir(Cluster) if not name.startswith("_") and f"{name}(" not in page] == []


def structs_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        yield annotation
    is_struct = hasattr(annotation, "__struct_fields__")
    for part in get_type_hints(annotation).values() if is_struct else get_args(annotation):
        yield from structs_in(part)


def public_methods(owner):
    methods = (getattr(owner, name) for name in dir(owner) if not name.startswith("_"))
    return [method for method in methods if callable(method) or isinstance(method, property)]


def test_the_api_and_all_that_it_returns_have_docstrings():
    # cluster.py imports these only for the type checker.
    late = {"Generator": Generator, **vars(clients), **vars(doctor), **vars(survey), **vars(watch)}
    returned = [get_type_hints(method, localns=late)["return"] for method in public_methods(Cluster)]
    classes = {Cluster, reports.Event, *(struct for annotation in returned for struct in structs_in(annotation))}
    assert {reports.MemberStatus, doctor.Diagnosis, watch.Frame} <= classes
    assert [each for owner in classes for each in (owner, *public_methods(owner)) if not each.__doc__] == []


def test_every_option_has_help():
    options = [(name, each) for name, command in commands(cli) for each in command.params]
    assert [(name, each.name) for name, each in options if isinstance(each, click.Option) and not each.help] == []


@pytest.mark.parametrize("words", [[], *([name] for name, each in cli.commands.items() if hasattr(each, "commands"))])
def test_no_summary_is_cut_short_on_a_terminal_of_80_columns(words):
    listed = CliRunner().invoke(cli, [*words, "--help"], terminal_width=78).output.partition("Commands:")[2]
    group = cli.commands[words[0]] if words else cli
    assert [name for name, command in group.commands.items() if command.help.splitlines()[0] not in listed] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
