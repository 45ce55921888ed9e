"""The options of `apply`."""

import msgspec


class Options(msgspec.Struct, frozen=True):
    remove: tuple[str, ...] = ()
    replace: tuple[str, ...] = ()
    allow_downtime: bool = False
    allow_downgrade: bool = False
    keep_cluster: str | None = None
    retry: bool = False
    without: tuple[str, ...] = ()
    stepwise: bool = False
    create: bool = False

    def words(self) -> list[str]:
        """As on the command line."""
        found = []
        for name, value in msgspec.structs.asdict(self).items():
            flag, values = f"--{name.replace('_', '-')}", (value,) if isinstance(value, str) else value
            found += [flag] if value is True else [f"{flag} {each}" for each in values or ()]
        return found
