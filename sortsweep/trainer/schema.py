"""The keys of a recipe that the built-in trainer trains: a task, a model and an optimiser. This imports no torch."""

import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from sortsweep.config.fields import (
    AnyCase,
    Count,
    Number,
    OrNone,
    Positive,
    Seed,
    Sha256,
    between,
    lowered,
    on_off_words,
)
from sortsweep.config.markers import (
    AddedLater,
    KeywordArguments,
    NamesCode,
    NamesFile,
    NotInWindowKeys,
    OmittedWhenEmpty,
)
from sortsweep.config.problems import closest_match, short_repr
from sortsweep.config.schema import Factory, Files, Pair, Recipe, Section, StepCurriculum, Task, Training
from sortsweep.results import Tree

if TYPE_CHECKING:
    import torch

    from sortsweep.trainer import task
    from sortsweep.trainer.preset import TrainerPreset

Beta = Annotated[Number, Field(ge=0, lt=1)]
OPTIMIZERS = ("adam", "adamw", "soap", "muon")


def optimizer_name(name: Any) -> str:
    """Return a built-in optimiser's name in lower case, or the name of a class as it is written."""
    if lowered(name) in OPTIMIZERS:
        return lowered(name)
    if isinstance(name, list):
        raise ValueError("needs one name, not a list")
    if not isinstance(name, str) or not re.fullmatch(r"(.+\.py|\w+(\.\w+)*):\w+", name):
        guess = closest_match(str(name), OPTIMIZERS)
        fix = f"Did you mean {guess}?" if guess else "For example torch.optim:SGD, or my_optimiser.py:Lion"
        raise ValueError(f"needs {', '.join(OPTIMIZERS)} or package.module:Class, but is {short_repr(name)}. {fix}")
    return name


class TaskSection(Task):
    """The task, as a user's code."""

    dtype: Annotated[Literal["float32", "float64"], AnyCase] = "float32"
    """The precision of the data and the model."""
    factory: Factory = None
    """Your own task, as `my_task.py:build` or `package.module:build`."""
    args: Annotated[Tree, KeywordArguments(), OmittedWhenEmpty(unless="factory")] = {}
    """The factory's keyword arguments."""
    source: Annotated[str | None, OmittedWhenEmpty(unless="factory")] = None
    """The text of the factory's file. Loading fills it in, so that the recipe runs without the file."""
    files: Annotated[Files, OmittedWhenEmpty()] = {}
    """The modules and data files that the factory's file needs. List only those that loading does not find itself."""

    @property
    def factory_arguments(self) -> tuple[int, ...]:
        """The positional arguments that the factories of the task and of the model get."""
        return ()

    @property
    def factory_seed(self) -> object:
        """What seeds the call of the task's factory, so that random weights or splits are equal on every worker."""
        return 0

    def build(self, device: "torch.device") -> "task.Task":
        """Return a new task. Call `build_task`, which keeps it."""
        from sortsweep.trainer.build import build_user_task

        return build_user_task(self)


class ModelSection(Section):
    """The model, as a user's code."""

    factory: Factory = None
    """Your own model, as `my_nets.py:build` or `package.module:build`."""
    args: Annotated[Tree, KeywordArguments(), OmittedWhenEmpty(unless="factory")] = {}
    """The factory's keyword arguments, which may be ranges."""
    source: Annotated[str | None, OmittedWhenEmpty(unless="factory")] = None
    """The text of the factory's file. Loading fills it in, so that the recipe runs without the file."""
    files: Annotated[Files, OmittedWhenEmpty()] = {}
    """The modules and data files that the factory's file needs. List only those that loading does not find itself."""
    init: Annotated[str | None, OrNone, NamesFile(sha256="init_sha256", saved_model=True), OmittedWhenEmpty()] = None
    """A saved model, or its folder, whose weights training starts from."""
    init_sha256: Annotated[Sha256 | None, OmittedWhenEmpty()] = None
    """The hash of the `init` file. Loading fills it in."""


class TrainingSection(Training):
    """The batches, the optimiser and the learning rate."""

    batch_size: Count = 64
    """The number of examples in one optimiser step."""
    sequences: Count = 500_000
    """The number of examples in the fixed set that a window repeats under `reuse_data`."""
    reuse_data: bool = False
    """Whether each window repeats one fixed set of sequences. If false, every step draws fresh ones."""
    optimizer: Annotated[
        str,
        BeforeValidator(optimizer_name),
        NamesCode(
            source="optimizer_source",
            files="optimizer_files",
            args="optimizer_args",
            built_in=OPTIMIZERS,
            must_be_installed=False,  # A saved model or an old sweep must open without its optimiser.
        ),
    ] = "adam"
    """`adam`, `adamw`, `soap` or `muon`; or a torch optimiser, as `my_optimiser.py:Class` or `package.module:Class`."""
    optimizer_source: Annotated[str | None, OmittedWhenEmpty()] = None
    """The text of the optimiser's file. Loading fills it in, so that the recipe runs without the file."""
    optimizer_files: Annotated[Files, OmittedWhenEmpty()] = {}
    """The modules and data files that the optimiser's file needs. List only those that loading does not find itself."""
    optimizer_args: Annotated[Tree, KeywordArguments()] = {}
    """Further keyword arguments of the optimiser, each of which may be a range."""
    betas: Annotated[Annotated[list[Beta], Pair] | None, OrNone] = None
    """The decay rates of the optimiser's two running averages. The default is the optimiser's own."""
    eps: Positive = 1e-8
    """The term that the optimiser adds to its denominator."""
    weight_decay: Annotated[Number, between(0, 1e6)] = 0.0
    """The optimiser's weight decay. `adam` adds it to the gradient, and `adamw` decouples it."""
    keep_optimizer: bool = True
    """Whether the optimiser's state carries over into the next window. If false, each window starts a new one."""
    clip: Annotated[Positive | None, OrNone] = None
    """The largest gradient norm. By default, gradients are not clipped."""
    compile: Annotated[
        Literal["auto", "always", "never"],
        AnyCase,
        on_off_words(on="always", off="never"),
        NotInWindowKeys(),  # The keys hold whether the step really was compiled, as part of the runtime.
    ] = "auto"
    """Whether to compile the training step with torch.compile. With `auto`, sortsweep decides for each training."""
    precision: Annotated[Literal["float32", "tf32", "bfloat16"], AnyCase, AddedLater()] = "float32"
    """The precision of a training step's forward and backward passes. Weights, updates and scores stay in float32."""

    def ignored_names(self) -> set[str]:
        return set() if self.reuse_data else {"sequences"}


class Evaluation(Section):
    """The data that models are scored on. It is fixed within a sweep, so that the trials' scores compare."""

    validation: Count = 2000
    """The number of examples that score every window and rank the trials."""
    test: Annotated[Count, NotInWindowKeys()] = 10_000
    """The number of examples in the test set, which no search and no window sees."""
    per_pixel: Count = 4
    """The number of examples for each point of a heatmap."""
    seed: Seed = 0
    """The seed of the evaluation data. It is independent of the training seed."""
    batch_size: Annotated[Count | None, OrNone, AddedLater()] = None
    """The most examples that a model of yours is given at once when it is scored. By default sortsweep chooses."""


class TrainerRecipe(Recipe):
    """One training by the built-in trainer."""

    refusal = "cannot stand beside task.dials"

    task: TaskSection = TaskSection()
    model: ModelSection = ModelSection()
    training: TrainingSection = TrainingSection()
    curriculum: StepCurriculum = StepCurriculum()
    evaluation: Evaluation = Evaluation()

    @property
    def preset(self) -> "TrainerPreset":
        from sortsweep.trainer.preset import TrainerPreset

        return TrainerPreset(self)
