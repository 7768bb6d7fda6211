"""Files that a recipe refers to by path and hash: recorded data, initial weights, and what a factory opens."""

import hashlib
import os
import re
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import Any

from sortsweep.config import dotted_keys
from sortsweep.config.key_rules import file_list_keys, marked_keys
from sortsweep.config.markers import NamesFile, NamesFolder
from sortsweep.config.schema import AnyRecipe, FileRef, Recipe
from sortsweep.errors import BadInput
from sortsweep.utils import files
from sortsweep.utils.folders import DEFAULT_RUNS

PICKLE = ".pkl"
"""The ending of the file that holds a notebook's code. The rest of its name is a hash of that code."""

transferred_copies: dict[str, Path] = {}
"""Copies of files that are not at their paths, such as those that the driver has sent here, by their sha256."""
worker_folder: Path | None = None
"""Where a Ray worker keeps its copies of code and data. It is killed in the end, so the driver deletes this folder."""


def sha256(path: Path) -> str:
    """Return the hash of a file's content. The file is read again only if its size or its times have changed."""
    stat = path.stat()
    return _cached_sha256(path, stamp=(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))


@cache
def _cached_sha256(path: Path, stamp: tuple[int, int, int]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def make_ref(path: Path) -> FileRef:
    """Return a reference to a file. Raise ValueError if the file cannot be read."""
    try:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a file")
        return FileRef(path=str(path.resolve()), sha256=sha256(path))
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None


def referenced_files(recipe: Recipe) -> dict[str, FileRef]:
    """Return the files that a recipe refers to, by the dotted key that names each."""
    references = {}
    for key, marker in marked_keys(NamesFile, recipe).items():
        path = attrgetter(key)(recipe)
        content_hash = attrgetter(dotted_keys.sibling(key, marker.sha256))(recipe)
        if path and content_hash:
            references[key] = FileRef(path=path, sha256=content_hash)
    for key in file_list_keys(recipe):
        for name, file in dict(attrgetter(key)(recipe)).items():
            if isinstance(file, FileRef):
                references[f"{key}.{name}"] = file
    return references


def with_paths_of(recipe: Recipe, like: Recipe) -> Recipe:
    """Return `recipe` with each of its files at the path where `like` has the same content."""
    paths_by_hash = {file.sha256: file.path for file in referenced_files(like).values()}
    data = recipe.model_dump()
    for key, file in referenced_files(recipe).items():
        path = paths_by_hash.get(file.sha256, file.path)
        if key in marked_keys(NamesFile):
            dotted_keys.put(data, key, path)
        else:
            # The file's name has dots of its own, so the key cannot be followed part by part.
            section, files_key, file_name = key.split(".", 2)
            data[section][files_key][file_name]["path"] = path
    for key in marked_keys(NamesFolder, recipe):
        dotted_keys.put(data, key, attrgetter(key)(like))
    return recipe.model_validate(data)


def find(file: FileRef) -> Path | None:
    """Return a path on this node that has the file's content, if there is one."""
    for path in (transferred_copies.get(file.sha256), Path(file.path)):
        if path is not None and path.is_file() and sha256(path) == file.sha256:
            return path
    return None


def locate(file: FileRef, key: str) -> Path:
    """Return a path on this node that has the file's content. Raise BadInput, naming `key`, if there is none."""
    path = find(file)
    if path is not None:
        return path
    cause = "has changed since the recipe was written" if Path(file.path).exists() else "is missing"
    fix = "Put it back"
    if key in marked_keys(NamesFile):
        fix += f", or name the file with --set {key}=PATH"
    raise BadInput(f"{key}: {file.path} {cause}. {fix}")


def follow_moved_files(data: Any, near: Path) -> None:
    """Correct the paths in a recipe's tree of the files that were stored in a runs folder which has since moved.

    `near` is the file that holds the recipe. Each missing file is looked for beside it, and in the runs folder.
    """
    for key in file_list_keys():
        references = dotted_keys.get(data, key) if dotted_keys.has(data, key) else None
        for reference in references.values() if isinstance(references, dict) else ():
            if isinstance(reference, dict) and not os.path.exists(str(reference.get("path"))):  # noqa: PTH110
                old = Path(str(reference.get("path")))
                folders = [*near.resolve().parents, Path(DEFAULT_RUNS).resolve()]
                places = [folder.joinpath(*old.parts[-depth:]) for depth in (1, 2, 3) for folder in folders]
                found = (path for path in places if path.is_file() and sha256(path) == reference.get("sha256"))
                reference["path"] = str(next(found, old))


def keep_pickles(recipe: AnyRecipe, folder: Path) -> AnyRecipe:
    """Copy the pickles that a recipe needs into `folder`, and return the recipe that refers to the copies."""
    data = recipe.model_dump()
    for key, file in referenced_files(recipe).items():
        section, files_key, *name = key.split(".", 2)
        if name and is_pickled_code(name[0]):
            copy = folder / name[0]
            # A pickle of this name has the same code. Its bytes may differ, and earlier recipes refer to them.
            if not copy.is_file():
                files.write(copy, locate(file, key).read_bytes())
            data[section][files_key][name[0]] = {"path": str(copy), "sha256": sha256(copy)}
    return recipe.model_validate(data)


def is_pickled_code(name: str) -> bool:
    return re.fullmatch(rf"[0-9a-f]{{16}}\{PICKLE}", name) is not None
