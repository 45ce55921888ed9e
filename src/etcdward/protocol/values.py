"""Typed values and their JSON form. A host has no msgspec, so it is sent `values_on_host` in place of this file."""

from msgspec import Meta, Struct, ValidationError, convert, to_builtins
from msgspec.structs import replace

__all__ = ["Meta", "Struct", "ValidationError", "convert", "replace", "to_builtins"]
