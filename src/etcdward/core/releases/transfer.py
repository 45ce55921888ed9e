"""Read a file from a folder or a web server, within limits of size and time."""

import base64
import http.client
import os
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from io import BufferedIOBase

from etcdward.core.releases.archive import Limits
from etcdward.core.releases.location import Location
from etcdward.errors import FailedError, RefusedError
from etcdward.spec.named_files import open_regular

Progress = Callable[[int, int | None], None]

_CHECK_SOURCE = "Check etcd.version and etcd.source. A mirror holds vX.Y.Z/etcd-vX.Y.Z-linux-ARCH.tar.gz."
_CHECK_ACCESS = "Check that this machine can read it, or set etcd.source to a mirror, an archive or apt."
_TRUST_SERVER = (
    "This machine does not accept the server's certificate. If your company's CA signed it, set SSL_CERT_FILE to a "
    "file that holds that CA's certificate. Or download the archive by hand, and name it in etcd.source."
)


class AbsentError(FailedError):
    """The source answered, and has no such file."""


class _Login(urllib.request.BaseHandler):
    """Sends the credentials to their own server, and to no other that it redirects to."""

    def __init__(self, location: Location) -> None:
        self._location = location

    def http_request(self, request: urllib.request.Request) -> urllib.request.Request:
        if self._location.login and request.full_url.startswith(f"{self._location.server}/"):
            token = base64.b64encode(self._location.login.encode()).decode()
            request.add_unredirected_header("Authorization", f"Basic {token}")
        return request

    https_request = http_request


def read_chunks(location: Location, most_bytes: int, limits: Limits, progress: Progress) -> Iterator[bytes]:
    try:
        stream, total = _open(location, limits)
        with stream:
            yield from _chunks(location, stream, total, most_bytes, limits, progress)
    except urllib.error.HTTPError as error:
        error.close()
        message = f"could not fetch {location}: HTTP {error.code} {http.client.responses.get(error.code, '')}"
        if error.code == http.HTTPStatus.NOT_FOUND:
            raise AbsentError(message, _CHECK_SOURCE) from None
        denied = error.code in (http.HTTPStatus.UNAUTHORIZED, http.HTTPStatus.FORBIDDEN)
        raise FailedError(message, "Check the credentials in etcd.source." if denied else _CHECK_ACCESS) from None
    except (FileNotFoundError, NotADirectoryError):
        raise AbsentError(f"{location} does not exist", _CHECK_SOURCE) from None
    except (OSError, http.client.HTTPException, UnicodeError) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else getattr(error, "strerror", None) or error
        remedy = _TRUST_SERVER if isinstance(cause, ssl.SSLCertVerificationError) else _CHECK_ACCESS
        raise FailedError(f"could not fetch {location}: {cause}", remedy) from None


def _open(location: Location, limits: Limits) -> tuple[BufferedIOBase, int | None]:
    if not location.server:
        return open_regular(location.path), os.path.getsize(location.path)
    context = ssl.create_default_context()
    # From 3.13 on, Python refuses CAs that lack some extensions, as hand-made ones do. curl and Go accept them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    opener = urllib.request.build_opener(_Login(location), urllib.request.HTTPSHandler(context=context))
    # Some artifact servers turn away urllib's own name.
    opener.addheaders = [("User-Agent", "etcdward")]
    response = opener.open(location.url, timeout=limits.silence_seconds)
    length = response.headers.get("Content-Length", "")
    return response, int(length) if length.isdecimal() else None


def _chunks(
    location: Location, stream: BufferedIOBase, total: int | None, most_bytes: int, limits: Limits, progress: Progress
) -> Iterator[bytes]:
    deadline = time.monotonic() + limits.download_seconds
    done = 0
    while max(done, total or 0) <= most_bytes:
        progress(done, total)
        if time.monotonic() > deadline:
            raise TimeoutError(f"not finished after {limits.download_seconds:g} s")
        chunk = stream.read1(1 << 18)
        if not chunk:
            if total is not None and done < total:
                message = f"the download of {location} stopped after {done} of {total} bytes"
                raise FailedError(message, "Run the command again.")
            return
        done += len(chunk)
        yield chunk
    raise RefusedError(f"{location} is larger than the limit of {most_bytes >> 20} MiB", _CHECK_SOURCE)
