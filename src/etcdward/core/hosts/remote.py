"""An agent's operations, called from this machine as the methods that the protocol declares."""

from collections.abc import Callable
from typing import cast

import msgspec

from etcdward.errors import FailedError
from etcdward.protocol.operations import Operations, signature

# Takes the operation's name and its arguments, and gives the reply as plain JSON values.
Send = Callable[[str, dict[str, object]], object]


class SenselessError(FailedError):
    def __init__(self, host: str, evidence: str) -> None:
        remedy = "Report this as a bug in etcdward."
        super().__init__("the agent's report makes no sense", remedy, host=host, evidence=[evidence])


def remote(host: str, send: Send) -> Operations:
    return cast(Operations, _Remote(host, send))


class _Remote:
    def __init__(self, host: str, send: Send) -> None:
        self._host, self._send = host, send

    def __getattr__(self, operation: str) -> Callable[..., object]:
        types = signature(operation)
        if types is None:
            raise AttributeError(operation)

        def call(*values: object, **named: object) -> object:
            reply = self._send(operation, dict(zip(types, values, strict=False)) | named)
            try:
                return msgspec.convert(reply, types["return"])
            except msgspec.ValidationError as error:
                raise SenselessError(self._host, str(error)) from None

        return call
