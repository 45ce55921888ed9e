"""What the tables of the spec are made of."""

from typing import Annotated

from msgspec import Meta, Struct


def about(description: str, example: object = None) -> Meta:
    """Describe a key. Messages show the example to someone who left the key out or gave it the wrong type."""
    return Meta(description=description, examples=None if example is None else [example])


Port = Annotated[int, Meta(ge=1, le=65535)]


# Spaces at the ends of an etcd key are part of the key.
Prefix = Annotated[str, Meta(extra={"verbatim": True})]


FlagValue = str | int | float | bool | list[str | int | float | bool]


class Table(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class SecretTable(Table, frozen=True):
    """Where to read a secret on the operator's machine. Give exactly one key."""

    file: Annotated[str | None, about("A file that holds the secret.")] = None
    env: Annotated[str | None, about("The name of an environment variable that holds the secret.")] = None
    command: Annotated[str | None, about("A shell command that prints the secret.")] = None
