"""`load_model`: a saved model as a module."""

from pathlib import Path

from sortsweep.models.saved import SavedModel, read_model
from sortsweep.training.runtime import pick_device
from sortsweep.utils.folders import StrPath


def load_model(path: StrPath, *, device: str | None = "cpu", allow_factory: bool = False) -> SavedModel:
    """A module that maps (b, n, d) or (n, d) tensors; `.predict` does the same for arrays.

    A model from a factory runs that Python code, so it loads only with `allow_factory`.
    """
    return read_model(Path(path), allow_factory).to(pick_device(device))
