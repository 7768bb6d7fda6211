"""Which dotted keys exist, and what the markers on their fields say about each."""

from collections.abc import Mapping
from functools import cache
from pkgutil import resolve_name
from typing import Any, cast

from pydantic import create_model
from pydantic.fields import FieldInfo

from sortsweep.config import dotted_keys
from sortsweep.config.markers import (
    FreeToChange,
    KeywordArguments,
    MarkerType,
    NamesCode,
    NamesFile,
    NamesFolder,
    NotSearchable,
    fields_by_key,
    markers_on,
)
from sortsweep.config.schema import RECIPE_CLASSES, Recipe, Sweep

_FIXED_SECTIONS = ("task", "evaluation", "sweep")
"""The sections that can hold no range, so that the scores of a sweep's trials compare."""


@cache
def keys_of(kind: type[Recipe]) -> dict[str, FieldInfo]:
    """Return the pydantic field of every dotted key that a file of one kind may have, sections included."""
    return fields_by_key(create_model("File", __base__=kind, sweep=(Sweep, Sweep())))


@cache
def known_keys() -> dict[str, FieldInfo]:
    """Return the keys of all kinds of file. A key that several kinds have takes the same values in each."""
    return {key: field for name in RECIPE_CLASSES.values() for key, field in keys_of(resolve_name(name)).items()}


def marked_keys(kind: type[MarkerType], recipe: Recipe | None = None) -> Mapping[str, MarkerType]:
    """Return the markers of one kind by dotted key: those of a recipe's keys, or else those of all known keys."""
    return _marked_keys(cast(type, kind), None if recipe is None else type(recipe))


@cache
def _marked_keys(kind: type, recipe_kind: type[Recipe] | None) -> Mapping[str, Any]:
    return markers_on(keys_of(recipe_kind) if recipe_kind else known_keys(), kind)


def is_argument(key: str) -> bool:
    """Return whether a key lies beneath one that holds keyword arguments, as `model.args.hidden` does."""
    return any(key.startswith(f"{parent}.") for parent in marked_keys(KeywordArguments))


def is_searchable(key: str) -> bool:
    """Return whether a key may be a range."""
    section, dot, _ = key.partition(".")
    if not dot or section in _FIXED_SECTIONS:
        return False
    # A mapping of arguments is no range as a whole, and a file is read once for all trials.
    is_fixed = any(key in marked_keys(kind) for kind in (NotSearchable, KeywordArguments, NamesFile))
    return not is_fixed and key not in _file_content_keys()


def file_list_keys(recipe: Recipe | None = None) -> list[str]:
    """Return the keys that hold the files which some code needs, such as `model.files`."""
    return [dotted_keys.sibling(key, marker.files) for key, marker in marked_keys(NamesCode, recipe).items()]


def holds_file_content(dotted_key: str) -> bool:
    """Return whether a key, or a key above it, holds a file's text, the files of some code, or a file's sha256."""
    return any(dotted_keys.is_within(dotted_key, parent) for parent in _file_content_keys())


def holds_file_path(key: str) -> bool:
    """Return whether a key holds only the place of a file whose content another key identifies."""
    if key in marked_keys(NamesFile) or key in marked_keys(NamesFolder):
        return True
    reference, _, last = key.rpartition(".")
    return last == "path" and any(reference.startswith(f"{parent}.") for parent in file_list_keys())


def is_free_to_change(key: str) -> bool:
    """Return whether a key may differ when a sweep is resumed."""
    return any(dotted_keys.is_within(key, parent) for parent in marked_keys(FreeToChange))


@cache
def _file_content_keys() -> list[str]:
    sources = [dotted_keys.sibling(key, marker.source) for key, marker in marked_keys(NamesCode).items()]
    hashes = [dotted_keys.sibling(key, marker.sha256) for key, marker in marked_keys(NamesFile).items()]
    return [*sources, *file_list_keys(), *hashes]
