"""Bringing a recipe's files to a worker's node, once."""

from collections.abc import Callable
from pathlib import Path

from sortsweep import files
from sortsweep.config import attached
from sortsweep.config.schema import Recipe
from sortsweep.engine.job import SweepFailed


def deliver(recipe: Recipe, folder: Path, read: Callable[[str, int], bytes]) -> None:
    """Into `folder`, which the node's workers share. `read` gives a piece of the driver's file, from an offset."""
    for key, file in attached.of(recipe).items():
        if attached.find(file):
            continue
        copy = attached.copies[file.sha256] = folder / file.sha256
        with files.locked(copy.with_suffix(".lock")):
            if not copy.exists():
                with files.replacing(copy) as scratch, scratch.open("wb") as output:
                    while piece := read(file.path, output.tell()):
                        output.write(piece)
        if not attached.find(file):
            copy.unlink(missing_ok=True)
            raise SweepFailed(f"{key}: {file.path} has changed since the sweep began. Put it back")
