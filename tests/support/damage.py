"""Damaged copies of a sound document, the same on every run. ETCDWARD_FUZZ=20 makes twenty times as many."""

import copy
import json
import os
from random import Random

_ANY = [None, True, 0, -1, 1.5, 1e18, -1e18, 2**64, "", [], [None], [[]], {}, {"": None}]
_TEXTS = ["?", "-x", "/", "../..", "é\n\x1b[2J", "\0", "\ud800", "{x} %s", "9" * 5000, "http://[", "a:b:c"]
_GONE = object()
_SCALE = int(os.environ.get("ETCDWARD_FUZZ", "1"))
NOT_JSON = ["", " ", "\0" * 64, "\ufeff{}", "NaN", '{"format": 1e999}', "9" * 5000, "[" * 100_000, '{"a":' * 100_000]


def _places(node, path=()):
    yield path, node
    if isinstance(node, (dict, list)):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield from _places(node[key], (*path, key))


def _with(node, path, value):
    if not path:
        return None if value is _GONE else value
    node = copy.copy(node)
    if len(path) == 1 and value is _GONE:
        del node[path[0]]
    else:
        node[path[0]] = _with(node[path[0]], path[1:], value)
    return node


def edits(document, most=None):
    """Each copy with one value replaced or left out, and words that say which; or a sample of `most`."""
    found = [
        (path, value)
        for path, old in _places(document)
        for value in (_GONE, *_ANY, *(_TEXTS if old is None or isinstance(old, str) else _TEXTS[:1]))
    ]
    for path, value in Random(0).sample(found, min(most * _SCALE, len(found))) if most else found:
        yield f"{list(path)} {'left out' if value is _GONE else f'= {value!a:.40}'}", _with(document, path, value)


def texts(document, most=None):
    """Those edits as JSON, then texts that are cut short or were never JSON."""
    whole = json.dumps(document)
    yield from ((what, json.dumps(edited)) for what, edited in edits(document, most))
    yield from ((f"cut at {end}", whole[:end]) for end in range(1, len(whole), len(whole) // 8 + 1))
    yield from ((f"{text!a:.40}", text) for text in NOT_JSON)


def scrambled(content, count):
    """Copies of some bytes with a few of them changed, added or lost. Padding with zeros is spared."""
    places = [at for at in range(len(content)) if any(content[max(at - 16, 0) : at + 16])]
    for seed in range(count * _SCALE):
        rng, changed = Random(seed), bytearray(content)
        for _ in range(rng.randint(1, 3)):
            at = rng.choice(places)
            changed[at : at + rng.choice((0, 1, 1, 1, 2))] = [rng.choice((0, 1, 10, 255, rng.randrange(256)))]
        yield f"seed {seed}", bytes(changed)


def store(path, content):
    """As a new file: ext4 writes one that is overwritten through to the disk, which would take most of the time."""
    path.unlink(missing_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def outcomes(cases, read, *named):
    """What `read` gives for each case, or which of the `named` errors. Any other error fails, and says on which."""
    found = {}
    for what, case in cases:
        try:
            found[what] = read(case)
        except named as error:
            found[what] = error
        except Exception as error:
            raise AssertionError(f"a traceback for {what}") from error
    return found
