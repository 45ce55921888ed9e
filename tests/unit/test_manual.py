"""The manual says what the code does."""

import re
from pathlib import Path

import click
import pytest

from etcdward import Cluster
from etcdward.cli.main import cli
from etcdward.model import reports

ROOT = Path(__file__).parents[2]
COMMANDS = (ROOT / "docs/commands.md").read_text()
SHARED = {"--file", "--json", "--yes", "--timeout", "--verbose"}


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
    ],
)
def test_the_reference_lists_every_json_field(label, report):
    row = re.search(rf"^\| {label} \|(.*)", COMMANDS.partition("## JSON")[2], re.MULTILINE)[1]
    assert tuple(re.findall(r"`(\w+)`", row)) == report.__struct_fields__


def test_the_api_page_lists_every_method():
    page = (ROOT / "docs/api.md").read_text()
    assert [name for name in vars(Cluster) if not name.startswith("_") and f"{name}(" not in page] == []


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
