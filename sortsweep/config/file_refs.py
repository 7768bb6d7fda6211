"""Files that a recipe refers to by path and hash: recorded data, initial weights, and what a factory opens."""

import hashlib
from functools import cache
from operator import attrgetter
from pathlib import Path

from sortsweep.config import dotted_keys
from sortsweep.config.markers import NamesFile, marked_keys
from sortsweep.config.schema import FileRef, Recipe, file_list_keys
from sortsweep.errors import BadInput

transferred_copies: dict[str, Path] = {}
"""The copies that the driver has sent to this node, by their sha256."""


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
    for key, marker in marked_keys(Recipe, NamesFile).items():
        path = attrgetter(key)(recipe)
        content_hash = attrgetter(dotted_keys.sibling(key, marker.sha256))(recipe)
        if path and content_hash:
            references[key] = FileRef(path=path, sha256=content_hash)
    for key in file_list_keys():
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
        if key in marked_keys(Recipe, NamesFile):
            dotted_keys.put(data, key, path)
        else:
            # The file's name has dots of its own, so the key cannot be followed part by part.
            section, files_key, file_name = key.split(".", 2)
            data[section][files_key][file_name]["path"] = path
    return Recipe.model_validate(data)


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
    if key in marked_keys(Recipe, NamesFile):
        fix += f", or name the file with --set {key}=PATH"
    raise BadInput(f"{key}: {file.path} {cause}. {fix}")
