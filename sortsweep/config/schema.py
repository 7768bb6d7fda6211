"""The keys that every recipe has, and the keys of a sweep.

Each kind of recipe adds its own keys in a subclass of `Recipe`, which `RECIPE_CLASSES` names. All that sortsweep knows
about a key is declared on its field: its type, its default, its documentation, and the markers of `markers.py`.
docs/contributing.md says how to add one.
"""

from abc import abstractmethod
from functools import cache
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, TypeVar, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Discriminator, Field, Tag, model_validator

from sortsweep.config import dotted_keys
from sortsweep.config.dials import SHARE, Dial, DialValues
from sortsweep.config.fields import (
    MAX_DIALS,
    MAX_WINDOWS,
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
    between,
    dial_ends,
    objective_name,
    on_off_words,
    to_integer,
)
from sortsweep.config.markers import (
    AddedLater,
    ByDial,
    FreeToChange,
    Instead,
    LaysOutSchedule,
    NamesCode,
    NotInWindowKeys,
    NotSearchable,
    OmittedWhenEmpty,
    Part,
    marked_fields,
)
from sortsweep.config.objective import Objective
from sortsweep.config.samplers import SAMPLERS
from sortsweep.results import Tree

RECIPE_CLASSES = {
    "loop": "sortsweep.loops.schema:LoopRecipe",
    "task.dials": "sortsweep.trainer.schema:TrainerRecipe",
    "": "sortsweep.sorting.schema:SortingRecipe",
}
"""The kinds of recipe. A file is of the first kind whose key it has, and otherwise of the last.

This table is the only place where the core names the packages that train.
"""

# Where a key takes one value or a list, the value's shape picks the branch of the union, so that pydantic reports the
# errors of that branch alone. These tags appear in an error's location, from which `validation.py` removes them.
ONE = "<one>"
MANY = "<many>"
BY_SHAPE = Discriminator(lambda value: MANY if isinstance(value, list | tuple) else ONE)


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

    def ignored_names(self) -> set[str]:
        """Return the keys that the section's other keys leave without effect. They do not count in window keys."""
        return set()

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


Files = Annotated[Annotated[dict[str, str | FileRef], Tag(ONE)] | Annotated[list[str], Tag(MANY)], BY_SHAPE]
"""A user writes a list of names or patterns. Loading replaces it with each file's text or reference, by name."""

Factory = Annotated[
    str | None, OrNone, NamesCode(source="source", files="files", args="args"), NotSearchable(), OmittedWhenEmpty()
]
Pair = Field(min_length=2, max_length=2)


class DialEnds(Section):
    """The range of one dial. It takes whole numbers if both ends are written as whole numbers."""

    easy: IntOrFloat
    """The value of the easiest examples, where a curriculum starts."""
    target: IntOrFloat
    """The value at which trials are scored, where a curriculum ends. It may be above or below `easy`."""
    log: bool = False
    """Whether windows are spaced on a log scale. Both ends must then be positive."""
    values: Annotated[list[IntOrFloat] | None, Field(max_length=MAX_WINDOWS, exclude_if=lambda values: not values)] = (
        None
    )
    """The only values that the dial takes, among which are both ends. Windows then go evenly through this list."""

    def to_dict(self) -> Tree:
        return self.model_dump()


class Task(Section):
    """What is learnt. The task is fixed within a sweep, so that the trials' scores compare."""

    dial_keys: ClassVar[tuple[str, ...]] = ("dials",)
    """The keys from which the dials follow."""

    dials: Annotated[
        dict[DialName, Annotated[DialEnds, BeforeValidator(dial_ends)]], Field(max_length=MAX_DIALS), AddedLater()
    ] = {}
    """The numbers that set how hard the task's examples are, by name."""

    def all_dials(self) -> list[Dial]:
        """Return the task's dials, in the order in which the file names them."""
        dials = []
        for name, ends in self.dials.items():
            whole = all(isinstance(value, int) for value in [ends.easy, ends.target, *(ends.values or ())])
            number = int if whole and name != SHARE else float
            values = tuple(sorted({number(value) for value in ends.values or ()}))
            dials.append(Dial(name, number(ends.easy), number(ends.target), ends.log, number is int, values))
        return dials

    def start_ranges(self) -> dict[str, Dial]:
        """Return the keys that `sweep.ranges: auto` searches for the first window, each with its dial."""
        return {f"curriculum.start.{dial.name}": dial for dial in self.all_dials()}

    @property
    def targets(self) -> DialValues:
        """The value of each dial at which trials are scored."""
        return {dial.name: dial.target for dial in self.all_dials()}


RateSchedule = Annotated[Literal["restart", "single", "hold"], AnyCase, NotInWindowKeys()]
Share = Annotated[Number, between(0, 1)]


class Training(Section):
    """The learning rate."""

    lr: Annotated[Positive, NotInWindowKeys()] = 1e-3
    """The peak learning rate."""
    lr_schedule: RateSchedule = "single"
    """How the rate runs over the windows.

    `restart` warms up and decays in each window. `single` does so once, over all windows. `hold` warms up in the
    first window, holds the rate, and decays in the last.
    """
    warmup: Annotated[Share | None, OrNone, NotInWindowKeys()] = None
    """The share of a window in which the rate rises to its peak. The default is a tenth at most."""
    warmup_steps: Annotated[
        Annotated[int, Field(ge=0), BeforeValidator(to_integer)] | None, OrNone, NotInWindowKeys(), AddedLater()
    ] = None
    """The steps of the warm-up, in place of `warmup`. They then do not depend on the windows' lengths."""
    decay: Annotated[Literal["cosine", "linear", "constant"], AnyCase, NotInWindowKeys()] = "cosine"
    """The shape of the rate after the warm-up. `cosine` and `linear` fall to zero."""


ObjectiveName = Annotated[str, BeforeValidator(objective_name)]
WindowCount = Annotated[Count, between(1, MAX_WINDOWS)]
Tilt = Annotated[Positive, between(1e-6, 1e6)]
Lengths = Annotated[Annotated[Count, Tag(ONE)] | Annotated[list[Count], PerWindow, Tag(MANY)], BY_SHAPE]


_ONE_OR_BY_DIAL = Discriminator(lambda value: MANY if isinstance(value, dict) else ONE)
Curve = Annotated[Positive, between(1e-3, 1e3)]
Curves = Annotated[Annotated[Curve, Tag(ONE)] | Annotated[dict[str, Curve], Tag(MANY)], _ONE_OR_BY_DIAL]
DialSettings = Annotated[Annotated[Number, Tag(ONE)] | Annotated[dict[str, Number], Tag(MANY)], _ONE_OR_BY_DIAL]


class Curriculum(Section):
    """The windows that a training passes through.

    Their difficulties and their lengths can each be listed, or be generated by a formula. The keys of the spelling
    that is not in use are None. A subclass adds the keys that list the dials and give the lengths.
    """

    lengths_key: ClassVar[str]
    """The key that lists the windows' lengths. It is also the name of their unit."""
    total_key: ClassVar[str]
    """The key that gives the length of all windows together."""
    auto_total: ClassVar[int | None] = None
    """The total that `sweep.ranges: auto` sets, if the default one depends on the number of windows."""

    windows: Annotated[WindowCount | None, LaysOutSchedule(generates="difficulty", default=4)] = None
    """The number of windows, in which each dial then runs from `start` to `end`."""
    start: Annotated[DialSettings | None, LaysOutSchedule(generates="difficulty"), ByDial(holds_dial_values=True)] = (
        None
    )
    """The dial's value in the first window, or several by name. The default is the dial's `easy` end."""
    end: Annotated[DialSettings | None, LaysOutSchedule(generates="difficulty"), ByDial(holds_dial_values=True)] = None
    """The dial's value in the last window, or several by name. The default is the dial's target."""
    curve: Annotated[
        Curves | None, LaysOutSchedule(generates="difficulty", default=1.0), ByDial(holds_dial_values=False)
    ] = None
    """How the windows are spaced, for all dials or by name. At 1 the steps are even, and above 1 they start slowly."""
    total_flops: Annotated[Positive | None, LaysOutSchedule(generates="length", is_total=True)] = None
    """The most FLOPs of all windows together, so that a larger model gets fewer steps. It replaces the other totals."""
    tilt: Annotated[Tilt | None, LaysOutSchedule(generates="length", default=1.0)] = None
    """The last window's length divided by the first's. The windows between them follow geometrically."""
    last_share: Annotated[Annotated[Positive, Field(lt=1)] | None, LaysOutSchedule(generates="length")] = None
    """The last window's share of the total. `tilt` then spans the other windows."""
    lrs: Annotated[Annotated[list[Positive], PerWindow] | None, LaysOutSchedule()] = None
    """Each window's peak learning rate. The list replaces `training.lr`."""
    advance_at: Annotated[Positive | None, OrNone, NotInWindowKeys(), OmittedWhenEmpty()] = None
    """A window ends early once its own `advance_on` score reaches this value. The last window runs to its end."""
    advance_on: Annotated[ObjectiveName, AddedLater()] = "accuracy"
    """The metric that `advance_at` reads, written like an objective: `accuracy`, `min:loss` or `max:NAME`."""
    replay: Annotated[Annotated[Number, Field(ge=0, lt=1)], AddedLater()] = 0.0
    """The share of a window's batches that are drawn from the earlier windows, which take turns."""
    order: Annotated[
        Literal["easy_first", "hard_first", "random"],
        AnyCase,
        AddedLater(),
    ] = "easy_first"
    """The order in which a dataset's training examples are opened as the dial `share` grows."""
    planned: Annotated[
        Annotated[list[Count], PerWindow] | None, LaysOutSchedule(dropped_with="length"), NotSearchable()
    ] = None
    """The lengths that the rate curve is laid out for, where windows end sooner.

    sortsweep writes this key so that a training whose windows ended early can be replayed.
    """
    control: Annotated[bool, NotInWindowKeys()] = False
    """Whether to draw every window from the target. Budgets and rates stay, so this is the curriculum's control."""

    @model_validator(mode="before")
    @classmethod
    def _fill_in_spellings(cls, data: Any) -> Any:
        """Add the defaults of the spellings that are in use. A schedule key that is None counts as left out."""
        if not isinstance(data, dict):
            return data
        markers = marked_fields(cls, LaysOutSchedule)
        given = {name: value for name, value in data.items() if value is not None or name not in markers}
        defaults: Tree = {}
        for listing_keys, generating_keys in cls.spellings().values():
            if given.keys() & generating_keys:
                in_use = generating_keys
            elif given.keys() & listing_keys:
                in_use = []
            else:
                in_use = [name for name in listing_keys if markers[name].default] or generating_keys
            defaults |= {name: markers[name].default for name in in_use}
        if "total_flops" in given:
            defaults.pop(cls.total_key, None)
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
        return self.windows or max(map(len, self.listed_dials().values()), default=0)

    @property
    def listed_lengths(self) -> int | list[int] | None:
        return getattr(self, self.lengths_key)

    @property
    def total(self) -> int | None:
        return getattr(self, self.total_key)

    @property
    def default_total(self) -> int:
        """The length of all windows together, if no key gives one."""
        return self.count

    @abstractmethod
    def listed_dials(self) -> dict[str, list[float]]:
        """Return the values that the curriculum lists, by dial."""

    @abstractmethod
    def keys_that_list(self, columns: dict[str, list[float]]) -> Tree:
        """Return the keys that list these values, which are given by dial."""


class StepCurriculum(Curriculum):
    """A curriculum that names its dials, and counts in steps."""

    lengths_key = "steps"
    total_key = "total_steps"

    dials: Annotated[
        Annotated[dict[str, Annotated[list[IntOrFloat], PerWindow]], Field(min_length=1)] | None,
        LaysOutSchedule(lists="difficulty"),
        Instead("Write `lambdas`, or name the dials under task.dials"),
        ByDial(holds_dial_values=True),
    ] = None
    """Each dial's value in each window, by the dial's name. A dial that is left out stays at its target."""
    steps: Annotated[Lengths | None, LaysOutSchedule(lists="length"), Instead("Write `iterations`")] = None
    """The optimiser steps of each window, as one number for all of them or as a list."""
    total_steps: Annotated[
        Count | None,
        LaysOutSchedule(generates="length", is_total=True, default=1000),
        Instead("Write `total_iterations`"),
    ] = None
    """The optimiser steps of all windows together. Use it instead of `steps`."""

    def listed_dials(self) -> dict[str, list[float]]:
        return self.dials or {}

    def keys_that_list(self, columns: dict[str, list[float]]) -> Tree:
        return {"dials": columns}


class Recipe(Section):
    """One training, with no range left in it."""

    refusal: ClassVar[str]
    """Why this kind of recipe refuses a key of another kind, as a clause that follows the key's name."""
    sweep_defaults: ClassVar[Tree] = {"objective": "min:loss"}

    seed: Seed = 0
    """The seed of the initial weights and of the training data."""
    task: Task
    training: Training
    curriculum: Curriculum

    @property
    @abstractmethod
    def preset(self) -> "Preset":
        """All that the core may ask about this recipe beside its schedule."""

    @property
    def step_unit(self) -> int:
        """The steps in one unit of the curriculum's lengths."""
        return 1

    def peak_rate(self, dials: DialValues) -> float | None:
        """Return a window's peak learning rate, unless `curriculum.lrs` lists it. None leaves the rate to the loop."""
        return self.training.lr

    def default_warmup(self, steps: int) -> int:
        """Return the steps of the warm-up in a window of this length, if the recipe sets none."""
        return steps // 10


AnyRecipe = TypeVar("AnyRecipe", bound=Recipe)


class Resources(Section):
    """What Ray reserves for one trial."""

    cpus: Annotated[Positive, between(0.01, 4096)] = 1.0
    """The number of CPU cores. A fraction lets several trials share a core."""
    gpus: Annotated[
        Annotated[Literal["auto"], Tag(MANY)] | Annotated[Number, between(0, 1024), Tag(ONE)],
        Discriminator(lambda value: MANY if value == "auto" else ONE),
        AnyCase,
    ] = "auto"
    """The share of one GPU, or for your own loop several whole ones. With `auto`, sortsweep chooses a share."""


if TYPE_CHECKING:
    from sortsweep.config.preset import Preset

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
        BY_SHAPE,
    ] = "accuracy"
    """What ranks the trials: `accuracy`, `error`, `precision_limit`, or your task's `min:NAME` or `max:NAME`.

    A list, which may also hold `flops` or `parameters`, gives a Pareto front.
    """
    ranges: Annotated[Literal["written", "auto"], AnyCase, AddedLater()] = "written"
    """With `auto`, the keys of the schedule and the learning rate that the file leaves out get ranges.

    Loading replaces this key with those ranges.
    """
    widen: Annotated[list[str], AddedLater(), FreeToChange()] = []
    """The keys whose `min` and `max` the sampler `auto` passes if the best value lies there. `ranges: auto` sets it."""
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
    share_windows: Annotated[bool, AddedLater(), FreeToChange()] = False
    """Whether trials that run your code share the windows that they have in common. Built-in ones always do."""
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


def recipe_class(data: Tree) -> type[Recipe]:
    """Return the kind of recipe that a file's tree is. The tree need not be valid."""
    key = next(key for key in RECIPE_CLASSES if not key or (dotted_keys.has(data, key) and dotted_keys.get(data, key)))
    return resolve_name(RECIPE_CLASSES[key])


def read_recipe(data: Tree) -> Recipe:
    """Return the recipe that `Recipe.to_dict` or `model_dump` wrote."""
    return recipe_class(data).model_validate(data)


def section_class(kind: type[Recipe], name: str) -> Any:
    return kind.model_fields[name].annotation
