"""The mistakes and warnings found so far in one spec."""

import re
from collections.abc import Iterable

from etcdward.errors import Problem

_LONGEST_QUOTE = 100
# Past this many, more mistakes help nobody, and looking for near misses in them would take seconds.
MOST_MISTAKES = 100


class TooManyMistakesError(Exception):
    pass


class Findings:
    """Keeps the first mistake at each key, since later ones there would only be its echoes."""

    def __init__(self) -> None:
        self.mistakes: dict[str, Problem] = {}
        self.warnings: dict[str, Problem] = {}

    def mistake(self, key: str, message: str, suggestion: str) -> None:
        if self.failed(key):
            return
        if len(self.mistakes) == MOST_MISTAKES:
            raise TooManyMistakesError
        self.mistakes[key] = Problem(key, message, suggestion)

    def warn(self, key: str, message: str, suggestion: str) -> None:
        self.warnings.setdefault(key, Problem(key, message, suggestion))

    def failed(self, *keys: str) -> bool:
        """Whether one of the keys, or a table above it, has a mistake: its value is then a stand-in."""
        return any(
            key in self.mistakes or any(key[: dot.start()] in self.mistakes for dot in re.finditer(r"\.", key))
            for key in keys
        )


def quoted(text: str) -> str:
    """The user's text for a message: short, on one line, and unable to drive a terminal."""
    text = text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + "..."
    return '"' + "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text) + '"'


def child(key: str, name: str) -> str:
    name = name if re.fullmatch(r"[A-Za-z0-9_-]{1,100}", name) else quoted(name)
    return f"{key}.{name}" if key else name


def closest(word: str, choices: Iterable[str]) -> str | None:
    import difflib

    matches = difflib.get_close_matches(word[:_LONGEST_QUOTE].lower(), list(choices)[:200], n=1, cutoff=0.7)
    return matches[0] if matches else None


def suggest(word: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    match = closest(word, choices)
    return f"Did you mean {quoted(match)}?" if match else f"Use one of: {', '.join(map(quoted, choices[:20]))}."
