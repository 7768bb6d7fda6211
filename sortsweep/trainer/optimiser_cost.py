"""The FLOPs of an optimiser's update, found by arithmetic and without torch."""

import math
from collections.abc import Sequence

from sortsweep.trainer.schema import TrainingSection

SOAP_DEFAULTS = {"precondition_frequency": 10, "max_precondition_dim": 4096}
Shape = tuple[int, ...]


def optimizer_flops(training: TrainingSection, shapes: Sequence[Shape]) -> int:
    """Return the FLOPs of the matrix products in one update. Adam has none, and those of a user's class are unknown."""
    multiply_adds = 0.0
    for shape in shapes:
        size = math.prod(shape)
        if training.optimizer == "soap":
            settings = SOAP_DEFAULTS | training.optimizer_args
            frequency = settings["precondition_frequency"]
            sides = [side for side in shape if side <= settings["max_precondition_dim"]]
            # Each side takes three rotations and the covariance, and every `frequency` steps a product and a QR.
            multiply_adds += sum(4 * size * side + 7 / 3 * side**3 / frequency for side in sides)
        elif training.optimizer == "muon":
            short_side = min(shape[0], size // shape[0])
            newton_schulz_steps = training.optimizer_args.get("ns_steps", 5)
            multiply_adds += newton_schulz_steps * (2 * size * short_side + short_side**3)
    return round(2 * multiply_adds)
