"""Markers, which say what kind of key a field of the schema is.

A marker stands in the field's `Annotated[...]`, at the outermost level, where pydantic ignores it. Code that treats
some keys specially finds them with `marked_fields` or `marked_keys`, and keeps no list of its own.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar, cast

from pydantic import BaseModel
from pydantic.fields import FieldInfo


class Marker:
    """The base of all markers. A marker refers to other keys of the same section by their undotted names."""


# What a key holds.


@dataclass(frozen=True)
class NamesCode(Marker):
    """The key may name the user's code, as `my_code.py:build` or `package.module:build`."""

    source: str
    """The key that receives the text of the file."""
    files: str
    """The key that receives the modules and data files that the code needs."""
    args: str
    """The key that holds the code's keyword arguments."""
    built_in: tuple[str, ...] = ()
    """Values that name something of sortsweep's own, and so no code."""
    must_be_installed: bool = True
    """Whether loading fails if the key names a module that is not installed."""


@dataclass(frozen=True)
class NamesFile(Marker):
    """The key holds the path of a file. The file counts by its content, so moving it changes no result."""

    sha256: str
    """The key that receives the hash of the file."""
    saved_model: bool = False
    """The file is a saved model, so the path may also be that of its folder."""


class KeywordArguments(Marker):
    """The key holds keyword arguments of any name, which are passed on to code."""


class HoldsLambdas(Marker):
    """The key holds one lambda or a list of them. None may lie above `task.sigma_max`."""


@dataclass(frozen=True)
class Schedule(Marker):
    """The key lays out the schedule. It counts through the windows, and is not written while it is None.

    The lambdas and the iterations each have two spellings: an explicit key, or the keys that generate its values.
    """

    generates: str | None = None
    """The explicit key that this key is an alternative to."""
    default: Any = None
    """The key's value if the file uses its spelling and leaves the key out."""
    dropped_with: str | None = None
    """An explicit key. Overriding that key, in either spelling, drops this one."""


# Where a range may stand.


class Searchable(Marker):
    """The keys of this section may be ranges."""


class SearchableItems(Marker):
    """Each item of this list may be a range of its own."""


class NotSearchable(Marker):
    """The key cannot be a range, although its section is searchable."""


# How a key counts in the window keys. A key with no marker counts in the first window key, and so in all.


class InWindows(Marker):
    """The key acts only through `schedule.resolve`, so it counts in the keys of the windows that it changes."""


class NotInWindowKeys(Marker):
    """The key's value is not hashed into the window keys."""


@dataclass(frozen=True)
class IgnoredIf(Marker):
    """The key has no effect, and so does not count, while `condition` holds for its section."""

    condition: Callable[[Any], bool]


# When a key is written, and whether it may change.


@dataclass(frozen=True)
class OmittedWhenEmpty(Marker):
    """A written recipe leaves the key out while it is None or empty."""

    unless: str | None = None
    """Another key. While that one is set, this one is written even if it is empty."""


class AddedLater(Marker):
    """While the key is at its default, it is neither written nor hashed, just as if the schema did not have it."""


class FreeToChange(Marker):
    """The key may differ when a sweep is resumed."""


MarkerType = TypeVar("MarkerType", bound=Marker)


def is_section(field: FieldInfo) -> bool:
    return isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel)


@cache
def fields_by_key(section: type[BaseModel]) -> dict[str, FieldInfo]:
    """Return the fields of a section and of the sections within it, by dotted key and in the schema's order."""
    fields = {}
    for name, field in section.model_fields.items():
        fields[name] = field
        if is_section(field):
            inner_fields = fields_by_key(cast(type[BaseModel], field.annotation))
            fields |= {f"{name}.{key}": inner for key, inner in inner_fields.items()}
    return fields


def marked_fields(section: type[BaseModel], kind: type[MarkerType]) -> Mapping[str, MarkerType]:
    """Return the markers of one kind on a section's own fields, by field name."""
    return _find_markers(section, cast(type, kind), nested=False)


def marked_keys(section: type[BaseModel], kind: type[MarkerType]) -> Mapping[str, MarkerType]:
    """Return the markers of one kind in a section and in the sections within it, by dotted key."""
    return _find_markers(section, cast(type, kind), nested=True)


@cache
def _find_markers(section: type[BaseModel], kind: type[Marker], nested: bool) -> Mapping[str, Any]:
    fields = fields_by_key(section) if nested else section.model_fields
    return {key: marker for key, field in fields.items() for marker in field.metadata if isinstance(marker, kind)}
