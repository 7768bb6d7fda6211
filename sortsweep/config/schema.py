"""Every key of a recipe. The defaults are the paper's experiment, and never change."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, model_validator

from sortsweep.config.fields import (
    MAX_WINDOWS,
    AnyCase,
    Bytes,
    Count,
    Name,
    Number,
    OrNone,
    PerWindow,
    Positive,
    Seed,
    Sha256,
    UnitVector,
    between,
    objective_name,
    optimizer_name,
)
from sortsweep.config.samplers import SAMPLERS
from sortsweep.results import Tree

PAPER_LAMBDAS = (1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4)
PAPER_ITERATIONS = 170

SPELLINGS = (
    ("lambdas", ("windows", "start", "end", "curve")),
    ("iterations", ("total_iterations", "tilt", "last_share")),
)
"""Each explicit key of `curriculum`, with the keys that generate it instead."""

ARGUMENTS = ("task.args", "model.args", "training.optimizer_args")
"""The keys that hold keyword arguments of any name."""

ONE, MANY = "<one>", "<many>"
_BY_SHAPE = Discriminator(lambda value: MANY if isinstance(value, list | tuple) else ONE)


def _keyword(true: str, false: str) -> BeforeValidator:
    """YAML reads `true` and `false` as booleans, and people also write `on` and `off`."""
    words = dict.fromkeys(["true", "on", "yes"], true) | dict.fromkeys(["false", "off", "no", "none"], false)
    return BeforeValidator(lambda value: words.get(str(value).lower(), value))


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class FileRef(Section):
    """A file that is too large or too binary to be part of a recipe."""

    path: str
    sha256: Sha256


Files = Annotated[Annotated[dict[str, str | FileRef], Tag(ONE)] | Annotated[list[str], Tag(MANY)], _BY_SHAPE]
"""Written as names or patterns. Filled in on reading, by relative name: a module's text, or a reference."""


class Task(Section):
    length: Annotated[Count, between(2, 4096)] = 10
    """n, the vectors in a sequence."""
    dim: Annotated[Count, between(1, 65536)] = 10
    """d, the size of a vector."""
    mu: Annotated[list[Annotated[Number, between(-1e12, 1e12)]], Field(min_length=2, max_length=2)] = [
        -10.0,
        10.0,
    ]
    """The range of a sequence's mean score."""
    sigma_min: Annotated[Positive, between(1e-30, 1e12)] = 1e-4
    """The target window's lambda."""
    sigma_max: Annotated[Positive, between(1e-30, 1e12)] = 5.0
    direction: Annotated[Annotated[Seed, Tag(ONE)] | Annotated[UnitVector, Tag(MANY)], _BY_SHAPE] = 0
    """The hidden direction: a seed, or the vector itself."""
    dtype: Annotated[Literal["float32", "float64"], AnyCase] = "float32"
    factory: Annotated[str | None, OrNone] = None
    """`my_task.py:build`, which gives a score rule or a whole task. The next three are as a model's."""
    args: Tree = {}
    source: str | None = None
    files: Files = {}
    data: Annotated[str | None, OrNone] = None
    """A .npz file of recorded sequences."""
    data_sha256: Sha256 | None = None
    """Filled in on reading."""


class Model(Section):
    stem: Annotated[Literal["mlp", "contrast"], AnyCase] = "mlp"
    body: Annotated[Literal["transformer", "cnn"], AnyCase] = "transformer"
    head: Annotated[Literal["vectors", "pointer", "rank"], AnyCase] = "vectors"
    norm: Annotated[Literal["post", "pre"], AnyCase] = "post"
    width: Annotated[Count, between(2, 10**6)] = 128
    layers: Annotated[Count, between(1, 1000)] = 10
    """Transformer layers, or the CNN's cycles of five blocks."""
    heads: Count = 4
    ff_width: Count = 32
    channels: Count = 4
    """Of the contrast stem."""
    factory: Annotated[str | None, OrNone] = None
    """`my_nets.py:build` or `package.module:build`; replaces all the keys above."""
    args: Tree = {}
    """The factory's keyword arguments."""
    source: str | None = None
    """The text of the factory's file. Filled in on reading, so that a recipe travels whole."""
    files: Files = {}
    """What that file imports or opens beside itself."""
    init: Annotated[str | None, OrNone] = None
    """A saved model whose weights training starts from."""
    init_sha256: Sha256 | None = None


Beta = Annotated[Number, Field(ge=0, lt=1)]
Share = Annotated[Number, between(0, 1)]


class Training(Section):
    loss: Annotated[Literal["weighted", "rmse"], AnyCase] = "weighted"
    lr: Positive = 5e-4
    lr_coupling: Annotated[Number, between(-4, 4)] = 0.0
    """p: a window's peak rate is lr * lambda ** p."""
    batch_size: Count = 1000
    sequences: Count = 500_000
    """In one iteration."""
    reuse_data: bool = True
    """One fixed set of sequences a window, rather than fresh ones for every step."""
    optimizer: Annotated[str, BeforeValidator(optimizer_name)] = "adam"
    """One of OPTIMIZERS, `my_optimiser.py:Class` or `package.module:Class`."""
    optimizer_source: str | None = None
    optimizer_files: Files = {}
    optimizer_args: Tree = {}
    """Further keyword arguments of the optimiser."""
    betas: Annotated[Annotated[list[Beta], Field(min_length=2, max_length=2)] | None, OrNone] = None
    """Default: the optimiser's own."""
    eps: Positive = 1e-12
    weight_decay: Annotated[Number, between(0, 1e6)] = 0.0
    keep_optimizer: bool = False
    """Carry the optimiser's state into the next window."""
    lr_schedule: Annotated[Literal["restart", "single", "hold"], AnyCase] = "restart"
    """Warm up and decay in each window; once over all of them; or hold the rate, and decay in the last."""
    warmup: Annotated[Share | None, OrNone] = None
    """A share of the window that warms up. Default: one iteration, at most a tenth."""
    decay: Annotated[Literal["cosine", "linear", "constant"], AnyCase] = "cosine"
    clip: Annotated[Positive | None, OrNone] = None
    """The largest gradient norm."""
    compile: Annotated[Literal["auto", "always", "never"], AnyCase, _keyword("always", "never")] = "auto"


Lambda = Annotated[Positive, between(1e-30, 1e12)]
Iterations = Annotated[Annotated[Count, Tag(ONE)] | Annotated[list[Count], PerWindow, Tag(MANY)], _BY_SHAPE]


class Curriculum(Section):
    """Keys of the spelling that is not in use are None."""

    lambdas: Annotated[list[Lambda], PerWindow] | None = None
    windows: Annotated[Count, between(1, MAX_WINDOWS)] | None = None
    start: Lambda | None = None
    end: Lambda | None = None
    """The last lambda. Default: the target's."""
    curve: Annotated[Positive, between(1e-3, 1e3)] | None = None
    """Above 1, the schedule lingers in the easy windows."""
    iterations: Iterations | None = None
    total_iterations: Count | None = None
    tilt: Annotated[Positive, between(1e-6, 1e6)] | None = None
    """The last window's share of the total over the first's."""
    last_share: Annotated[Positive, Field(lt=1)] | None = None
    """The last window's share of the total; `tilt` then spans the others."""
    lrs: Annotated[list[Positive], PerWindow] | None = None
    """Each window's peak rate, instead of `lr` and `lr_coupling`."""
    advance_at: Annotated[Annotated[Positive, Field(le=1)] | None, OrNone] = None
    """Leave a window, other than the last, once its own accuracy reaches this."""
    planned: Annotated[list[Count], PerWindow] | None = None
    """The iterations that the rate curve is laid out for, where `iterations` end windows sooner."""
    control: bool = False
    """Keep the windows, budgets and rates, but draw every window from the target."""

    @model_validator(mode="before")
    @classmethod
    def _complete_spelling(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        given = {key: value for key, value in data.items() if value is not None or key not in cls.model_fields}
        defaults: Tree = {}
        if given.keys() & {"windows", "start", "end", "curve"}:
            defaults |= {"windows": len(PAPER_LAMBDAS), "start": 1.0, "curve": 1.0}
        else:
            defaults["lambdas"] = list(PAPER_LAMBDAS)
        if given.keys() & {"total_iterations", "tilt", "last_share"}:
            defaults["tilt"] = 1.0
        else:
            defaults["iterations"] = PAPER_ITERATIONS
        return defaults | given

    @classmethod
    def schedule_keys(cls) -> set[str]:
        """The keys that lay out the windows. A schedule that is written anew replaces these, and keeps the others."""
        return set(cls.model_fields) - {"control", "advance_at"}

    @property
    def count(self) -> int:
        return self.windows or len(self.lambdas or ())


class Evaluation(Section):
    validation: Count = 2000
    """Sequences that score every window and rank the trials."""
    test: Count = 10_000
    """Sequences that no search sees."""
    per_pixel: Count = 4
    seed: Seed = 0
    """Independent of the training seed."""


class Recipe(Section):
    """One training, with no range left in it."""

    seed: Seed = 0
    """Of the weights and the training data."""
    task: Task = Task()
    model: Model = Model()
    training: Training = Training()
    curriculum: Curriculum = Curriculum()
    evaluation: Evaluation = Evaluation()

    def to_dict(self) -> Tree:
        """Every key, except those of a spelling, a factory or a file that is not in use."""
        data = self.model_dump()
        data["curriculum"] = self.curriculum.model_dump(exclude_none=True)
        for section, names in _OPTIONAL.items():
            kept = ("factory", "args", "source") if data[section].get("factory") else ()
            data[section] = {k: v for k, v in data[section].items() if v or k not in names or k in kept}
        return data


_OPTIONAL = {
    "task": ("factory", "args", "source", "files", "data", "data_sha256"),
    "model": ("factory", "args", "source", "files", "init", "init_sha256"),
    "training": ("optimizer_source", "optimizer_files"),
}


class Resources(Section):
    """What one trial gets."""

    cpus: Annotated[Positive, between(0.01, 4096)] = 1.0
    gpus: Annotated[
        Annotated[Literal["auto"], Tag(MANY)] | Annotated[Number, between(0, 1), Tag(ONE)],
        Discriminator(lambda value: MANY if value == "auto" else ONE),
        AnyCase,
    ] = "auto"


if TYPE_CHECKING:
    SamplerName = str
else:
    SamplerName = Literal[tuple(SAMPLERS)]

Objective = Annotated[str, BeforeValidator(objective_name)]
COSTS = ("flops", "parameters")


class Sweep(Section):
    name: Name | None = None
    """Default: the file's stem."""
    trials: Count | None = None
    """Default: 20, or the whole of a grid."""
    objective: Annotated[
        Annotated[Objective, Tag(ONE)] | Annotated[list[Objective], Field(min_length=1), Tag(MANY)], _BY_SHAPE
    ] = "accuracy"
    sampler: Annotated[SamplerName, AnyCase] = "tpe"
    pruning: Annotated[Literal["none", "asha", "median", "hopeless"], AnyCase, _keyword("hopeless", "none")] = "none"
    seed: Seed = 0
    """The sampler's."""
    seeds: Annotated[Count, between(1, 1000)] = 1
    """The most training seeds a trial gets. Only those that could still win get more than one."""
    start_from: list[Tree] = []
    """Points to try first; what a point leaves out is sampled."""
    parallel: Annotated[Count | None, OrNone] = None
    """The most trials at once. Default: all that fit, but under TPE a quarter of the trials, or 4."""
    resources: Resources = Resources()
    max_disk: Annotated[Bytes | None, OrNone] = None
    """For the weights that its trials store."""
    stall_seconds: Positive = 900.0
    """A worker that is silent for this long counts as hung."""

    @property
    def objectives(self) -> list[str]:
        return [self.objective] if isinstance(self.objective, str) else list(self.objective)

    @property
    def score(self) -> str:
        """The first objective that is not a cost."""
        return next(name for name in self.objectives if name not in COSTS)


class File(Recipe):
    sweep: Sweep = Sweep()
