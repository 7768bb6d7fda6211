"""What the core and the trainer ask about a recipe of the paper's task.

This module imports torch and numpy only inside the methods that need it.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING, Any

from sortsweep.config import schedule
from sortsweep.config.dials import DialValues
from sortsweep.config.objective import WORST
from sortsweep.config.preset import SMALL_STEP_FLOPS, UnusedKeys
from sortsweep.config.problems import Problem
from sortsweep.config.schedule import Window
from sortsweep.config.schema import Recipe
from sortsweep.results import Tree
from sortsweep.sorting import checks, cost
from sortsweep.sorting.published import PUBLISHED_ACCURACIES, PUBLISHED_FLOPS, is_papers_task
from sortsweep.sorting.schema import LAMBDA, SortingRecipe, SortingTaskSection
from sortsweep.trainer.preset import TrainerPreset
from sortsweep.trainer.schema import TrainerRecipe

if TYPE_CHECKING:
    from torch import Tensor, device, nn

    from sortsweep.sorting.saved import SortingModel
    from sortsweep.store.picture import Picture, Style

MICRO_BATCH_BYTES = 2**20
"""The largest size of one (n, b, width) activation on a CPU, chosen so that a layer's work stays in the cache."""
_FINAL_STEPS = 24_000
"""The length of the final training that sortsweep suggests, for the recipes that gain from a longer one."""
# The number of values in the largest activation of a built-in model, when it is scored.
_CPU_SCORING_VALUES = 2**17
_GPU_SCORING_VALUES = 2**24


class SortingPreset(TrainerPreset):
    recipe: SortingRecipe

    sorts = True
    shapes_may_vary = False

    def window_identity(self, window: Window) -> tuple[object, ...]:
        """The keys hash a window as the paper spells it, so that stored windows are still found."""
        iterations = window.steps // self.recipe.step_unit
        return window.dials[LAMBDA], iterations, window.lr, astuple(window.piece), window.advance_at

    # Checking

    def _task_and_model_conflicts(self) -> Iterator[Problem]:
        yield from checks.task_conflicts(self.recipe)
        yield from checks.model_conflicts(self.recipe)
        yield from self.memory_conflicts(checks.MAX_MEMORY, "the limit of")

    def value_conflicts(self) -> Iterator[Problem]:
        return checks.lambda_conflicts(self.recipe)

    def objective_conflicts(self, objectives: Sequence[str]) -> Iterator[Problem]:
        for objective in objectives:
            if ":" in objective and not self.recipe.task.factory:
                yield Problem("sweep.objective", f"{objective} needs a task.factory that has that metric")

    def memory_conflicts(self, limit: int, whose: str) -> Iterator[Problem]:
        return checks.too_large(self.recipe, limit, whose)

    def warnings(self) -> Iterator[Problem]:
        return checks.warnings(self.recipe)

    def unused_keys(self) -> Iterator[UnusedKeys]:
        yield from super().unused_keys()
        model = self.recipe.model
        ignored = [f"model.{name}" for name in model.ignored_names()]
        if model.factory:
            yield ignored, "model.factory builds the model"
        else:
            yield ignored, f"the model has the {model.stem} stem and the {model.body} body"
            yield ["evaluation.batch_size", "model.files"], "there is no model.factory"
        if not self.recipe.task.factory:
            yield ["task.files"], "there is no task.factory"
        if self.recipe.task.data:
            yield ["task.mu", "task.direction"], "task.data holds the sequences and their order"

    def irrelevant_keys(self) -> list[str]:
        # Recorded data has no use for `mu`. The key counts in the window keys, so only its default can go.
        task = self.recipe.task
        has_needless_mu = task.data and task.mu == SortingTaskSection().mu
        return [*super().irrelevant_keys(), *(["task.mu"] if has_needless_mu else [])]

    @property
    def needs_trying(self) -> bool:
        return bool(not self.recipe.task.is_papers or self.recipe.model.factory or self.recipe.model.init)

    def check_code(self, examples: Sequence[Any], objectives: Sequence[str]) -> None:
        super().check_code(examples, objectives)
        if self.recipe.task.data:
            from sortsweep.sorting.recorded import check_no_window_is_empty

            check_no_window_is_empty(examples)

    # Costs

    @property
    def flops_are_known(self) -> bool:
        return not self.recipe.model.factory

    def step_flops(self) -> int | None:
        return cost.step_flops(self.recipe) if self.flops_are_known else None

    def training_flops(self) -> int:
        step_flops = self.step_flops()
        return super().training_flops() if step_flops is None else step_flops * schedule.total_steps(self.recipe)

    def inputs_to_count(self) -> "Tensor":
        import torch

        task = self.recipe.task
        shape = (self.recipe.training.batch_size, task.length, task.dim)
        return torch.ones(shape, dtype=getattr(torch, task.dtype)).cumsum(1)

    @property
    def is_small(self) -> bool:
        return self.flops_are_known and cost.step_flops(self.recipe) < SMALL_STEP_FLOPS

    # Training

    @property
    def needs_full_precision(self) -> bool:
        return self.recipe.task.is_papers

    def build_network(self) -> "nn.Module":
        import torch

        from sortsweep.sorting.networks.network import Network

        if self.recipe.model.factory:
            return super().build_network()
        task = self.recipe.task
        return Network(self.recipe.model, task.length, task.dim).to(getattr(torch, task.dtype))

    def saved_model(self, network: "nn.Module", uses_task_forward: bool) -> "SortingModel":
        from sortsweep.sorting.saved import SortingModel

        return SortingModel(network, self.recipe, uses_task_forward)

    def check_initial_model(self, saved: TrainerRecipe) -> None:
        for name in sorted({"heads", "norm"} - self.recipe.model.ignored_names()):
            saved_value = getattr(saved.model, name, None)
            if saved_value != getattr(self.recipe.model, name):
                raise ValueError(f"its model.{name} is {saved_value}")

    def micro_batch_size(self, device: "device") -> int:
        """A CPU takes a large batch in nearly equal parts."""
        recipe = self.recipe
        batch_size = recipe.training.batch_size
        # A user's model may mix the sequences of a batch, as BatchNorm does, so it always sees whole batches.
        if device.type != "cpu" or recipe.model.factory:
            return batch_size
        bytes_per_sequence = recipe.task.length * recipe.model.width * cost.item_bytes(recipe)
        largest_part = max(1, MICRO_BATCH_BYTES // bytes_per_sequence)
        part_count = math.ceil(batch_size / largest_part)
        return math.ceil(batch_size / part_count)

    def scoring_batch_size(self, device: "device") -> int | None:
        if self.recipe.model.factory:
            return super().scoring_batch_size(device)
        task = self.recipe.task
        values_per_sequence = task.length * max(self.recipe.model.width, task.dim, task.length)
        values_per_batch = _CPU_SCORING_VALUES if device.type == "cpu" else _GPU_SCORING_VALUES
        return max(values_per_batch // values_per_sequence, 1)

    def steps_between_checks(self, window_steps: int) -> int:
        return self.recipe.step_unit

    # Judging and showing results

    @property
    def score_names(self) -> tuple[str, ...]:
        return "accuracy", "error", "precision_limit", "precision_saturated"

    def scores_of_divergence(self) -> Tree:
        error = WORST if self.recipe.task.factory else 1.0
        return {"accuracy": self.chance or 0.0, "error": error, "precision_limit": None, "precision_saturated": False}

    @property
    def chance(self) -> float | None:
        return None if self.recipe.task.factory else 1 / self.recipe.task.length

    @property
    def published(self) -> float | None:
        return PUBLISHED_ACCURACIES["transformer"][-1] if is_papers_task(self.recipe.task) else None

    def notes(self) -> list[str]:
        notes = []
        if self.chance is not None:
            notes.append("Accuracy is the share of vectors that are put in the right place.")
        if self.published is not None:
            cost = f"{PUBLISHED_FLOPS:.0e} FLOPs"
            notes.append(f"The paper's authors reach an accuracy of {self.published} without a curriculum, in {cost}.")
        return notes

    @property
    def final_scale(self) -> int:
        """Only the paper's architecture with SOAP is known to gain from a longer run."""
        model = self.recipe.model
        is_papers_architecture = not model.factory and model.stem == "mlp" and model.head == "vectors"
        if not is_papers_architecture or self.recipe.training.optimizer != "soap":
            return 1
        return max(round(_FINAL_STEPS / schedule.total_steps(self.recipe)), 1)

    @property
    def plain_start(self) -> DialValues:
        """The paper's λ = 1, if the task has such a window."""
        task = self.recipe.task
        start = 1.0 if task.sigma_min < 1 <= task.sigma_max else task.sigma_max
        if task.data:  # Recorded data may hold no sequence that is as easy as that.
            start = min(start, max(dials[LAMBDA] for dials in schedule.dial_values(self.recipe)))
        return {LAMBDA: start}

    def own_baselines(self) -> Mapping[str, Recipe]:
        from sortsweep.sorting.baselines import paper_schedule

        return {"paper schedule": paper_schedule(self.recipe)} if is_papers_task(self.recipe.task) else {}

    def picture_style(self, picture: "Picture") -> "Style | None":
        """Recorded data has no means and spreads, and so gets plain curves over λ."""
        from sortsweep.sorting import maps

        return maps.STYLE if "sigma" in picture.axes else None
