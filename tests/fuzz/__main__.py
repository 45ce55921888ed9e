"""`python -m tests.fuzz PARSER`: seeded damage, or with --atheris a search that follows the parser's branches."""

import argparse
import json
import resource
import signal
import sys
import tempfile
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from tests.support import damage

MOST_BYTES = 1 << 30
# Of the processor's time for one input, which a busy machine does not lengthen.
MOST_SECONDS = 10


class TooSlow(BaseException):
    """No parser may take this for damage."""


def _too_slow(*_):
    raise TooSlow


def outcome(reader, content, folder):
    signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
    try:
        reader.read(content, folder)
    except reader.errors:
        return "refused"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "read"


def seeded(reader, count, folder):
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    for sound in reader.sound:
        reader.read(sound, folder)
    cases = [case for sound in reader.sound for case in damage.scrambled(sound, count // len(reader.sound))]
    counted = Counter()
    for what, content in [*cases, *((f"{content[:40]}", content) for content in reader.large)]:
        try:
            counted[outcome(reader, content, folder)] += 1
        except BaseException as error:
            error.add_note(f"The input was {what}.")
            raise
    print(json.dumps(counted))


def search(atheris, reader, seconds, folder):
    (corpus := folder / "corpus").mkdir()
    for number, sound in enumerate(reader.sound):
        (corpus / str(number)).write_bytes(sound)
    options = [
        f"-max_total_time={seconds}",
        f"-rss_limit_mb={MOST_BYTES >> 20}",
        "-verbosity=0",
        "-print_final_stats=1",
    ]
    atheris.Setup([sys.argv[0], str(corpus), *options], lambda content: outcome(reader, content, folder))
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description="See docs/development.md.")
    parser.add_argument("parser")
    parser.add_argument("--count", type=int, default=600, help="damaged copies of the sound input")
    parser.add_argument("--atheris", type=int, metavar="SECONDS")
    parser.add_argument("--folder", help="for the files that are read; atheris leaves its inputs there")
    options = parser.parse_args()
    atheris = options.atheris and __import__("atheris")
    with atheris.instrument_imports(include=["etcdward", "tomllib"]) if atheris else nullcontext():
        from tests.fuzz.readers import READERS
    if options.parser not in READERS:
        parser.error(f"choose from {', '.join(READERS)}")
    signal.signal(signal.SIGPROF, _too_slow)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        if atheris:
            search(atheris, READERS[options.parser], options.atheris, Path(folder))
        seeded(READERS[options.parser], options.count, Path(folder))


if __name__ == "__main__":
    main()
