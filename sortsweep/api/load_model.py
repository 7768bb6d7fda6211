"""`load_model`: load a saved model as a PyTorch module."""

from pathlib import Path

from sortsweep.trainer.saved import SavedModel, read_model
from sortsweep.utils.devices import pick_device
from sortsweep.utils.folders import StrPath


def load_model(path: StrPath, *, device: str | None = "cpu", allow_factory: bool = False) -> SavedModel:
    """Load a model that `train` saved.

    Example:
        >>> model = sortsweep.load_model("runs/trained/best")
        >>> model.predict(np.random.default_rng(0).normal(size=(5, 10, 10)))

    Args:
        path: The saved model's file, or the folder of its training.
        device: `auto`, `cpu`, `cuda` or `cuda:N`. Both `auto` and None choose CUDA if there is a GPU.
        allow_factory: Whether to run the Python code that is stored in the file. A model that comes from a factory
            cannot load without it. Allow it only for a file that you trust.

    Returns:
        An `nn.Module` in evaluation mode that is called like the trained network, which is its `network`. For the
        sorting task, it takes tensors of shape (b, n, d) or (n, d). Its `predict` method takes and returns NumPy
        arrays, and its `recipe` says how it was trained.

    Raises:
        BadInput: The file is missing or damaged, or it needs `allow_factory`.
    """
    model = read_model(Path(path), allow_factory)
    return model.to(pick_device(device))
