"""What may stand in place of a value: a choice, an interval, or a tie to another key.

    {values: [16, 32]}                  Choice
    {min: 1e-4, max: 1e-2, log: true}   Interval
    {same_as: model.width, times: 4}    Tie

The functions that read these raise ValueError with the cause and the fix.
"""

import json
import math
import random
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sortsweep.config import dotted_keys
from sortsweep.config.dials import Dial
from sortsweep.config.fields import RANGE_AND_TIE_WORDS, to_integer, to_number
from sortsweep.config.key_rules import is_argument, keys_of
from sortsweep.config.markers import is_section
from sortsweep.config.problems import closest_match, short_repr
from sortsweep.config.schema import recipe_class
from sortsweep.config.validation import coerce
from sortsweep.results import Tree

_RANGE_WORDS = ("values", "min", "max", "step", "log")
_RANGE_FORMS = "Write {values: [a, b]} or {min: a, max: b}, the latter with `step` or `log` if you like"

_OTHER_TOOLS_WORDS = {
    "low": "min",
    "lower": "min",
    "high": "max",
    "upper": "max",
    "q": "step",
    "choices": "values",
    "categories": "values",
    "grid_search": "values",
}
"""The words that other tuners use in a range, each with sortsweep's word for it."""
_OTHER_TOOLS_KINDS = ("distribution", "type", "value")
"""The words with which other tuners say what kind of range it is. sortsweep needs none."""

_RANGE_AS_CALL = re.compile(
    r"(?:\w+\.)?"
    r"(?:(?P<choice>choice|grid_search)|q?(?P<log>log_?)?(?:uniform|randint|interval|range))"
    r"\((?P<arguments>.*?)\)?"
)
"""Matches `choice(8, 16)` or `tune.loguniform(1e-3, 1)`. Within braces, YAML may cut the call off at its comma."""


@dataclass(frozen=True)
class Choice:
    """A range that lists its values."""

    values: tuple[Any, ...]

    @property
    def size(self) -> int:
        return len(self.values)

    @property
    def extremes(self) -> tuple[Any, ...]:
        """The values to check the range by. A choice has no order, so these are all of them."""
        return self.values

    def at(self, index: int) -> Any:
        return self.values[index]

    def draw(self, rng: random.Random) -> Any:
        return rng.choice(self.values)

    def __contains__(self, value: Any) -> bool:
        return value in self.values

    def to_dict(self) -> Tree:
        return {"values": list(self.values)}


@dataclass(frozen=True)
class Interval:
    """A range between two bounds, both included. An interval of whole numbers has int bounds and a `step`."""

    low: float
    high: float
    step: float | None
    log: bool

    @property
    def size(self) -> int | None:
        """The number of values, or None if the interval is continuous."""
        if self.step is None:
            return 1 if self.low == self.high else None
        # The small term keeps a rounding error from losing the last step.
        return math.floor((self.high - self.low) / self.step + 1e-9) + 1

    @property
    def extremes(self) -> tuple[Any, ...]:
        """The lowest and the highest value. The highest lies below `high` if the steps do not reach that."""
        highest = self.at(self.size - 1) if self.size else self.high
        return (self.low, highest)

    def at(self, index: int) -> Any:
        """Return the value `index` steps above `low`."""
        value = self.low + index * (self.step or 0)
        if isinstance(value, int) or not self.step:
            return value
        # Rounded, so that 0.1 + 2 * 0.1 is 0.3 and not 0.30000000000000004.
        return round(value, 12 - math.floor(math.log10(self.step)))

    def snap(self, value: float) -> Any:
        """Return the nearest value on the interval's steps."""
        if not self.step:
            return value
        return self.at(round((value - self.low) / self.step))

    def draw(self, rng: random.Random) -> Any:
        if self.log:
            exponent = rng.uniform(math.log(self.low), math.log(self.high))
            return self.snap(math.exp(exponent))
        if self.size:
            return self.at(rng.randrange(self.size))
        return rng.uniform(self.low, self.high)

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high and self.snap(value) == value

    def to_dict(self) -> Tree:
        written: Tree = {"min": self.low, "max": self.high}
        is_default_step = isinstance(self.step, int) and self.step == 1
        if self.step and not is_default_step:
            written["step"] = self.step
        if self.log:
            written["log"] = self.log
        return written


Range = Choice | Interval


@dataclass(frozen=True)
class Tie:
    """A key that follows another key."""

    source: str
    """The dotted key that is followed."""
    times: float = 1
    whole: bool = False
    """Whether the key that follows takes whole numbers only."""

    def value_for(self, source_value: Any) -> Any:
        if self.times == 1:
            return source_value
        product = to_number(to_number(source_value) * self.times)
        # An argument has no declared type, so it stays an int where its source is one and the product is whole.
        stays_int = isinstance(source_value, int) and product == round(product)
        return round(product) if self.whole or stays_int else product

    def to_dict(self) -> Tree:
        written: Tree = {"same_as": self.source}
        if self.times != 1:
            written["times"] = self.times
        return written


# Recognising a range.


def looks_like_range(value: Any) -> bool:
    """Return whether a value is a mapping with any word that is typical of a range."""
    return isinstance(value, dict) and bool(value.keys() & {"values", "min", "max", "low", "distribution"})


def is_only_a_range(value: Any) -> bool:
    """Return whether a value is a whole range, in any tool's words, and holds nothing else.

    This stricter test is for places where a mapping may also be meant as it is, such as within an argument.
    """
    if not isinstance(value, dict):
        return False
    words = value.keys()
    lists_values = any(isinstance(value[word], list) for word in words & {"values", "choices", "grid_search"})
    has_bounds = words >= {"min", "max"} or words >= {"low", "high"}
    has_no_other_word = words <= {*_RANGE_WORDS, *_OTHER_TOOLS_WORDS, *_OTHER_TOOLS_KINDS, "name"}
    return (lists_values or has_bounds) and has_no_other_word


def looks_like_tie(value: Any) -> bool:
    return isinstance(value, dict) and "same_as" in value


def holds_a_range(value: Any) -> bool:
    """Return whether a value is a whole range, or has one anywhere within it."""
    if isinstance(value, dict):
        return is_only_a_range(value) or holds_a_range(list(value.values()))
    return isinstance(value, list) and any(holds_a_range(item) for item in value)


def is_mapping_by_dial(value: Any, dial_names: Collection[str]) -> bool:
    """Return whether a value is meant as a mapping by the names of a task's dials, and not as a range or a tie."""
    if not dial_names or not isinstance(value, dict):
        return False
    # A dial may have the name of another tool's word, such as `type`.
    return not (value.keys() - set(dial_names)) & {*RANGE_AND_TIE_WORDS, *_OTHER_TOOLS_WORDS, *_OTHER_TOOLS_KINDS}


def refuse_call_syntax(value: Any) -> None:
    """Raise ValueError for a range that is written as a call, as in Hydra and Ray Tune. YAML reads that as text."""
    call = _RANGE_AS_CALL.fullmatch(value.strip()) if isinstance(value, str) else None
    if not call:
        return
    arguments = [argument.strip() for argument in call["arguments"].strip("[]").split(",")]
    if call["choice"]:
        translation = f"values: [{', '.join(arguments)}]"
    else:
        high = arguments[1] if len(arguments) > 1 else "b"
        translation = f"min: {arguments[0]}, max: {high}"
        if call["log"]:
            translation += ", log: true"
    raise ValueError(f"is another tool's spelling of a range. Write {{{translation}}}")


# Reading a range.


def read_range(key: str, spec: Tree, dials: Sequence[Dial] = ()) -> Range:
    """Read the range that is written at `key`, with its values in that key's type. `dials` are the named dials."""
    if spec.keys() & {*_OTHER_TOOLS_WORDS, *_OTHER_TOOLS_KINDS}:
        raise ValueError(f"is another tool's spelling of a range. Write {_translate(spec)}")
    for word in spec:
        if word not in _RANGE_WORDS:
            guess = closest_match(word, _RANGE_WORDS)
            fix = f"Did you mean `{guess}`?" if guess else _RANGE_FORMS
            raise ValueError(f"a range has no `{word}`. {fix}")
    if "values" in spec and len(spec) == 1:
        return _read_choice(key, spec["values"], dials)
    if "values" in spec or not {"min", "max"} <= spec.keys():
        raise ValueError(f"is not a whole range. {_RANGE_FORMS}")
    return _read_interval(key, spec, dials)


def _translate(spec: Tree) -> str:
    """Return what to write in place of another tool's range."""
    if "value" in spec:
        return f"the value alone: {short_repr(spec['value'])}"

    translated = {}
    for word, value in spec.items():
        if word not in _OTHER_TOOLS_KINDS:
            translated[_OTHER_TOOLS_WORDS.get(word, word)] = value
    kind = str(spec.get("distribution", spec.get("type", ""))).lower()
    if "log" in kind:
        translated["log"] = True
    if "log" in translated:
        translated["log"] = str(translated["log"]).lower()

    # In Weights & Biases, the bounds of `log_uniform` are logarithms.
    if kind == "log_uniform" and all(isinstance(translated.get(bound), int | float) for bound in ("min", "max")):
        return "{min: a, max: b, log: true} with the bounds themselves, not their logarithms"
    if not translated:
        return "{min: a, max: b}"
    entries = ", ".join(f"{word}: {value}" for word, value in translated.items())
    return f"{{{entries[:200]}}}"


def _read_choice(key: str, values: Any, dials: Sequence[Dial]) -> Choice:
    if not isinstance(values, list) or not values:
        raise ValueError(f"`values` needs a list of at least one value, such as [1, 2], but is {short_repr(values)}")
    typed_values = [coerce(key, value, dials) for value in values]
    # Repeats are found by their JSON, because lists and mappings cannot be hashed.
    distinct = {json.dumps(value, sort_keys=True): value for value in typed_values}
    return Choice(tuple(distinct.values()))


def _read_interval(key: str, spec: Tree, dials: Sequence[Dial]) -> Interval:
    low = to_number(spec["min"])
    high = to_number(spec["max"])
    step = None if spec.get("step") is None else to_number(spec["step"])
    try:
        log = TypeAdapter(bool).validate_python(spec.get("log", False))
    except ValidationError:
        raise ValueError(f"`log` needs true or false, but is {short_repr(spec['log'])}") from None

    if low > high:
        raise ValueError(f"min, {low:g}, is above max, {high:g}. Swap them")
    if log and low <= 0:
        raise ValueError(f"a log range cannot touch zero, but min is {low:g}. Raise min, or remove `log`")
    if log and step is not None:
        raise ValueError("a range cannot have both `log` and `step`. Remove one, or list the `values`")
    if step is not None and (step <= 0 or (high - low) / step > 1e12):
        raise ValueError(f"`step` must be above 0 and give at most 1e12 values, but is {step:g}")

    low = coerce(key, low, dials)
    high = coerce(key, high, dials)
    if isinstance(low, bool):
        raise ValueError("is true or false. Write {values: [true, false]}")
    # An argument has no declared type, so a float step is what makes {min: 0, max: 1, step: 0.5} a range of floats.
    is_float_argument = is_argument(key) and isinstance(step, float)
    if isinstance(low, int) and isinstance(high, int) and not is_float_argument:
        return Interval(low, high, step=to_integer(step or 1), log=log)
    return Interval(float(low), float(high), step=None if step is None else float(step), log=log)


# Reading a tie.


def read_tie(key: str, spec: Tree, file: Tree, dials: Sequence[Dial]) -> tuple[Tie, Any]:
    """Read the tie that is written at `key` in `file`. Return it with the first value that it gives the key."""
    if spec.keys() - {"same_as", "times"}:
        raise ValueError("a tie has `same_as` and, if you like, `times`, and nothing else")
    times = to_number(spec.get("times", 1))
    tie = Tie(source=str(spec["same_as"]), times=times, whole=_takes_whole_numbers(key, dials))

    _check_source(key, tie.source, file, dials)
    followed = _followed_value(tie.source, file)
    if looks_like_tie(followed):
        raise ValueError(f"follows {tie.source}, which is itself a tie. Follow {followed['same_as']}")
    source_values: Sequence[Any] = [followed]
    if looks_like_range(followed):
        source_range = read_range(tie.source, followed, dials)
        source_values = source_range.extremes
        has_fractions = isinstance(source_range, Interval) and not isinstance(source_range.low, int)
        if has_fractions and tie.whole and times == 1:
            raise ValueError(f"needs a whole number, but follows {tie.source}, which takes fractions")
    # Only the first value is needed, but each must be valid for the key.
    values = [coerce(key, tie.value_for(source_value), dials) for source_value in source_values]
    return tie, values[0]


def _takes_whole_numbers(key: str, dials: Sequence[Dial]) -> bool:
    if is_argument(key):
        return False
    try:
        return type(coerce(key, 2, dials)) is int
    except ValueError:
        return False


def _check_source(key: str, source: str, file: Tree, dials: Sequence[Dial]) -> None:
    """Raise ValueError unless every recipe of the space has a value at `source`, apart from the tie's own."""
    fields = keys_of(recipe_class(file))
    holders = [known for known, field in fields.items() if source.startswith(f"{known}.") and not is_section(field)]
    if source not in fields and not (holders and dotted_keys.has(file, source)):
        in_same_section = f"{key.partition('.')[0]}.{source}"
        guess = closest_match(source, fields) or closest_match(in_same_section, fields)
        example = "training.batch_size" if dials else "model.width"
        fix = f"Did you mean {guess}?" if guess else f"Write its full name, such as {example}"
        raise ValueError(f"follows {short_repr(source)}, which is no key. {fix}")
    if key.startswith(f"{source}."):
        raise ValueError(f"follows {source}, of which it is a part. Follow another key")

    parent = source.rpartition(".")[0]
    while holders and dotted_keys.is_within(parent, holders[0]):
        written = dotted_keys.get(file, parent)
        if is_only_a_range(written) or looks_like_tie(written):
            raise ValueError(f"follows a part of the range or tie at {parent}. Follow a whole key")
        parent = parent.rpartition(".")[0]


def _followed_value(source: str, file: Tree) -> Any:
    """Return what the file has at `source`, or else that key's default."""
    if dotted_keys.has(file, source):
        return dotted_keys.get(file, source)
    return keys_of(recipe_class(file))[source].default
