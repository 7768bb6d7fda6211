"""The keys of the paper's task, and its spelling of a schedule. The defaults are the paper's, and never change.

The paper lists `lambdas`, and counts `iterations`. The methods here tell the core which dial and how many steps those
stand for. This module imports no torch.
"""

import math
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import AfterValidator, Tag

from sortsweep.config.dials import Dial, DialValues
from sortsweep.config.fields import AnyCase, Count, Number, OrNone, PerWindow, Positive, Seed, Sha256, between
from sortsweep.config.markers import (
    ByDial,
    Instead,
    LaysOutSchedule,
    NamesFile,
    NotInWindowKeys,
    OmittedWhenEmpty,
    marked_fields,
)
from sortsweep.config.schema import (
    BY_SHAPE,
    MANY,
    ONE,
    Curriculum,
    DialSettings,
    Lengths,
    Pair,
    RateSchedule,
    WindowCount,
)
from sortsweep.results import Tree
from sortsweep.sorting.recorded_header import fill_in_task_from_data
from sortsweep.trainer.schema import ModelSection, TaskSection, TrainerRecipe, TrainingSection

if TYPE_CHECKING:
    import torch

    from sortsweep.sorting.preset import SortingPreset
    from sortsweep.trainer.task import Task

LAMBDA = "lambda"
"""The name of the paper's dial. A user's dial cannot have it, because it is a keyword of Python."""
PAPER_LAMBDAS = (1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4)
PAPER_ITERATIONS = 170
MIN_LAMBDA = 1e-30


def unit_vector(vector: list[float]) -> list[float]:
    norm = math.hypot(*vector)
    if norm == 0:
        raise ValueError("is all zeros, so it orders nothing. Give a seed or another vector")
    if abs(norm - 1) < 1e-12:
        # Dividing a unit vector again would move its last bits, and a written recipe would not replay exactly.
        return vector
    return [component / norm for component in vector]


UnitVector = Annotated[list[Number], AfterValidator(unit_vector)]

Lambda = Annotated[Positive, between(MIN_LAMBDA, 1e12)]
ForSorting = Instead("It is for the sorting task. Remove it")
BuiltIn = Instead("It is for the built-in models. Put your factory's arguments under model.args")


class SortingTaskSection(TaskSection):
    """Sorting sequences of vectors. A `factory` gives a rule to sort by, in place of the hidden direction."""

    dial_keys = ("sigma_min", "sigma_max", "data")

    length: Annotated[Count, between(2, 4096), ForSorting] = 10
    """The number of vectors in a sequence, n."""
    dim: Annotated[Count, between(1, 65536), ForSorting] = 10
    """The size of a vector, d."""
    mu: Annotated[list[Annotated[Number, between(-1e12, 1e12)]], Pair, ForSorting] = [-10.0, 10.0]
    """The lowest and the highest mean score of a sequence. The mean is drawn uniformly between them."""
    sigma_min: Annotated[Lambda, Instead("Give each dial a `target`")] = 1e-4
    """The smallest spread of a sequence's scores. This is the lambda of the target, on which trials are scored."""
    sigma_max: Annotated[Lambda, Instead("Give each dial an `easy` end")] = 5.0
    """The largest spread of a sequence's scores. A window draws spreads between its lambda and this value."""
    direction: Annotated[Annotated[Seed, Tag(ONE)] | Annotated[UnitVector, Tag(MANY)], BY_SHAPE, ForSorting] = 0
    """The hidden direction that orders the vectors: a seed to draw it from, or a vector, which is normalised."""
    data: Annotated[
        str | None,
        OrNone,
        NamesFile(sha256="data_sha256", fill_in=fill_in_task_from_data),
        OmittedWhenEmpty(),
        ForSorting,
    ] = None
    """A .npz file of recorded sequences to train on. Its shape gives `length` and `dim`."""
    data_sha256: Annotated[Sha256 | None, OmittedWhenEmpty()] = None
    """The hash of the `data` file. Loading fills it in."""

    @property
    def is_papers(self) -> bool:
        """Whether this is the paper's own task, and not the user's code or data."""
        return not (self.factory or self.data)

    @property
    def factory_arguments(self) -> tuple[int, ...]:
        return self.length, self.dim

    @property
    def factory_seed(self) -> object:
        return self.direction

    def all_dials(self) -> list[Dial]:
        return [Dial(LAMBDA, easy=self.sigma_max, target=self.sigma_min, log=True)]

    def start_ranges(self) -> dict[str, Dial]:
        # Recorded data may hold no sequence that is easier than the default start.
        easy = min(self.sigma_max, 1.0) if self.data else self.sigma_max
        return {"curriculum.start": Dial(LAMBDA, easy=easy, target=self.sigma_min, log=True)}

    def build(self, device: "torch.device") -> "Task":
        from sortsweep.sorting.build import build_sorting_task

        return build_sorting_task(self, device)


class NetworkSection(ModelSection):
    """The network: a built-in stem, body and head. With a `factory`, these keys are ignored."""

    stem: Annotated[Literal["mlp", "contrast"], AnyCase, BuiltIn] = "mlp"
    """How vectors enter the model: the paper's `mlp`, or `contrast`, which standardises across the sequence."""
    body: Annotated[Literal["transformer", "cnn"], AnyCase, BuiltIn] = "transformer"
    """The layers that mix a sequence's elements: a Transformer, or a CNN with dilated convolutions."""
    head: Annotated[Literal["vectors", "pointer", "rank"], AnyCase, BuiltIn] = "vectors"
    """The output: `vectors` predicts the sorted vectors, `pointer` mixes the inputs, `rank` sorts them by a score."""
    norm: Annotated[Literal["post", "pre"], AnyCase, BuiltIn] = "post"
    """Whether the Transformer's LayerNorms follow or precede each branch. Use `pre` with the contrast stem."""
    width: Annotated[Count, between(2, 10**6), BuiltIn] = 128
    """The number of features for each element in the body."""
    layers: Annotated[Count, between(1, 1000), BuiltIn] = 10
    """The number of Transformer layers, or of the CNN's cycles of five blocks."""
    heads: Annotated[Count, BuiltIn] = 4
    """The number of the Transformer's attention heads, which must divide `width`."""
    ff_width: Annotated[Count, BuiltIn] = 32
    """The hidden size of the Transformer's feed-forward layers."""
    channels: Annotated[Count, BuiltIn] = 4
    """The number of channels that the contrast stem projects each vector to."""

    def ignored_names(self) -> set[str]:
        if self.factory:
            return set(marked_fields(type(self), Instead))
        ignored = {"norm", "heads", "ff_width"} if self.body == "cnn" else set()
        return ignored | {"channels"} if self.stem == "mlp" else ignored


class SortingTraining(TrainingSection):
    """The paper's loss, and its settings of the batches, the optimiser and the learning rate."""

    loss: Annotated[Literal["weighted", "rmse"], AnyCase, Instead("Give your task a method `loss`")] = "weighted"
    """`weighted` divides each sequence's error by that sequence's spread. `rmse` uses the whole batch's spread."""
    lr_coupling: Annotated[
        Number, between(-4, 4), NotInWindowKeys(), Instead("List the rates under curriculum.lrs")
    ] = 0.0
    """How the rate follows the difficulty: a window's peak rate is `lr * lambda ** lr_coupling`."""
    lr: Annotated[Positive, NotInWindowKeys()] = 5e-4
    lr_schedule: RateSchedule = "restart"
    batch_size: Count = 1000
    reuse_data: bool = True
    eps: Positive = 1e-12
    keep_optimizer: bool = False

    def ignored_names(self) -> set[str]:
        return set()  # `sequences` always sets the length of an iteration.


class SortingCurriculum(Curriculum):
    """A curriculum that lists lambdas, and counts in iterations."""

    lengths_key = "iterations"
    total_key = "total_iterations"
    auto_total = PAPER_ITERATIONS * len(PAPER_LAMBDAS)

    lambdas: Annotated[
        Annotated[list[Lambda], PerWindow] | None,
        LaysOutSchedule(lists="difficulty", default=PAPER_LAMBDAS),
        Instead("List each dial's values, as in `dials: {digits: [1, 2, 4]}`"),
    ] = None
    """Each window's lambda, the smallest spread that it draws. A lower lambda is harder. The default is the paper's."""
    iterations: Annotated[
        Lengths | None,
        LaysOutSchedule(lists="length", default=PAPER_ITERATIONS),
        Instead("Write `steps`"),
    ] = None
    """The iterations of each window, as one number for all of them or as a list."""
    total_iterations: Annotated[
        Count | None, LaysOutSchedule(generates="length", is_total=True), Instead("Write `total_steps`")
    ] = None
    """The iterations of all windows together. Use it instead of `iterations`. The default is 170 for each window."""
    windows: Annotated[WindowCount | None, LaysOutSchedule(generates="difficulty", default=len(PAPER_LAMBDAS))] = None
    start: Annotated[
        DialSettings | None, LaysOutSchedule(generates="difficulty", default=1.0), ByDial(holds_dial_values=True)
    ] = None

    @property
    def default_total(self) -> int:
        return PAPER_ITERATIONS * self.count

    def listed_dials(self) -> dict[str, list[float]]:
        return {LAMBDA: self.lambdas} if self.lambdas else {}

    def keys_that_list(self, columns: dict[str, list[float]]) -> Tree:
        return {"lambdas": columns[LAMBDA]}


class SortingRecipe(TrainerRecipe):
    """One training on the paper's task."""

    refusal = "needs a task with task.dials"
    sweep_defaults: ClassVar[Tree] = {"objective": "accuracy"}

    task: SortingTaskSection = SortingTaskSection()
    model: NetworkSection = NetworkSection()
    training: SortingTraining = SortingTraining()
    curriculum: SortingCurriculum = SortingCurriculum()  # type: ignore[assignment]

    @property
    def preset(self) -> "SortingPreset":
        from sortsweep.sorting.preset import SortingPreset

        return SortingPreset(self)

    @property
    def step_unit(self) -> int:
        """An iteration takes ceil(sequences / batch_size) steps."""
        return -(-self.training.sequences // self.training.batch_size)

    def peak_rate(self, dials: DialValues) -> float:
        return self.training.lr * dials[LAMBDA] ** self.training.lr_coupling

    def default_warmup(self, steps: int) -> int:
        return min(self.step_unit, steps // 10)
