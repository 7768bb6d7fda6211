"""Filling in what a file only names: the text of the user's code, and the hashes of data files and saved models."""

from pathlib import Path
from typing import Any

from sortsweep.config import file_refs, user_code, validation
from sortsweep.config.key_rules import marked_keys
from sortsweep.config.markers import NamesCode, NamesFile, NamesFolder
from sortsweep.config.problems import Problem
from sortsweep.results import Tree

MODEL_FILE = "model.safetensors"
"""The name of a saved model within its folder."""


def embed_sources(section_key: str, section: Tree, written: Tree, folder: Path, overridden: set[str]) -> list[Problem]:
    """Fill in the code and files that one section names, and return the problems with them.

    What is filled in already stays as it is, so that a written recipe replays even after its files were edited.

    Args:
        section_key: The section's dotted key.
        section: The section's valid keys. It is changed in place.
        written: The section as the user wrote it, with all the values of its ranges.
        folder: The folder that paths in the file are relative to.
        overridden: The keys that `--set` changed.
    """
    problems = []
    for key, marker in {**marked_keys(NamesCode), **marked_keys(NamesFile)}.items():
        if key.rpartition(".")[0] != section_key:
            continue
        try:
            if isinstance(marker, NamesCode):
                _embed_code(key, marker, section, written, folder)
            elif isinstance(marker, NamesFile):
                # A path on the command line is relative to the working directory.
                _embed_hash(key, marker, section, Path() if key in overridden else folder)
        except ValueError as error:
            problems.append(Problem(key, str(error)))
    for key, folder_marker in marked_keys(NamesFolder).items():
        parent, _, name = key.rpartition(".")
        if parent == section_key and section.get(folder_marker.needed_by):
            base = Path() if key in overridden else folder
            section[name] = str((base / Path(section.get(name) or "").expanduser()).resolve())
    return problems


def _embed_code(key: str, marker: NamesCode, section: Tree, written: Tree, folder: Path) -> None:
    patterns = []
    if isinstance(section.get(marker.files), list):
        patterns = section.pop(marker.files)

    code_name = section.get(key.rpartition(".")[2])
    if code_name is not None:
        code_name = validation.coerce(key, code_name)
    if code_name is None or code_name in marker.built_in:
        section.pop(marker.source, None)
        return

    is_embedded = section.get(marker.source) is not None
    if patterns and (".py:" not in code_name or is_embedded):
        raise ValueError(f"`{marker.files}` is for code that is read from a file, such as my_code.py:build. Remove it")

    file_or_module, _ = user_code.split_name(code_name)
    if not file_or_module.endswith(".py"):
        if marker.must_be_installed and not file_refs.is_pickled_code(file_or_module):
            user_code.module_files(file_or_module)  # Raises ValueError if the module is not installed.
    elif not is_embedded:
        path = folder / file_or_module
        section[marker.source] = user_code.read_source(path)
        section[marker.files] = user_code.gather_files(
            path, project=folder, patterns=patterns, possible_names=strings_in(written.get(marker.args))
        )


def strings_in(value: Any) -> list[str]:
    """Return every string in nested data. Any of them may name a file that the code opens."""
    if isinstance(value, str):
        return [value]
    if isinstance(value, dict):
        return strings_in(list(value.values()))
    if isinstance(value, list):
        return [text for item in value for text in strings_in(item)]
    return []


def _embed_hash(key: str, marker: NamesFile, section: Tree, folder: Path) -> None:
    name = key.rpartition(".")[2]
    written_path = validation.coerce(key, section.get(name))
    if written_path is None:
        section.pop(marker.sha256, None)
        return
    if section.get(marker.sha256) is not None:
        return

    path = folder / Path(written_path).expanduser()
    if path.is_dir() and marker.saved_model:
        path /= MODEL_FILE
    reference = file_refs.make_ref(path)
    section[name] = reference.path
    section[marker.sha256] = reference.sha256
    if marker.fill_in:
        marker.fill_in(section, path)
