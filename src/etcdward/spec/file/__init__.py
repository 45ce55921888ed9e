"""Read `etcdward.toml`: text, then the file's form, then a resolved and checked `Spec`."""

import os
import tomllib
from typing import Any

from msgspec.structs import replace

from etcdward.errors import Problem, SpecError, UsageError
from etcdward.spec import named_files
from etcdward.spec.file import values
from etcdward.spec.file.findings import Findings, TooManyMistakesError
from etcdward.spec.file.form import FORMAT
from etcdward.spec.file.lines import lines_of
from etcdward.spec.file.reader import read_form
from etcdward.spec.file.resolve import resolve
from etcdward.spec.model import LOCAL, Spec

__all__ = ["MAX_BYTES", "json_schema", "load_spec", "private_lines_in", "seconds_in"]

MAX_BYTES = 256 * 1024
# tomllib's time and memory grow with the square of the number of parts in a dotted key.
MAX_DOTS_IN_LINE = 1000
_HOSTNAME_KEY = 'members."{hostname}"'


def load_spec(path: str | os.PathLike[str], text: str | None = None) -> Spec:
    """Return the checked spec, or raise a `SpecError` that holds every mistake found. `text` stands in for the file."""
    shown = os.fspath(path)
    document = _parse(_decode(_read(shown) if text is None else text.encode(), shown), shown)
    declared = document.get("format")
    if isinstance(declared, int) and declared > FORMAT:
        # Any other complaint would be about keys that the newer format may well allow.
        message = f"this spec needs a newer etcdward; this one reads format {FORMAT}"
        raise SpecError(shown, [Problem("format", message, "Upgrade etcdward.")])
    found = Findings()
    as_written = dict(document)
    named_after_host = _name_after_host(document, found)
    # However its folder is reached, a spec must give the same paths, or they would look like changes.
    folder, name = os.path.split(shown)
    try:
        spec = resolve(read_form(document, found), os.path.join(os.path.realpath(folder), name), found)
    except TooManyMistakesError:
        more = Problem("", "There are more mistakes than these", "Check that -f names the spec.")
        raise SpecError(shown, [*found.mistakes.values(), more]) from None
    if any(member.name == named_after_host and member.ssh != LOCAL for member in spec.members):
        found.mistake(
            _HOSTNAME_KEY, "stands for this machine's name, but the member is not local", 'Set ssh = "local".'
        )
    if found.mistakes:
        raise SpecError(shown, list(found.mistakes.values()))
    public, private = lines_of(as_written)
    return replace(spec, public_lines=public, private_lines=private)


def private_lines_in(path: str) -> tuple[str, ...]:
    """Even of a spec that has mistakes."""
    return lines_of(_parse(_decode(_read(path), path), path))[1]


def _name_after_host(document: dict[str, Any], found: Findings) -> str | None:
    """One spec can then serve many machines, each of which applies it to itself."""
    members = document.get("members")
    if not isinstance(members, dict) or "{hostname}" not in members:
        return None
    name = os.uname().nodename.partition(".")[0]
    if name in members:
        found.mistake(_HOSTNAME_KEY, f"stands for {name}, which is another member's name", "Remove one of the two.")
    document["members"] = {name if key == "{hostname}" else key: table for key, table in members.items()}
    return name


def json_schema() -> dict[str, Any]:
    """The spec file's JSON Schema, for editors."""
    from etcdward.spec.file.reference import schema

    return schema()


def _unreadable(path: str, message: str, suggestion: str) -> SpecError:
    return SpecError(path, [Problem("", message, suggestion)])


def _read(path: str) -> bytes:
    try:
        return named_files.read_small(path, MAX_BYTES)
    except FileNotFoundError:
        suggestion = "Write one with `etcdward init ADDRESS...`, or name another with -f FILE."
        raise _unreadable(path, "There is no such file", suggestion) from None
    except OSError as error:
        suggestion = "Name a readable spec file with -f FILE."
        raise _unreadable(path, f"The file cannot be read: {error.strerror}", suggestion) from None


def _decode(data: bytes, path: str) -> str:
    if len(data) > MAX_BYTES:
        message = f"The file is larger than the limit of {MAX_BYTES // 1024} KiB"
        raise _unreadable(path, message, "Check that -f names the spec.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise _unreadable(path, f"Line {line} is not UTF-8 text", "Save the file as UTF-8.") from None


def _parse(text: str, path: str) -> dict[str, Any]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.count(".") > MAX_DOTS_IN_LINE:
            message = f"Line {number} has more than the limit of {MAX_DOTS_IN_LINE} dots"
            raise _unreadable(path, message, "Split it into several lines.")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        from etcdward.spec.file.syntax import explain_syntax_error

        raise SpecError(path, [explain_syntax_error(str(error), text)]) from None
    except (RecursionError, ValueError):
        message = "The file has a value that is nested too deeply, or a number that is too long"
        raise _unreadable(path, message, "Check that -f names the spec.") from None


def seconds_in(text: str) -> int:
    """A length of time on the command line, written as in a spec."""
    seconds = values.seconds(text, "", found := Findings())
    for problem in found.mistakes.values():
        raise UsageError(problem.message, problem.suggestion)
    return seconds
