"""Every key of a recipe and of a sweep. The defaults are the paper's experiment, and never change.

All that sortsweep knows about a key is declared on its field: its type, its default, its documentation, and the
markers of `markers.py`. To add a key:

1. Add a field with a docstring. With no marker, the key is written to every recipe, counts in every window key, and
   may be a range if its section is `Searchable`.
2. If the default behaves as sortsweep did without the key, mark it `AddedLater()`. Stored windows are then still
   found, and stored spaces and recipes are written as before.
3. Add any other marker that is true of the key.
"""

from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, model_validator
from pydantic.fields import FieldInfo

from sortsweep.config import dotted_keys
from sortsweep.config.fields import (
    MAX_WINDOWS,
    OPTIMIZERS,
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
    on_off_words,
    optimizer_name,
)
from sortsweep.config.markers import (
    AddedLater,
    FreeToChange,
    HoldsLambdas,
    IgnoredIf,
    InWindows,
    KeywordArguments,
    NamesCode,
    NamesFile,
    NotInWindowKeys,
    NotSearchable,
    OmittedWhenEmpty,
    Schedule,
    Searchable,
    SearchableItems,
    fields_by_key,
    marked_fields,
    marked_keys,
)
from sortsweep.config.samplers import SAMPLERS
from sortsweep.results import Tree

PAPER_LAMBDAS = (1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4)
PAPER_ITERATIONS = 170

COSTS = ("flops", "parameters")
"""The objectives that measure what a trial costs, and not how well it does."""

# Where a key takes one value or a list, the value's shape picks the branch of the union, so that pydantic reports the
# errors of that branch alone. These tags appear in an error's location, from which `validation.py` removes them.
ONE = "<one>"
MANY = "<many>"
_BY_SHAPE = Discriminator(lambda value: MANY if isinstance(value, list | tuple) else ONE)


class Section(BaseModel):
    """A group of keys. A section is immutable and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    def to_dict(self) -> Tree:
        """Return the keys as a file would have them: defaults filled in, and unused keys left out."""
        data = self.model_dump()
        for name, value in self:
            if self._is_unused(name):
                del data[name]
            elif isinstance(value, Section):
                data[name] = value.to_dict()
        return data

    def is_later_key_at_default(self, name: str) -> bool:
        """Return whether a key is marked `AddedLater` and has its default value."""
        if name not in marked_fields(type(self), AddedLater):
            return False
        default = type(self).model_fields[name].get_default(call_default_factory=True)
        return bool(getattr(self, name) == default)

    def _is_unused(self, name: str) -> bool:
        if self.is_later_key_at_default(name):
            return True
        value = getattr(self, name)
        if name in marked_fields(type(self), Schedule):
            return value is None
        marker = marked_fields(type(self), OmittedWhenEmpty).get(name)
        if marker is None or value:
            return False
        return marker.unless is None or not getattr(self, marker.unless)


class FileRef(Section):
    """A file that is too large or too binary to be part of a recipe."""

    path: str
    """Where the file was when the recipe was loaded."""
    sha256: Sha256
    """The hash of the file's content."""


Files = Annotated[Annotated[dict[str, str | FileRef], Tag(ONE)] | Annotated[list[str], Tag(MANY)], _BY_SHAPE]
"""A user writes a list of names or patterns. Loading replaces it with each file's text or reference, by name."""

Factory = Annotated[
    str | None, OrNone, NamesCode(source="source", files="files", args="args"), NotSearchable(), OmittedWhenEmpty()
]
Pair = Field(min_length=2, max_length=2)
Lambda = Annotated[Positive, between(1e-30, 1e12)]


class Task(Section):
    """What the model learns. The task is fixed within a sweep, so that the trials' scores compare."""

    length: Annotated[Count, between(2, 4096)] = 10
    """The number of vectors in a sequence, n."""
    dim: Annotated[Count, between(1, 65536)] = 10
    """The size of a vector, d."""
    mu: Annotated[list[Annotated[Number, between(-1e12, 1e12)]], Pair] = [-10.0, 10.0]
    """The lowest and the highest mean score of a sequence. The mean is drawn uniformly between them."""
    sigma_min: Lambda = 1e-4
    """The smallest spread of a sequence's scores. This is the lambda of the target, on which trials are scored."""
    sigma_max: Lambda = 5.0
    """The largest spread of a sequence's scores. A window draws spreads between its lambda and this value."""
    direction: Annotated[Annotated[Seed, Tag(ONE)] | Annotated[UnitVector, Tag(MANY)], _BY_SHAPE] = 0
    """The hidden direction that orders the vectors: a seed to draw it from, or a vector, which is normalised."""
    dtype: Annotated[Literal["float32", "float64"], AnyCase] = "float32"
    """The precision of the data and the model. float32 cannot resolve a very small `sigma_min`."""
    factory: Factory = None
    """Your own score rule or whole task, as `my_task.py:build` or `package.module:build`."""
    args: Annotated[Tree, KeywordArguments(), OmittedWhenEmpty(unless="factory")] = {}
    """The factory's keyword arguments. It is called as `build(length, dim, **args)`."""
    source: Annotated[str | None, OmittedWhenEmpty(unless="factory")] = None
    """The text of the factory's file. Loading fills it in, so that the recipe runs without the file."""
    files: Annotated[Files, OmittedWhenEmpty()] = {}
    """The modules and data files that the factory's file needs. List only those that loading does not find itself."""
    data: Annotated[str | None, OrNone, NamesFile(sha256="data_sha256"), OmittedWhenEmpty()] = None
    """A .npz file of recorded sequences to train on. Its shape gives `length` and `dim`."""
    data_sha256: Annotated[Sha256 | None, OmittedWhenEmpty()] = None
    """The hash of the `data` file. Loading fills it in."""


BuiltInOnly = IgnoredIf(lambda model: bool(model.factory))
TransformerOnly = IgnoredIf(lambda model: bool(model.factory) or model.body == "cnn")
ContrastStemOnly = IgnoredIf(lambda model: bool(model.factory) or model.stem == "mlp")


class Model(Section):
    """The network: a built-in stem, body and head, or your own factory."""

    stem: Annotated[Literal["mlp", "contrast"], AnyCase, BuiltInOnly] = "mlp"
    """How vectors enter the model: the paper's `mlp`, or `contrast`, which standardises across the sequence."""
    body: Annotated[Literal["transformer", "cnn"], AnyCase, BuiltInOnly] = "transformer"
    """The layers that mix a sequence's elements: a Transformer, or a CNN with dilated convolutions."""
    head: Annotated[Literal["vectors", "pointer", "rank"], AnyCase, BuiltInOnly] = "vectors"
    """The output: `vectors` predicts the sorted vectors, `pointer` mixes the inputs, `rank` sorts them by a score."""
    norm: Annotated[Literal["post", "pre"], AnyCase, TransformerOnly] = "post"
    """Whether the Transformer's LayerNorms follow or precede each branch. Use `pre` with the contrast stem."""
    width: Annotated[Count, between(2, 10**6), BuiltInOnly] = 128
    """The number of features for each element in the body."""
    layers: Annotated[Count, between(1, 1000), BuiltInOnly] = 10
    """The number of Transformer layers, or of the CNN's cycles of five blocks."""
    heads: Annotated[Count, TransformerOnly] = 4
    """The number of the Transformer's attention heads, which must divide `width`."""
    ff_width: Annotated[Count, TransformerOnly] = 32
    """The hidden size of the Transformer's feed-forward layers."""
    channels: Annotated[Count, ContrastStemOnly] = 4
    """The number of channels that the contrast stem projects each vector to."""
    factory: Factory = None
    """Your own model, as `my_nets.py:build` or `package.module:build`. The keys above are then ignored."""
    args: Annotated[Tree, KeywordArguments(), OmittedWhenEmpty(unless="factory")] = {}
    """The factory's keyword arguments, each of which may be a range. It is called as `build(length, dim, **args)`."""
    source: Annotated[str | None, OmittedWhenEmpty(unless="factory")] = None
    """The text of the factory's file. Loading fills it in, so that the recipe runs without the file."""
    files: Annotated[Files, OmittedWhenEmpty()] = {}
    """The modules and data files that the factory's file needs. List only those that loading does not find itself."""
    init: Annotated[str | None, OrNone, NamesFile(sha256="init_sha256", saved_model=True), OmittedWhenEmpty()] = None
    """A saved model, or its folder, whose weights training starts from."""
    init_sha256: Annotated[Sha256 | None, OmittedWhenEmpty()] = None
    """The hash of the `init` file. Loading fills it in."""


Beta = Annotated[Number, Field(ge=0, lt=1)]
Share = Annotated[Number, between(0, 1)]


class Training(Section):
    """The loss, the batches, the optimiser and the learning rate."""

    loss: Annotated[Literal["weighted", "rmse"], AnyCase] = "weighted"
    """`weighted` divides each sequence's error by that sequence's spread. `rmse` uses the whole batch's spread."""
    lr: Annotated[Positive, InWindows()] = 5e-4
    """The peak learning rate."""
    lr_coupling: Annotated[Number, between(-4, 4), InWindows()] = 0.0
    """How the rate follows the difficulty: a window's peak rate is `lr * lambda ** lr_coupling`."""
    batch_size: Count = 1000
    """The number of sequences in one optimiser step."""
    sequences: Count = 500_000
    """The number of sequences in one iteration, which therefore takes ceil(sequences / batch_size) steps."""
    reuse_data: bool = True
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
    betas: Annotated[Annotated[list[Beta], Pair] | None, OrNone, SearchableItems()] = None
    """The decay rates of the optimiser's two running averages. The default is the optimiser's own."""
    eps: Positive = 1e-12
    """The term that the optimiser adds to its denominator."""
    weight_decay: Annotated[Number, between(0, 1e6)] = 0.0
    """The optimiser's weight decay. `adam` adds it to the gradient, and `adamw` decouples it."""
    keep_optimizer: bool = False
    """Whether the optimiser's state carries over into the next window. If false, each window starts a new one."""
    lr_schedule: Annotated[Literal["restart", "single", "hold"], AnyCase, InWindows()] = "restart"
    """How the rate runs over the windows.

    `restart` warms up and decays in each window. `single` does so once, over all windows. `hold` warms up in the
    first window, holds the rate, and decays in the last.
    """
    warmup: Annotated[Share | None, OrNone, InWindows()] = None
    """The share of a window in which the rate rises to its peak. The default is one iteration, and at most a tenth."""
    decay: Annotated[Literal["cosine", "linear", "constant"], AnyCase, InWindows()] = "cosine"
    """The shape of the rate after the warm-up. `cosine` and `linear` fall to zero."""
    clip: Annotated[Positive | None, OrNone] = None
    """The largest gradient norm. By default, gradients are not clipped."""
    compile: Annotated[
        Literal["auto", "always", "never"],
        AnyCase,
        on_off_words(on="always", off="never"),
        NotInWindowKeys(),  # The keys hold whether the step really was compiled, as part of the runtime.
    ] = "auto"
    """Whether to compile the training step with torch.compile. With `auto`, sortsweep decides for each training."""


Tilt = Annotated[Positive, between(1e-6, 1e6)]
Iterations = Annotated[Annotated[Count, Tag(ONE)] | Annotated[list[Count], PerWindow, Tag(MANY)], _BY_SHAPE]


class Curriculum(Section):
    """The windows that a training passes through.

    The lambdas and the iterations can each be written explicitly or be generated by a formula. The keys of the
    spelling that is not in use are None.
    """

    lambdas: Annotated[
        Annotated[list[Lambda], PerWindow] | None, Schedule(default=PAPER_LAMBDAS), HoldsLambdas(), SearchableItems()
    ] = None
    """Each window's lambda, the smallest spread that it draws. A lower lambda is harder. The default is the paper's."""
    windows: Annotated[
        Annotated[Count, between(1, MAX_WINDOWS)] | None, Schedule(generates="lambdas", default=len(PAPER_LAMBDAS))
    ] = None
    """The number of windows, whose lambdas then run from `start` to `end`. Use it instead of `lambdas`."""
    start: Annotated[Lambda | None, Schedule(generates="lambdas", default=1.0), HoldsLambdas()] = None
    """The first window's lambda."""
    end: Annotated[Lambda | None, Schedule(generates="lambdas"), HoldsLambdas()] = None
    """The last window's lambda. The default is the target's, `task.sigma_min`."""
    curve: Annotated[Annotated[Positive, between(1e-3, 1e3)] | None, Schedule(generates="lambdas", default=1.0)] = None
    """How the lambdas are spaced. At 1 they fall geometrically, and above 1 they linger in the easy windows."""
    iterations: Annotated[Iterations | None, Schedule(default=PAPER_ITERATIONS), SearchableItems()] = None
    """The iterations of each window, as one number for all of them or as a list."""
    total_iterations: Annotated[Count | None, Schedule(generates="iterations")] = None
    """The iterations of all windows together. Use it instead of `iterations`. The default is 170 for each window."""
    tilt: Annotated[Tilt | None, Schedule(generates="iterations", default=1.0)] = None
    """The last window's iterations divided by the first's. The windows between them follow geometrically."""
    last_share: Annotated[Annotated[Positive, Field(lt=1)] | None, Schedule(generates="iterations")] = None
    """The last window's share of the total. `tilt` then spans the other windows."""
    lrs: Annotated[Annotated[list[Positive], PerWindow] | None, Schedule(), SearchableItems()] = None
    """Each window's peak learning rate. The list replaces `training.lr` and `training.lr_coupling`."""
    advance_at: Annotated[Annotated[Positive, Field(le=1)] | None, OrNone, InWindows(), OmittedWhenEmpty()] = None
    """A window ends early once its own accuracy reaches this value. The last window always runs to its end."""
    planned: Annotated[
        Annotated[list[Count], PerWindow] | None, Schedule(dropped_with="iterations"), NotSearchable()
    ] = None
    """The iterations that the rate curve is laid out for, where `iterations` ends windows sooner.

    sortsweep writes this key so that a training whose windows ended early can be replayed.
    """
    control: Annotated[bool, InWindows()] = False
    """Whether to draw every window from the target. Budgets and rates stay, so this is the curriculum's control."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in_spellings(cls, data: Any) -> Any:
        """Add the defaults of the spellings that are in use. A schedule key that is None counts as left out."""
        if not isinstance(data, dict):
            return data
        markers = marked_fields(cls, Schedule)
        given = {name: value for name, value in data.items() if value is not None or name not in markers}
        defaults: Tree = {}
        for explicit, generators in cls.spellings().items():
            in_use = generators if given.keys() & generators else [explicit]
            defaults |= {name: markers[name].default for name in in_use}
        return defaults | given

    @classmethod
    @cache
    def spellings(cls) -> dict[str, list[str]]:
        """Return each explicit key, with the keys that can generate its values instead."""
        spellings: dict[str, list[str]] = {}
        for name, marker in marked_fields(cls, Schedule).items():
            if marker.generates:
                spellings.setdefault(marker.generates, []).append(name)
        return spellings

    @classmethod
    def schedule_keys(cls) -> set[str]:
        """Return the keys that lay out the windows. A schedule that is written anew replaces these keys only."""
        return set(marked_fields(cls, Schedule))

    @property
    def count(self) -> int:
        """The number of windows."""
        return self.windows or len(self.lambdas or ())


class Evaluation(Section):
    """The data that models are scored on. It is fixed within a sweep, so that the trials' scores compare."""

    validation: Count = 2000
    """The number of sequences that score every window and rank the trials."""
    test: Annotated[Count, NotInWindowKeys()] = 10_000
    """The number of sequences in the test set, which no search and no window sees."""
    per_pixel: Count = 4
    """The number of sequences for each point of a heatmap."""
    seed: Seed = 0
    """The seed of the evaluation data. It is independent of the training seed."""


class Recipe(Section):
    """One training, with no range left in it."""

    seed: Seed = 0
    """The seed of the initial weights and of the training data."""
    task: Task = Task()
    """What the model learns."""
    model: Annotated[Model, Searchable()] = Model()
    """The network."""
    training: Annotated[Training, Searchable()] = Training()
    """The loss, the batches, the optimiser and the learning rate."""
    curriculum: Annotated[Curriculum, Searchable()] = Curriculum()
    """The windows that the training passes through."""
    evaluation: Evaluation = Evaluation()
    """The data that the model is scored on."""


class Resources(Section):
    """What Ray reserves for one trial."""

    cpus: Annotated[Positive, between(0.01, 4096)] = 1.0
    """The number of CPU cores. A fraction lets several trials share a core."""
    gpus: Annotated[
        Annotated[Literal["auto"], Tag(MANY)] | Annotated[Number, between(0, 1), Tag(ONE)],
        Discriminator(lambda value: MANY if value == "auto" else ONE),
        AnyCase,
    ] = "auto"
    """The share of one GPU, from 0 to 1. With `auto`, sortsweep chooses a share if there is a GPU."""


if TYPE_CHECKING:
    SamplerName = str
else:
    SamplerName = Literal[tuple(SAMPLERS)]

Objective = Annotated[str, BeforeValidator(objective_name)]


class Sweep(Section):
    """How a search space is searched."""

    name: Annotated[Name | None, FreeToChange()] = None
    """The name of the sweep and of its folder. The default is the file's name without its ending."""
    trials: Annotated[Count | None, FreeToChange()] = None
    """The number of trials. The default is 20, or the whole of a grid."""
    objective: Annotated[
        Annotated[Objective, Tag(ONE)] | Annotated[list[Objective], Field(min_length=1), Tag(MANY)], _BY_SHAPE
    ] = "accuracy"
    """What ranks the trials: `accuracy`, `error`, `precision_limit`, or your task's `min:NAME` or `max:NAME`.

    A list, which may also hold `flops` or `parameters`, gives a Pareto front.
    """
    sampler: Annotated[SamplerName, AnyCase] = "tpe"
    """How trials are proposed: `tpe`, `branch`, `random` or `grid`. A grid needs finite ranges."""
    pruning: Annotated[
        Literal["none", "asha", "median", "hopeless"], AnyCase, on_off_words(on="hopeless", off="none")
    ] = "none"
    """The rule that stops poor trials early. Pruning needs a single objective."""
    seed: Seed = 0
    """The seed of the sampler."""
    seeds: Annotated[Count, between(1, 1000), FreeToChange()] = 1
    """The most training seeds that a trial gets. Only trials that could still win get more than one."""
    start_from: list[Tree] = []
    """Points to try first, each by dotted key. What a point leaves out is sampled."""
    parallel: Annotated[Count | None, OrNone, FreeToChange()] = None
    """The most trials at once. The default is all that fit, but under TPE a quarter of the trials, or 4."""
    resources: Annotated[Resources, FreeToChange()] = Resources()
    """What Ray reserves for one trial."""
    max_disk: Annotated[Bytes | None, OrNone, FreeToChange()] = None
    """The most disk space for the weights that the trials store, such as `20GB`. By default there is no cap."""
    stall_seconds: Annotated[Positive, FreeToChange()] = 900.0
    """A worker that is silent for this many seconds counts as hung."""

    @property
    def objectives(self) -> list[str]:
        """The objectives as a list, even if there is only one."""
        return [self.objective] if isinstance(self.objective, str) else list(self.objective)

    @property
    def score(self) -> str:
        """The first objective that is not a cost."""
        return next(name for name in self.objectives if name not in COSTS)


class File(Recipe):
    """All that a file may hold: a recipe, and how to search it."""

    sweep: Sweep = Sweep()
    """How the ranges in the file are searched."""


# Questions about a dotted key, answered from the markers.


def known_keys() -> dict[str, FieldInfo]:
    """Return the pydantic field of every dotted key, sections included."""
    return fields_by_key(File)


def is_argument(key: str) -> bool:
    """Return whether a key lies beneath one that holds keyword arguments, as `model.args.hidden` does."""
    return any(key.startswith(f"{parent}.") for parent in marked_keys(File, KeywordArguments))


def is_searchable(key: str) -> bool:
    """Return whether a key may be a range."""
    section, dot, _ = key.partition(".")
    if not dot or section not in marked_keys(File, Searchable):
        return False
    # A mapping of arguments is no range as a whole, and a file is read once for all trials.
    is_fixed = any(key in marked_keys(File, kind) for kind in (NotSearchable, KeywordArguments, NamesFile))
    return not is_fixed and key not in _file_content_keys()


def file_list_keys() -> list[str]:
    """Return the keys that hold the files which some code needs, such as `model.files`."""
    return [dotted_keys.sibling(key, marker.files) for key, marker in marked_keys(File, NamesCode).items()]


def holds_file_content(dotted_key: str) -> bool:
    """Return whether a key, or a key above it, holds a file's text, the files of some code, or a file's sha256."""
    return any(dotted_keys.is_within(dotted_key, parent) for parent in _file_content_keys())


def holds_file_path(key: str) -> bool:
    """Return whether a key holds only the place of a file whose content another key identifies."""
    if key in marked_keys(File, NamesFile):
        return True
    reference, _, last = key.rpartition(".")
    return last == "path" and any(reference.startswith(f"{parent}.") for parent in file_list_keys())


def is_free_to_change(key: str) -> bool:
    """Return whether a key may differ when a sweep is resumed."""
    return any(dotted_keys.is_within(key, parent) for parent in marked_keys(File, FreeToChange))


@cache
def _file_content_keys() -> list[str]:
    sources = [dotted_keys.sibling(key, marker.source) for key, marker in marked_keys(File, NamesCode).items()]
    hashes = [dotted_keys.sibling(key, marker.sha256) for key, marker in marked_keys(File, NamesFile).items()]
    return [*sources, *file_list_keys(), *hashes]
