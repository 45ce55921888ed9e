"""Every command and spec that the manual shows, and every command that a message advises, is a real one."""

import ast
import re
import shlex
import tomllib

import click
import pytest

from etcdward.cli.main import cli
from etcdward.spec.file import load_spec
from tests.support.manual import PAGES, ROOT, blocks
from tests.support.toml import to_toml

SMALLEST = {"name": "main", "etcd": {"version": "3.5.30"}, "members": {"a": {"address": "10.0.0.1"}}}
QUOTED = r"`etcdward ([a-z][^`]*)`"


def unknown_words(line):
    """Of the command's name and its options. Arguments are often placeholders, so they are not judged."""
    words, command = shlex.split(line.partition(" -- ")[0], comments=True), cli
    while isinstance(command, click.Group) and words and not words[0].startswith(("-", "{")):
        name = words.pop(0)
        command = command.get_command(click.Context(command), name)
        if command is None:
            return [name]
    known = {"--help", *(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))}
    options = (word.partition("=")[0].rstrip(".,;") for word in words if re.match(r"--?[a-z]", word))
    return [] if words[:1] == ["{}"] and isinstance(command, click.Group) else sorted(set(options) - known)


def test_a_wrong_command_or_option_would_be_noticed():
    assert unknown_words("cert renwe") == ["renwe"]
    assert unknown_words("apply --replace a --force") == ["--force"]
    assert unknown_words("ctl --member a -- get --prefix /") == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_manuals_commands_exist(page):
    typed = (line for block in blocks(page, "sh") for line in re.findall(r"\betcdward ([a-z][^&|;)\n]*)", block))
    lines = [*typed, *re.findall(QUOTED, page.read_text())]
    assert {line: wrong for line in lines if (wrong := unknown_words(line))} == {}


def texts_in(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.JoinedStr):
            yield "".join(part.value if isinstance(part, ast.Constant) else "{}" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def test_the_commands_that_messages_advise_exist():
    texts = {text for path in ROOT.glob("src/etcdward/**/*.py") for text in texts_in(path)}
    ending = r"(?<=: )etcdward ([a-z-]+(?: (?:[a-z-]+|\{\}|[A-Z.]+)){0,5})$"
    lines = {line for text in texts for pattern in (QUOTED, ending) for line in re.findall(pattern, text)}
    assert len(lines) > 30
    assert {line: wrong for line in lines if (wrong := unknown_words(line))} == {}


@pytest.mark.parametrize(
    "example", [pytest.param(block, id=page.name) for page in PAGES for block in blocks(page, "toml")]
)
def test_the_manuals_tables_fit_into_a_spec(tmp_path, example):
    shown = tomllib.loads(example)
    (tmp_path / "spec.toml").write_text(to_toml(SMALLEST | shown | {"etcd": SMALLEST["etcd"] | shown.get("etcd", {})}))
    assert load_spec(tmp_path / "spec.toml").members
