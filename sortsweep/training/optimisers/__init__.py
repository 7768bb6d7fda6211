"""The optimisers that `training.optimizer` names."""

import torch
from torch import nn

from sortsweep.config.schema import Training
from sortsweep.errors import BadInput, describe
from sortsweep.training.optimisers.adam import Adam
from sortsweep.training.optimisers.base import Optimiser
from sortsweep.training.optimisers.library import Muon, Named
from sortsweep.training.optimisers.soap import Soap


def build_optimiser(model: nn.Module, training: Training) -> Optimiser:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    ours: dict[str, type[Optimiser]] = {"soap": Soap, "muon": Muon}
    if not training.optimizer_args:  # with them, `adam` and `adamw` are torch's
        ours |= {"adam": Adam, "adamw": Adam}
    return ours.get(training.optimizer, Named)(parameters, training)


def check_optimiser(training: Training) -> None:
    """Take a few steps on a small layer, and store the state as a window would."""
    try:
        with torch.random.fork_rng(devices=[]):
            optimiser = build_optimiser(nn.Linear(4, 4), training)
            for count in range(3):
                optimiser.step(lambda: (optimiser.weights.square().sum(), 2 * optimiser.weights), 1e-3, count)
                optimiser.restore(optimiser.state())
    except BadInput:
        raise
    except Exception as error:
        raise BadInput(f"training.optimizer: {training.optimizer} raised {describe(error)}") from error
