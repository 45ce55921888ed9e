"""Look inside the form's annotations. msgspec.inspect would add 3 ms to every command, before SSH can start."""

from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from msgspec import Meta

from etcdward.spec.file.form_basics import Table


def options(annotation: Any) -> list[Any]:
    """The plain types that a key accepts."""
    origin = get_origin(annotation)
    if origin is Annotated:
        return options(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return [option for part in get_args(annotation) for option in options(part)]
    return [] if annotation is NoneType else [annotation]


def note(annotation: Any, name: str) -> Any:
    """One attribute of the `Meta` notes on a key, or None."""
    if isinstance(annotation, Meta):
        return getattr(annotation, name)
    if get_origin(annotation) not in (Annotated, Union, UnionType):
        return None
    return next((value for part in get_args(annotation) if (value := note(part, name)) is not None), None)


def is_table(shape: Any) -> bool:
    return isinstance(shape, type) and issubclass(shape, Table)


def required_keys(table: type[Table]) -> tuple[str, ...]:
    return table.__struct_fields__[: len(table.__struct_fields__) - len(table.__struct_defaults__)]


def tables(table: type[Table], key: str = "") -> Iterator[tuple[str, type[Table]]]:
    """This table and all below it, by key path, with NAME where the user chooses the name."""
    yield key, table
    for name, annotation in table.__annotations__.items():
        shape, below = options(annotation)[0], f"{key}.{name}".lstrip(".")
        if get_origin(shape) is dict:
            shape, below = get_args(shape)[1], f"{below}.NAME"
        if is_table(shape):
            yield from tables(shape, below)
