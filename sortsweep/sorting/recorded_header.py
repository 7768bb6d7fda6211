"""Reading the shape of recorded sequences while a file is loaded, without torch and without loading the data."""

import zipfile
from pathlib import Path

from sortsweep.config.validation import coerce
from sortsweep.results import Tree


def fill_in_task_from_data(task: Tree, path: Path) -> None:
    """Take the task's length, dim and dtype from its recorded sequences, where the file leaves them out."""
    shape, item_bytes = _read_sequences_header(path)
    if len(shape) != 3 or not (shape[0] and 2 <= shape[1] <= 4096 and 1 <= shape[2] <= 65536):
        raise ValueError(f"`sequences` in {path} has the shape {shape}, but needs (count, n, d) with n from 2 to 4096")
    for name, size in (("length", shape[1]), ("dim", shape[2])):
        task.setdefault(name, size)
        if coerce(f"task.{name}", task[name]) != size:
            raise ValueError(f"`sequences` in {path} has the shape {shape}, but task.{name} is {task[name]}")
    task.setdefault("dtype", "float64" if item_bytes == 8 else "float32")


def _read_sequences_header(path: Path) -> tuple[tuple[int, ...], int]:
    """Return the shape of the array `sequences` in a .npz file and the bytes of one value, without loading it."""
    from numpy.lib import format as npy

    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if "sequences.npy" not in names:
                arrays = ", ".join(name.removesuffix(".npy") for name in names[:9])
                fix = "Save it as sequences=..., scores=..."
                raise ValueError(f"{path} has no array `sequences`, only {arrays}. {fix}")
            with archive.open("sequences.npy") as file:
                version = npy.read_magic(file)
                read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
                shape, _, dtype = read_header(file)
    except zipfile.BadZipFile:
        raise ValueError(f"{path} is damaged, or is not a .npz file. Save it with numpy.savez") from None
    return shape, dtype.itemsize
