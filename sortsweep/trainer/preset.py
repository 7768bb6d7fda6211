"""What the core asks about a recipe of the built-in trainer, and what the trainer asks about its task and model.

This module imports torch only inside the methods that need it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from sortsweep.config.preset import Preset, UnusedKeys
from sortsweep.config.problems import Problem, short_repr
from sortsweep.trainer import preflight
from sortsweep.trainer.optimiser_cost import SOAP_DEFAULTS
from sortsweep.trainer.schema import TrainerRecipe

if TYPE_CHECKING:
    from torch import Tensor, device, nn

    from sortsweep.trainer.loop import TrainerLoop
    from sortsweep.trainer.saved import SavedModel

PROGRESS_CHECKS = 20
"""How often `curriculum.advance_at` is checked in a window."""
_OPTIMIZER_COUNT_ARGUMENTS = {"soap": list(SOAP_DEFAULTS), "muon": ["ns_steps"]}
"""The arguments that an optimiser's cost depends on. Each is a positive whole number."""


class TrainerPreset(Preset):
    """A user's task and model. A subclass may have built-in ones."""

    recipe: TrainerRecipe

    sorts = False
    """Whether the command `sort` applies to the model."""
    shapes_may_vary = True
    """Whether batches may have other shapes at other dials."""

    # What the core asks

    def loop_class(self) -> "type[TrainerLoop]":
        from sortsweep.trainer.loop import TrainerLoop

        return TrainerLoop

    @property
    def runs_user_code(self) -> bool:
        recipe = self.recipe
        return bool(recipe.task.factory or recipe.model.factory or ":" in recipe.training.optimizer)

    def conflicts(self) -> Iterator[Problem]:
        yield from self._task_and_model_conflicts()
        yield from _optimizer_conflicts(self.recipe)
        precision = self.recipe.training.precision
        if precision != "float32" and self.recipe.task.dtype != "float32" and not self.needs_full_precision:
            cause = f"{precision} has no effect on a task.dtype of {self.recipe.task.dtype}. Remove one of them"
            yield Problem("training.precision", cause, involves=("task.dtype",))

    def _task_and_model_conflicts(self) -> Iterator[Problem]:
        if not self.recipe.task.factory:
            cause = "need a task of your own. Add task.factory, as in `factory: my_task.py:MyTask`"
            yield Problem("task.dials", cause, involves=("task.factory",))
        if not self.recipe.model.factory:
            cause = "is needed for a task with task.dials. Name your model, as in `factory: my_task.py:build`"
            yield Problem("model.factory", cause, involves=("task.dials",))
        yield from super().conflicts()

    def unused_keys(self) -> Iterator[UnusedKeys]:
        training = self.recipe.training
        yield [f"training.{name}" for name in training.ignored_names()], "training.reuse_data is false"
        if training.optimizer != "muon":  # Muon's arguments do not reach the AdamW that it has for the other weights.
            for name in training.optimizer_args.keys() & {"betas", "eps", "weight_decay"}:
                yield [f"training.{name}"], f"training.optimizer_args.{name} replaces it"
        if ":" not in training.optimizer:
            yield ["training.optimizer_files"], "the optimiser is a built-in one"

    def check_code(self, examples: Sequence[Any], objectives: Sequence[str]) -> None:
        preflight.check_code(examples, objectives)

    def build_problem(self) -> str | None:
        return preflight.build_problem(self.recipe)

    def input_hashes(self) -> dict[str, str]:
        if not self.recipe.task.factory:
            return {}
        from sortsweep.trainer.data_hash import data_hash

        return {"the task's data": data_hash(self.recipe)}

    def training_flops(self) -> int:
        from sortsweep.trainer.flops import training_flops

        return training_flops(self.recipe)

    # What the trainer asks

    @property
    def needs_trying(self) -> bool:
        """Whether the task or the model may fail to build, or to fit the other."""
        return True

    @property
    def needs_full_precision(self) -> bool:
        return False

    def build_network(self) -> "nn.Module":
        """Return the untrained model."""
        from sortsweep.trainer.model import build_user_model

        return build_user_model(self.recipe)

    def saved_model(self, network: "nn.Module", uses_task_forward: bool) -> "SavedModel":
        from sortsweep.trainer.saved import SavedModel

        return SavedModel(network, self.recipe, uses_task_forward)

    def check_initial_model(self, saved: TrainerRecipe) -> None:
        """Raise ValueError if the model of `saved` differs from this one in a way that no weight's shape shows."""

    def step_flops(self) -> int | None:
        """Return the FLOPs of a step, or None if the model has to be run to count them."""
        return None

    def inputs_to_count(self) -> "Tensor | None":
        """Return inputs that cost as much as any batch, or None if batches have to be drawn from the task."""
        return None

    def micro_batch_size(self, device: "device") -> int:
        """Return how many examples go through the model at once in training."""
        return self.recipe.training.batch_size

    def scoring_batch_size(self, device: "device") -> int | None:
        """Return how many examples are scored at once, or None if the size of the outputs is to decide."""
        return self.recipe.evaluation.batch_size

    def steps_between_checks(self, window_steps: int) -> int:
        return math.ceil(window_steps / PROGRESS_CHECKS)


def _optimizer_conflicts(recipe: TrainerRecipe) -> Iterator[Problem]:
    """Check the arguments that the cost depends on. The others are tried out on the optimiser before training."""
    training = recipe.training
    count_arguments = _OPTIMIZER_COUNT_ARGUMENTS.get(training.optimizer, [])
    for name, value in training.optimizer_args.items():
        key = f"training.optimizer_args.{name}"
        if name in ("lr", "params"):
            yield Problem(key, "is set by sortsweep. Remove it; the rate is training.lr")
        elif name in count_arguments:
            if type(value) is not int or not 1 <= value <= 10**12:
                yield Problem(key, f"needs a whole number from 1 to 1e12, but is {short_repr(value)}")
        elif training.optimizer == "soap":
            yield Problem(key, f"is not an argument of soap, which takes {' and '.join(count_arguments)}")
