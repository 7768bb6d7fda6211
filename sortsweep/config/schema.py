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
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, model_validator
from pydantic.fields import FieldInfo

from sortsweep.config import dotted_keys
from sortsweep.config.fields import (
    MAX_WINDOWS,
    OPTIMIZERS,
    AnyCase,
    Bytes,
    Count,
    DialName,
    IntOrFloat,
    Name,
    Number,
    OrNone,
    PerWindow,
    Positive,
    Seed,
    Sha256,
    UnitVector,
    between,
    dial_ends,
    objective_name,
    on_off_words,
    optimizer_name,
)
from sortsweep.config.markers import (
    AddedLater,
    ByDial,
    DefaultWithDials,
    FreeToChange,
    HoldsLambdas,
    IgnoredIf,
    InWindows,
    KeywordArguments,
    LambdaTasksOnly,
    LaysOutSchedule,
    NamedDialsOnly,
    NamesCode,
    NamesFile,
    NotInWindowKeys,
    NotSearchable,
    OmittedWhenEmpty,
    Part,
    Searchable,
    SearchableItems,
    fields_by_key,
    marked_fields,
    marked_keys,
)
from sortsweep.config.objective import Objective
from sortsweep.config.samplers import SAMPLERS
from sortsweep.results import Tree

PAPER_LAMBDAS = (1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4)
PAPER_ITERATIONS = 170
MIN_LAMBDA = 1e-30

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
        if name in marked_fields(type(self), LaysOutSchedule):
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
Lambda = Annotated[Positive, between(MIN_LAMBDA, 1e12)]


ForSorting = LambdaTasksOnly("It is for the sorting task. Remove it")


class DialEnds(Section):
    """The range of one dial. It takes whole numbers if both ends are written as whole numbers."""

    easy: IntOrFloat
    """The value of the easiest examples, where a curriculum starts."""
    target: IntOrFloat
    """The value at which trials are scored, where a curriculum ends. It may be above or below `easy`."""
    log: bool = False
    """Whether windows are spaced on a log scale. Both ends must then be positive."""


class Task(Section):
    """What the model learns. The task is fixed within a sweep, so that the trials' scores compare."""

    length: Annotated[Count, between(2, 4096), ForSorting] = 10
    """The number of vectors in a sequence, n."""
    dim: Annotated[Count, between(1, 65536), ForSorting] = 10
    """The size of a vector, d."""
    mu: Annotated[list[Annotated[Number, between(-1e12, 1e12)]], Pair, ForSorting] = [-10.0, 10.0]
    """The lowest and the highest mean score of a sequence. The mean is drawn uniformly between them."""
    sigma_min: Annotated[Lambda, LambdaTasksOnly("Give each dial a `target`")] = 1e-4
    """The smallest spread of a sequence's scores. This is the lambda of the target, on which trials are scored."""
    sigma_max: Annotated[Lambda, LambdaTasksOnly("Give each dial an `easy` end")] = 5.0
    """The largest spread of a sequence's scores. A window draws spreads between its lambda and this value."""
    direction: Annotated[Annotated[Seed, Tag(ONE)] | Annotated[UnitVector, Tag(MANY)], _BY_SHAPE, ForSorting] = 0
    """The hidden direction that orders the vectors: a seed to draw it from, or a vector, which is normalised."""
    dtype: Annotated[Literal["float32", "float64"], AnyCase] = "float32"
    """The precision of the data and the model. float32 cannot resolve a very small `sigma_min`."""
    factory: Factory = None
    """Your own score rule or whole task, as `my_task.py:build` or `package.module:build`."""
    dials: Annotated[dict[DialName, Annotated[DialEnds, BeforeValidator(dial_ends)]], AddedLater()] = {}
    """The numbers that set how hard your task's examples are, by name. Without this key, the one dial is λ."""
    args: Annotated[Tree, KeywordArguments(), OmittedWhenEmpty(unless="factory")] = {}
    """The factory's keyword arguments. Without `dials`, it gets `length` and `dim` before them."""
    source: Annotated[str | None, OmittedWhenEmpty(unless="factory")] = None
    """The text of the factory's file. Loading fills it in, so that the recipe runs without the file."""
    files: Annotated[Files, OmittedWhenEmpty()] = {}
    """The modules and data files that the factory's file needs. List only those that loading does not find itself."""
    data: Annotated[str | None, OrNone, NamesFile(sha256="data_sha256"), OmittedWhenEmpty(), ForSorting] = None
    """A .npz file of recorded sequences to train on. Its shape gives `length` and `dim`."""
    data_sha256: Annotated[Sha256 | None, OmittedWhenEmpty()] = None
    """The hash of the `data` file. Loading fills it in."""

    @property
    def is_papers(self) -> bool:
        """Whether this is the paper's own task, and not the user's code or data."""
        return not (self.factory or self.data)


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
    """The factory's keyword arguments, which may be ranges. Without `task.dials`, `length` and `dim` come first."""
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

    loss: Annotated[Literal["weighted", "rmse"], AnyCase, LambdaTasksOnly("Give your task a method `loss`")] = (
        "weighted"
    )
    """`weighted` divides each sequence's error by that sequence's spread. `rmse` uses the whole batch's spread."""
    lr: Annotated[Positive, InWindows(), DefaultWithDials(1e-3)] = 5e-4
    """The peak learning rate."""
    lr_coupling: Annotated[
        Number, between(-4, 4), InWindows(), LambdaTasksOnly("List the rates under curriculum.lrs")
    ] = 0.0
    """How the rate follows the difficulty: a window's peak rate is `lr * lambda ** lr_coupling`."""
    batch_size: Annotated[Count, DefaultWithDials(64)] = 1000
    """The number of examples in one optimiser step."""
    sequences: Count = 500_000
    """The number of sequences in one iteration, which therefore takes ceil(sequences / batch_size) steps."""
    reuse_data: Annotated[bool, DefaultWithDials(False)] = True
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
    eps: Annotated[Positive, DefaultWithDials(1e-8)] = 1e-12
    """The term that the optimiser adds to its denominator."""
    weight_decay: Annotated[Number, between(0, 1e6)] = 0.0
    """The optimiser's weight decay. `adam` adds it to the gradient, and `adamw` decouples it."""
    keep_optimizer: Annotated[bool, DefaultWithDials(True)] = False
    """Whether the optimiser's state carries over into the next window. If false, each window starts a new one."""
    lr_schedule: Annotated[Literal["restart", "single", "hold"], AnyCase, InWindows(), DefaultWithDials("single")] = (
        "restart"
    )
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
    precision: Annotated[Literal["float32", "tf32", "bfloat16"], AnyCase, AddedLater()] = "float32"
    """The precision of a training step's forward and backward passes. Weights, updates and scores stay in float32."""


ObjectiveName = Annotated[str, BeforeValidator(objective_name)]
Tilt = Annotated[Positive, between(1e-6, 1e6)]
Iterations = Annotated[Annotated[Count, Tag(ONE)] | Annotated[list[Count], PerWindow, Tag(MANY)], _BY_SHAPE]


_ONE_OR_BY_DIAL = Discriminator(lambda value: MANY if isinstance(value, dict) else ONE)
Curve = Annotated[Positive, between(1e-3, 1e3)]
Curves = Annotated[Annotated[Curve, Tag(ONE)] | Annotated[dict[str, Curve], Tag(MANY)], _ONE_OR_BY_DIAL]
Starts = Annotated[Annotated[Number, Tag(ONE)] | Annotated[dict[str, Number], Tag(MANY)], _ONE_OR_BY_DIAL]


class Curriculum(Section):
    """The windows that a training passes through.

    Their difficulties and their lengths can each be listed, or be generated by a formula. The keys of the spelling
    that is not in use are None.
    """

    lambdas: Annotated[
        Annotated[list[Lambda], PerWindow] | None,
        LaysOutSchedule(lists="difficulty", default=PAPER_LAMBDAS),
        LambdaTasksOnly("List each dial's values, as in `dials: {digits: [1, 2, 4]}`"),
        HoldsLambdas(),
        SearchableItems(),
    ] = None
    """Each window's lambda, the smallest spread that it draws. A lower lambda is harder. The default is the paper's."""
    dials: Annotated[
        Annotated[dict[str, Annotated[list[IntOrFloat], PerWindow]], Field(min_length=1)] | None,
        LaysOutSchedule(lists="difficulty"),
        NamedDialsOnly("Write `lambdas`, or name the dials under task.dials"),
        ByDial(holds_dial_values=True),
    ] = None
    """Each dial's value in each window, by the dial's name. A dial that is left out stays at its target."""
    windows: Annotated[
        Annotated[Count, between(1, MAX_WINDOWS)] | None,
        LaysOutSchedule(generates="difficulty", default=len(PAPER_LAMBDAS)),
        DefaultWithDials(4),
    ] = None
    """The number of windows, in which each dial then runs from `start` to its target."""
    start: Annotated[
        Starts | None,
        LaysOutSchedule(generates="difficulty", default=1.0),
        DefaultWithDials(None),
        HoldsLambdas(),
        ByDial(holds_dial_values=True),
    ] = None
    """The dial's value in the first window, or several by name. The default is the dial's `easy` end, or 1 for λ."""
    end: Annotated[
        Lambda | None,
        LaysOutSchedule(generates="difficulty"),
        LambdaTasksOnly("A dial ends at its target, unless you list its values under `dials`"),
        HoldsLambdas(),
    ] = None
    """The last window's lambda. The default is the target's, `task.sigma_min`."""
    curve: Annotated[
        Curves | None, LaysOutSchedule(generates="difficulty", default=1.0), ByDial(holds_dial_values=False)
    ] = None
    """How the windows are spaced, for all dials or by name. At 1 the steps are even, and above 1 they start slowly."""
    iterations: Annotated[
        Iterations | None,
        LaysOutSchedule(lists="length", default=PAPER_ITERATIONS),
        LambdaTasksOnly("Write `steps`"),
        SearchableItems(),
    ] = None
    """The iterations of each window, as one number for all of them or as a list."""
    total_iterations: Annotated[
        Count | None, LaysOutSchedule(generates="length", is_total=True), LambdaTasksOnly("Write `total_steps`")
    ] = None
    """The iterations of all windows together. Use it instead of `iterations`. The default is 170 for each window."""
    steps: Annotated[
        Iterations | None, LaysOutSchedule(lists="length"), NamedDialsOnly("Write `iterations`"), SearchableItems()
    ] = None
    """The optimiser steps of each window, as one number for all of them or as a list."""
    total_steps: Annotated[
        Count | None,
        LaysOutSchedule(generates="length", is_total=True),
        NamedDialsOnly("Write `total_iterations`"),
        DefaultWithDials(1000),
    ] = None
    """The optimiser steps of all windows together. Use it instead of `steps`."""
    total_flops: Annotated[Positive | None, LaysOutSchedule(generates="length", is_total=True)] = None
    """The most FLOPs of all windows together, so that a larger model gets fewer steps. It replaces the other totals."""
    tilt: Annotated[Tilt | None, LaysOutSchedule(generates="length", default=1.0)] = None
    """The last window's length divided by the first's. The windows between them follow geometrically."""
    last_share: Annotated[Annotated[Positive, Field(lt=1)] | None, LaysOutSchedule(generates="length")] = None
    """The last window's share of the total. `tilt` then spans the other windows."""
    lrs: Annotated[Annotated[list[Positive], PerWindow] | None, LaysOutSchedule(), SearchableItems()] = None
    """Each window's peak learning rate. The list replaces `training.lr` and `training.lr_coupling`."""
    advance_at: Annotated[Positive | None, OrNone, InWindows(), OmittedWhenEmpty()] = None
    """A window ends early once its own `advance_on` score reaches this value. The last window runs to its end."""
    advance_on: Annotated[ObjectiveName, AddedLater()] = "accuracy"
    """The metric that `advance_at` reads, written like an objective: `accuracy`, `min:loss` or `max:NAME`."""
    replay: Annotated[Annotated[Number, Field(ge=0, lt=1)], AddedLater()] = 0.0
    """The share of a window's batches that are drawn from the earlier windows, which take turns."""
    order: Annotated[
        Literal["easy_first", "hard_first", "random"],
        AnyCase,
        NamedDialsOnly("It is for datasets. Remove it", dial="share"),
        AddedLater(),
    ] = "easy_first"
    """The order in which a dataset's training examples are opened as the dial `share` grows."""
    planned: Annotated[
        Annotated[list[Count], PerWindow] | None, LaysOutSchedule(dropped_with="length"), NotSearchable()
    ] = None
    """The iterations that the rate curve is laid out for, where `iterations` ends windows sooner.

    sortsweep writes this key so that a training whose windows ended early can be replayed.
    """
    control: Annotated[bool, InWindows()] = False
    """Whether to draw every window from the target. Budgets and rates stay, so this is the curriculum's control."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in_spellings(cls, data: Any) -> Any:
        """Add the defaults of the spellings that are in use. Steps, in place of iterations, mean named dials."""
        if not isinstance(data, dict) or data.get("total_flops") is not None:
            return data  # FLOPs do not tell the kind of task, so `Recipe` adds the defaults.
        has_named_dials = data.get("steps") is not None or data.get("total_steps") is not None
        return cls.with_schedule_defaults(data, has_named_dials)

    @classmethod
    def with_schedule_defaults(cls, data: Tree, has_named_dials: bool) -> Tree:
        """Return a curriculum's keys with the schedule's defaults. A schedule key that is None counts as left out."""
        markers = marked_fields(cls, LaysOutSchedule)
        given = {name: value for name, value in data.items() if value is not None or name not in markers}
        other_defaults = marked_fields(cls, DefaultWithDials) if has_named_dials else {}
        defaults: Tree = {}
        for listing_keys, generating_keys in cls.spellings().values():
            if given.keys() & generating_keys:
                in_use = generating_keys
            elif given.keys() & listing_keys:
                in_use = []
            else:
                in_use = generating_keys if has_named_dials else listing_keys
            for name in in_use:
                defaults[name] = other_defaults[name].value if name in other_defaults else markers[name].default
        if "total_flops" in given:
            defaults.pop("total_steps", None)
        return defaults | given

    @classmethod
    @cache
    def spellings(cls) -> dict[Part, tuple[list[str], list[str]]]:
        """Return, for each part of the schedule, the keys that list its values and the keys that generate them."""
        markers = marked_fields(cls, LaysOutSchedule)
        return {
            part: (
                [name for name, marker in markers.items() if marker.lists == part],
                [name for name, marker in markers.items() if marker.generates == part],
            )
            for part in get_args(Part)
        }

    @classmethod
    def schedule_keys(cls) -> set[str]:
        """Return the keys that lay out the windows. A schedule that is written anew replaces these keys only."""
        return set(marked_fields(cls, LaysOutSchedule))

    @property
    def count(self) -> int:
        """The number of windows."""
        if self.dials:
            return max(len(values) for values in self.dials.values())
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
    batch_size: Annotated[Count | None, OrNone, AddedLater()] = None
    """The most examples that a model of yours is given at once when it is scored. By default sortsweep chooses."""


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

    @model_validator(mode="before")
    @classmethod
    def _fill_in_defaults_of_task(cls, data: Any) -> Any:
        """Add the defaults that depend on the task. With named dials, they suit a general task, and not the paper's."""
        if not isinstance(data, dict):
            return data
        data = dict(data)
        has_named_dials = isinstance(data.get("task"), dict) and bool(data["task"].get("dials"))
        other_defaults = marked_keys(cls, DefaultWithDials) if has_named_dials else {}
        for key, marker in other_defaults.items():
            section, name = key.split(".")
            if section != "curriculum" and isinstance(data.setdefault(section, {}), dict):
                data[section] = {name: marker.value} | data[section]
        if isinstance(data.setdefault("curriculum", {}), dict):
            data["curriculum"] = Curriculum.with_schedule_defaults(data["curriculum"], has_named_dials)
        return data

    def to_dict(self) -> Tree:
        """Return the keys as a file would have them. A task with named dials has none that are about sorting."""
        data = super().to_dict()
        if self.task.dials:
            unused = [*marked_keys(Recipe, LambdaTasksOnly), *marked_keys(Recipe, IgnoredIf)]
            if self.ignores_sequences:
                unused.append("training.sequences")
            for key in unused:
                section, name = key.split(".")
                data[section].pop(name, None)
        return data

    @property
    def ignores_sequences(self) -> bool:
        """Whether `training.sequences` has no effect. With named dials, it only sizes the set that is reused."""
        return bool(self.task.dials) and not self.training.reuse_data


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


class Sweep(Section):
    """How a search space is searched."""

    name: Annotated[Name | None, FreeToChange()] = None
    """The name of the sweep and of its folder. The default is the file's name without its ending."""
    trials: Annotated[Count | None, FreeToChange()] = None
    """The number of trials. The default is 20, or the whole of a grid."""
    objective: Annotated[
        Annotated[ObjectiveName, Tag(ONE)] | Annotated[list[ObjectiveName], Field(min_length=1), Tag(MANY)],
        _BY_SHAPE,
        DefaultWithDials("min:loss"),
    ] = "accuracy"
    """What ranks the trials: `accuracy`, `error`, `precision_limit`, or your task's `min:NAME` or `max:NAME`.

    A list, which may also hold `flops` or `parameters`, gives a Pareto front.
    """
    ranges: Annotated[Literal["written", "auto"], AnyCase, AddedLater()] = "written"
    """With `auto`, the keys of the schedule and the learning rate that the file leaves out get ranges.

    Loading replaces this key with those ranges.
    """
    sampler: Annotated[SamplerName, AnyCase] = "tpe"
    """How trials are proposed. `samplers.py` lists the choices. A grid needs finite ranges."""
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
    def main_objective(self) -> Objective:
        """The first objective that is not a cost."""
        return Objective.main(self.objectives)

    @property
    def reported_objective(self) -> Objective:
        """The objective whose metric the sweep's curves, tables and verdicts show."""
        return Objective.reported(self.objectives)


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
