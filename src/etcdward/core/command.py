"""An etcdward command, as advice gives it: its arguments, without the program's name."""

import re
import shlex
from collections.abc import Iterable

Command = tuple[str, ...]


def typed(command: Command) -> str:
    return shlex.join(("etcdward", *command))


def each(flag: str, names: Iterable[str]) -> Command:
    return tuple(word for name in sorted(names) for word in (flag, name))


def for_spec(remedy: str, file: str) -> str:
    """The remedy with `-f FILE` in each command that it names, whether in backticks or at its end."""
    option = f" -f {shlex.quote(file)}"

    def completed(command: re.Match[str]) -> str:
        ours, dashes, theirs = command[0].partition(" -- ")
        return f"{ours}{option}{dashes}{theirs}"

    return re.sub(r"(?<=`)etcdward [^`]+(?=`)|(?<=: )etcdward [^`(]+$", completed, remedy)
