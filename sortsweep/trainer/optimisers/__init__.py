"""The optimisers that `training.optimizer` can name.

To add one, write a subclass of `Optimiser` in a file of its own and list it in `OPTIMISERS`. The recipe's schema
must accept its name too. `adam.py` is a short example, and `Muon` shows how to build on a class from `torch.optim`.
"""

import torch
from torch import Tensor, nn

from sortsweep.errors import BadInput, describe
from sortsweep.trainer.optimisers.adam import Adam
from sortsweep.trainer.optimisers.base import Optimiser
from sortsweep.trainer.optimisers.library import TORCH_EQUIVALENTS, LibraryOptimiser, Muon
from sortsweep.trainer.optimisers.soap import Soap
from sortsweep.trainer.schema import TrainingSection

OPTIMISERS: dict[str, type[Optimiser]] = {
    "adam": Adam,
    "adamw": Adam,
    "muon": Muon,
    "soap": Soap,
}
"""The built-in optimisers. Any other name has the form `module:Class`, and goes to `LibraryOptimiser`."""


def build_optimiser(model: nn.Module, training: TrainingSection, is_user_model: bool = False) -> Optimiser:
    """Build the recipe's optimiser for the model's trainable parameters."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    # The built-in Adam takes no further arguments, such as `amsgrad`. It also has one count of steps for all
    # parameters, while torch's counts the steps in which each had a gradient.
    if training.optimizer in TORCH_EQUIVALENTS and (training.optimizer_args or is_user_model):
        return LibraryOptimiser(parameters, training)
    optimiser_class = OPTIMISERS.get(training.optimizer, LibraryOptimiser)
    return optimiser_class(parameters, training)


def check_optimiser(training: TrainingSection) -> None:
    """Raise BadInput unless the optimiser can take a few steps on a small layer, and save and restore its state."""
    try:
        with torch.random.fork_rng(devices=[]):
            optimiser = build_optimiser(nn.Linear(4, 4), training)

            def sum_of_squares() -> tuple[Tensor, Tensor]:
                return optimiser.weights.square().sum(), 2 * optimiser.weights

            for step in range(3):
                optimiser.step(sum_of_squares, lr=1e-3, step=step)
                optimiser.restore(optimiser.state())
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(f"training.optimizer: {training.optimizer} raised {describe(error)}") from error
