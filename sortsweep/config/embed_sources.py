"""Filling in what a recipe only names: the text of its code, and the content of its files."""

import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sortsweep.config import file_refs, user_code, validation
from sortsweep.config.problems import Problem
from sortsweep.results import Tree

MODEL_FILE = "model.safetensors"


def embed_sources_in(data: Tree, given: Tree, folder: Path, overridden: set[str]) -> Iterator[Problem]:
    """Changes `data`, the valid part of `given`. What is filled in already stays, so that a recipe replays."""
    for key in (*user_code.KEYS, "task.data", "model.init"):
        section, name = key.split(".")
        try:
            if key in user_code.KEYS:
                _program(data.get(section, {}), key, folder, given.get(section))
            else:
                _file(data.get(section, {}), key, name, Path() if key in overridden else folder)
        except ValueError as error:
            yield Problem(key, str(error))


def _program(section: Tree, key: str, folder: Path, given: Any) -> None:
    source, files, arguments = user_code.KEYS[key]
    named = section.get(key.partition(".")[2])
    patterns = section.pop(files) if isinstance(section.get(files), list) else []
    if named is None or (named := validation.coerce(key, named)) is None or ("optimizer" in key and ":" not in named):
        section.pop(source, None)
    elif patterns and (".py:" not in named or section.get(source) is not None):
        raise ValueError(f"`{files}` is for code that is read from a file, such as my_code.py:build. Remove it")
    elif not (place := user_code.split_name(named)[0]).endswith(".py"):
        if "optimizer" not in key:  # a saved model or an old sweep opens without its optimiser
            user_code.module_files(place)
    elif section.get(source) is None:
        section[source] = user_code.read_source(folder / place)
        section[files] = user_code.gather(folder / place, folder, patterns, _texts(given.get(arguments)))


def _texts(value: Any) -> list[str]:
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] if isinstance(value, str) else [text for child in children for text in _texts(child)]


def _file(section: Tree, key: str, name: str, folder: Path) -> None:
    if (written := validation.coerce(key, section.get(name))) is None:
        section.pop(f"{name}_sha256", None)
    elif section.get(f"{name}_sha256") is None:
        path = folder / Path(written).expanduser()
        file = file_refs.make_ref(path / MODEL_FILE if path.is_dir() and name == "init" else path)
        section |= {name: file.path, f"{name}_sha256": file.sha256}
        if name == "data":
            _take_shape(section, path)


def _take_shape(task: Tree, path: Path) -> None:
    from numpy.lib import format as npy

    try:
        with zipfile.ZipFile(path) as archive:
            if "sequences.npy" not in (names := archive.namelist()):
                found = ", ".join(name.removesuffix(".npy") for name in names[:9])
                raise ValueError(f"{path} has no array `sequences`, only {found}. Save it as sequences=..., scores=...")
            with archive.open("sequences.npy") as file:
                read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
                shape, _, dtype = read(file)
    except zipfile.BadZipFile:
        raise ValueError(f"{path} is damaged, or is not a .npz file. Save it with numpy.savez") from None
    if len(shape) != 3 or not (shape[0] and 2 <= shape[1] <= 4096 and 1 <= shape[2] <= 65536):
        raise ValueError(f"`sequences` in {path} has the shape {shape}, but needs (count, n, d) with n from 2 to 4096")
    for key, size in (("length", shape[1]), ("dim", shape[2])):
        if validation.coerce(f"task.{key}", task.setdefault(key, size)) != size:
            raise ValueError(f"`sequences` in {path} has the shape {shape}, but task.{key} is {task[key]}")
    task.setdefault("dtype", "float64" if dtype.itemsize == 8 else "float32")
