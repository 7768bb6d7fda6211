"""Markers, which say what kind of key a field of the schema is.

A marker stands in the field's `Annotated[...]`, at the outermost level, where pydantic ignores it. Code that treats
some keys specially finds them with `marked_fields` or `key_rules.marked_keys`, and keeps no list of its own.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from pydantic import BaseModel
from pydantic.fields import FieldInfo

Part = Literal["difficulty", "length"]


class Marker:
    """The base of all markers. A marker refers to other keys of the same section by their undotted names."""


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
    fill_in: Callable[[Any, Path], None] | None = None
    """Takes the section and the file's path, and fills in the keys that follow from the file."""


@dataclass(frozen=True)
class NamesFolder(Marker):
    """The key holds a folder, by default the file's own. Loading makes the path absolute."""

    needed_by: str
    """The key without which there is no use for the folder."""


class KeywordArguments(Marker):
    """The key holds keyword arguments of any name, which are passed on to code."""


@dataclass(frozen=True)
class ByDial(Marker):
    """The key may hold a mapping by the names in `task.dials`. Each entry, or each of its items, may be a range."""

    holds_dial_values: bool
    """Whether the key's numbers are values of the dials. They must then be whole if the dial is, and not too easy."""


@dataclass(frozen=True)
class LaysOutSchedule(Marker):
    """The key lays out the schedule. It is not written while it is None.

    The key is hashed only through the windows that it resolves to, and is dropped when the schedule is written anew.

    A schedule has two parts, the windows' `difficulty` and their `length`. Each part has two spellings: a key that
    lists its values, or keys that generate them.
    """

    lists: Part | None = None
    """The part whose values this key gives explicitly."""
    generates: Part | None = None
    """The part whose values this key helps to generate."""
    default: Any = None
    """The key's value if the file uses its spelling and leaves the key out."""
    dropped_with: Part | None = None
    """Overriding this part, in either spelling, drops this key."""
    is_total: bool = False
    """The key gives the length of the whole training. A recipe has at most one such key."""


@dataclass(frozen=True)
class Instead(Marker):
    """What to tell a user who sets the key in a kind of recipe that does not have it."""

    fix: str


class NotSearchable(Marker):
    """The key cannot be a range, although its section is searchable."""


class NotInWindowKeys(Marker):
    """The key is not hashed into the window keys. One that acts through `schedule.resolve` counts in each window."""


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
    return markers_on(section.model_fields, kind)


def markers_on(fields: Mapping[str, FieldInfo], kind: type[MarkerType]) -> Mapping[str, MarkerType]:
    return {key: marker for key, field in fields.items() for marker in field.metadata if isinstance(marker, kind)}
