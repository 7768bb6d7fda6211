"""Files that a recipe names by path and content: recorded data, first weights, and what a factory opens."""

import hashlib
from functools import cache
from pathlib import Path

from sortsweep.config.schema import FileRef, Recipe
from sortsweep.errors import BadInput

transferred_copies: dict[str, Path] = {}
"""By hash: those that were sent to this node."""


def sha256(path: Path) -> str:
    stat = path.stat()
    return _sha256(path, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@cache
def _sha256(path: Path, *stamp: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def make_ref(path: Path) -> FileRef:
    """Raises ValueError."""
    try:
        if path.exists() and not path.is_file():
            raise ValueError(f"{path} is not a file")
        return FileRef(path=str(path.resolve()), sha256=sha256(path))
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None


def referenced_files(recipe: Recipe) -> dict[str, FileRef]:
    """By the key that names each."""
    task, model = recipe.task, recipe.model
    named = {"task.data": (task.data, task.data_sha256), "model.init": (model.init, model.init_sha256)}
    found = {key: FileRef(path=path, sha256=content) for key, (path, content) in named.items() if path and content}
    lists = {
        "task.files": task.files,
        "model.files": model.files,
        "training.optimizer_files": recipe.training.optimizer_files,
    }
    for key, files in lists.items():
        found |= {f"{key}.{name}": file for name, file in dict(files).items() if isinstance(file, FileRef)}  # type: ignore[arg-type]
    return found


def with_paths_of(recipe: Recipe, like: Recipe) -> Recipe:
    """With the paths at which `like` has the same content."""
    data, places = recipe.model_dump(), {file.sha256: file.path for file in referenced_files(like).values()}
    for key, file in referenced_files(recipe).items():
        section, name, *inner = key.split(".", 2)
        holder, name = (data[section][name][inner[0]], "path") if inner else (data[section], name)
        holder[name] = places.get(file.sha256, file.path)
    return Recipe.model_validate(data)


def find(file: FileRef) -> Path | None:
    for path in filter(None, [transferred_copies.get(file.sha256), Path(file.path)]):
        if path.is_file() and sha256(path) == file.sha256:
            return path
    return None


def locate(file: FileRef, key: str) -> Path:
    if (path := find(file)) is None:
        cause = "has changed since the recipe was written" if Path(file.path).exists() else "is missing"
        way_on = f", or name the file with --set {key}=PATH" if key.endswith((".data", ".init")) else ""
        raise BadInput(f"{key}: {file.path} {cause}. Put it back{way_on}")
    return path
