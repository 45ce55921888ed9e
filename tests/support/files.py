"""Searching folders in which background jobs are at work."""

from contextlib import suppress


def files_holding(text, folder):
    found = []
    for path in sorted(folder.rglob("*")):
        # A job's draft is renamed a moment after it is listed.
        with suppress(FileNotFoundError):
            if path.is_file() and text.encode() in path.read_bytes():
                found.append(path)
    return found
