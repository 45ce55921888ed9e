"""Searching folders in which background jobs are at work, and damaging what they wrote."""

from contextlib import suppress


def files_holding(text, folder):
    found = []
    for path in sorted(folder.rglob("*")):
        # A job's draft is renamed a moment after it is listed.
        with suppress(FileNotFoundError):
            if path.is_file() and text.encode() in path.read_bytes():
                found.append(path)
    return found


def flip(path, offset=5000):
    with path.open("r+b") as file:
        file.seek(offset)
        byte = file.read(1)[0]
        file.seek(offset)
        file.write(bytes([byte ^ 1]))
