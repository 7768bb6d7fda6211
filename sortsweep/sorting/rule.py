"""Sorting by a user's score rule, which is a function from vectors to numbers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from sortsweep.sorting.schema import SortingTaskSection
from sortsweep.sorting.task import Sequences, SequenceSampler
from sortsweep.trainer.user_task import errors_as_factory_error
from sortsweep.utils.seeding import derive_seed, seeded_globals


class RuleSampler(SequenceSampler):
    """Draws sequences that are sorted by a user's score rule.

    A sequence's vectors are scattered with the standard deviation sigma around a random point at the distance mu from
    the origin. The scores of any smooth rule then spread in proportion to sigma, so λ still sets the difficulty.
    """

    def __init__(self, task: SortingTaskSection, rule: Callable[[Tensor], Any]) -> None:
        super().__init__(task)
        self.rule = rule

    @torch.no_grad()
    def draw_at(self, mu: Tensor, sigma: Tensor, generator: torch.Generator) -> Sequences:
        b = len(mu)
        n = self.task.length
        # The first vector of each sequence's noise gives the direction of its centre.
        noise = torch.randn(b, n + 1, self.task.dim, generator=generator).double()
        centres = mu[:, None, None] * nn.functional.normalize(noise[:, :1], dim=2)  # (b, 1, d)
        vectors = (centres + sigma[:, None, None] * noise[:, 1:]).to(self.dtype)  # (b, n, d)

        rows = vectors.flatten(0, 1)  # (b * n, d)
        with errors_as_factory_error(self.task, "rule"), seeded_globals(derive_seed(generator.initial_seed())):
            scores = torch.as_tensor(self._apply_rule(rows))
            has_nan = scores.isnan().any()
            if has_nan or scores.numel() != len(rows):
                returned = "NaN" if has_nan else tuple(scores.shape)
                raise ValueError(f"it must give one number for each row of {tuple(rows.shape)}, not {returned}")
        return Sequences(vectors, order=scores.view(b, n).argsort(dim=1, stable=True))

    def _apply_rule(self, rows: Tensor) -> Any:
        """Call the rule on a copy of the rows in float64, or in float32 if that fails."""
        try:
            return self.rule(rows.to(torch.float64, copy=True))
        except RuntimeError:
            # A rule that holds float32 tensors cannot multiply them with float64 rows.
            return self.rule(rows.to(torch.float32, copy=True))
