"""What the agent says of a bug in itself: the error and where it arose, but no secret."""

from __future__ import annotations

import contextlib
import json
import re
import traceback
from collections.abc import Iterator

from etcdward.agent.failure import Failure
from etcdward.agent.os import files
from etcdward.protocol.site import Site

# Shorter texts occur in any message by chance.
_LEAST_HIDDEN = 4
_LONGEST_MESSAGE = 400


def report(site: Site, error: Exception, request: bytes) -> Failure:
    message = str(error)
    for secret in sorted(_possible_secrets(site, request), key=len, reverse=True):
        for quoted in (secret, repr(secret)[1:-1], repr(secret.encode(errors="replace"))[2:-1]):
            message = message.replace(quoted, "(hidden)")
    # Keys, and tokens from a host's own files, are long runs of base64 or hexadecimal.
    message = re.sub(r"[A-Za-z0-9+/=]{32,}", "(hidden)", message)[:_LONGEST_MESSAGE]
    frames = traceback.extract_tb(error.__traceback__)
    evidence = [*(f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames), ascii(message)[1:-1]]
    return Failure(
        f"the agent could not carry out a request ({type(error).__name__})",
        "Report this as a bug in etcdward.",
        evidence,
    )


def _possible_secrets(site: Site, request: bytes) -> set[str]:
    """Any text in the request's arguments may be one."""
    texts: list[str] = []
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        texts += _texts(json.loads(request)["args"])
    with contextlib.suppress(OSError):
        texts.append(files.read_text(site.admin_password) or "")
    return {part for text in texts for part in (text, *re.split(r"[\s:]+", text)) if len(part) >= _LEAST_HIDDEN}


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _texts(item)
