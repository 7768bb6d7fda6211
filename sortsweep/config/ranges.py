"""The two kinds of range: `{values: [...]}` and `{min, max, step, log}`."""

import json
import math
import random
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter, ValidationError

from sortsweep.config import dotted_keys, validation
from sortsweep.config.fields import to_integer, to_number
from sortsweep.config.problems import closest_match, short_repr
from sortsweep.config.validation import coerce, is_argument
from sortsweep.results import Tree

OURS = ("values", "min", "max", "step", "log")
FOREIGN = {"low": "min", "lower": "min", "high": "max", "upper": "max", "q": "step"} | dict.fromkeys(
    ["choices", "categories", "grid_search"], "values"
)
FOREIGN_KINDS = ("distribution", "type", "value")


@dataclass(frozen=True)
class Choice:
    values: tuple[Any, ...]

    @property
    def size(self) -> int:
        return len(self.values)

    @property
    def extremes(self) -> tuple[Any, ...]:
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
    """Both bounds are included. Whole-number bounds are ints, and then `step` is set."""

    low: float
    high: float
    step: float | None
    log: bool

    @property
    def size(self) -> int | None:
        """None if continuous."""
        if self.step is None:
            return 1 if self.low == self.high else None
        return math.floor((self.high - self.low) / self.step + 1e-9) + 1

    @property
    def extremes(self) -> tuple[Any, ...]:
        return (self.low, self.at(self.size - 1) if self.size else self.high)

    def at(self, index: int) -> Any:
        value = self.low + index * (self.step or 0)
        if isinstance(value, int) or not self.step:
            return value
        return round(value, 12 - math.floor(math.log10(self.step)))  # 0.1 + 2 * 0.1 is to be 0.3

    def snap(self, value: float) -> Any:
        """The nearest value on the range's steps."""
        return self.at(round((value - self.low) / self.step)) if self.step else value

    def draw(self, rng: random.Random) -> Any:
        if self.log:
            return self.snap(math.exp(rng.uniform(math.log(self.low), math.log(self.high))))
        return self.at(rng.randrange(self.size)) if self.size else rng.uniform(self.low, self.high)

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, int | float) and self.low <= value <= self.high and self.snap(value) == value

    def to_dict(self) -> Tree:
        stepped = self.step is not None and not (isinstance(self.step, int) and self.step == 1)
        optional = {"step": self.step if stepped else None, "log": self.log}
        return {"min": self.low, "max": self.high} | {key: value for key, value in optional.items() if value}


Range = Choice | Interval


def looks_like_range(value: Any) -> bool:
    return isinstance(value, dict) and bool(value.keys() & {"values", "min", "max", "low", "distribution"})


def is_only_a_range(value: Any) -> bool:
    """Within an argument, where a mapping may be meant as it is."""
    names = value.keys() if isinstance(value, dict) else set()
    listed = any(isinstance(value[name], list) for name in names & {"values", "choices", "grid_search"})
    bounded = names >= {"min", "max"} or names >= {"low", "high"}
    return (listed or bounded) and names <= {*OURS, *FOREIGN, *FOREIGN_KINDS, "name"}


def refuse_call(value: Any) -> None:
    """Hydra and Ray Tune write a range as a call, which YAML reads as text."""
    kinds = r"(choice|grid_search)|q?(log_?)?(?:uniform|randint|interval|range)"
    if isinstance(value, str) and (call := re.fullmatch(rf"(?:\w+\.)?(?:{kinds})\((.*?)\)?", value.strip())):
        items = [item.strip() for item in call[3].strip("[]").split(",")]
        ours = f"values: [{', '.join(items)}]"
        if not call[1]:
            ours = f"min: {items[0]}, max: {items[1] if len(items) > 1 else 'b'}{', log: true' * bool(call[2])}"
        raise ValueError(f"is another tool's spelling of a range. Write {{{ours}}}")


def read_range(key: str, spec: Tree) -> Range:
    """Raises ValueError with the cause and the fix."""
    if spec.keys() & {*FOREIGN, *FOREIGN_KINDS}:
        raise ValueError(f"is another tool's spelling of a range. Write {_translate(spec)}")
    for name in spec:
        if name not in OURS:
            guess = closest_match(name, OURS)
            raise ValueError(f"a range has no `{name}`. " + (f"Did you mean `{guess}`?" if guess else _FORMS))
    if "values" in spec and len(spec) == 1:
        return _read_choice(key, spec["values"])
    if "values" in spec or not {"min", "max"} <= spec.keys():
        raise ValueError(f"is not a whole range. {_FORMS}")
    return _read_interval(key, spec)


_FORMS = "Write {values: [a, b]} or {min: a, max: b}, the latter with `step` or `log` if you like"


def _translate(spec: Tree) -> str:
    if "value" in spec:
        return f"the value alone: {short_repr(spec['value'])}"
    ours = {FOREIGN.get(name, name): value for name, value in spec.items() if name not in FOREIGN_KINDS}
    kind = str(spec.get("distribution", spec.get("type", ""))).lower()
    if "log" in kind:
        ours["log"] = "true"
    if kind == "log_uniform" and all(isinstance(ours.get(end), int | float) for end in ("min", "max")):
        return "{min: a, max: b, log: true} with the bounds themselves, not their logarithms"
    words = (f"{name}: {str(value).lower() if name == 'log' else value}" for name, value in ours.items())
    return "{" + ", ".join(words)[:200] + "}" if ours else "{min: a, max: b}"


def _read_choice(key: str, values: Any) -> Choice:
    if not isinstance(values, list) or not values:
        raise ValueError(f"`values` needs a list of at least one value, such as [1, 2], but is {short_repr(values)}")
    coerced = [coerce(key, value) for value in values]
    return Choice(tuple({json.dumps(value, sort_keys=True): value for value in coerced}.values()))


def _read_interval(key: str, spec: Tree) -> Interval:
    low, high = to_number(spec["min"]), to_number(spec["max"])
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
    low, high = coerce(key, low), coerce(key, high)
    if isinstance(low, bool):
        raise ValueError("is true or false. Write {values: [true, false]}")
    untyped_fraction = is_argument(key) and isinstance(step, float)
    if isinstance(low, int) and isinstance(high, int) and not untyped_fraction:
        return Interval(low, high, to_integer(step or 1), log)
    return Interval(float(low), float(high), step and float(step), log)


# `{same_as: model.width, times: 4}`: a key that follows another.


@dataclass(frozen=True)
class Tie:
    source: str
    times: float = 1
    whole: bool = False
    """The key takes whole numbers only."""

    def of(self, value: Any) -> Any:
        if self.times == 1:
            return value
        product = to_number(to_number(value) * self.times)
        return round(product) if self.whole or (isinstance(value, int) and product == round(product)) else product

    def to_dict(self) -> Tree:
        return {"same_as": self.source} | ({"times": self.times} if self.times != 1 else {})


def looks_like_tie(value: Any) -> bool:
    return isinstance(value, dict) and "same_as" in value


def read_tie(key: str, spec: Tree, file: Tree) -> tuple[Tie, Any]:
    """The tie, and one value that it gives `key`. Raises ValueError with the cause and the fix."""
    if spec.keys() - {"same_as", "times"}:
        raise ValueError("a tie has `same_as` and, if you like, `times`, and nothing else")
    whole, known = False, validation.known_keys()
    with suppress(ValueError):
        whole = not validation.is_argument(key) and type(validation.coerce(key, 2)) is int
    tie = Tie(str(spec["same_as"]), to_number(spec.get("times", 1)), whole)
    try:
        written = dotted_keys.get(file, tie.source)
    except KeyError:
        if tie.source not in known:
            guess = closest_match(tie.source, known) or closest_match(f"{key.partition('.')[0]}.{tie.source}", known)
            fix = f"Did you mean {guess}?" if guess else "Write its full name, such as model.width"
            raise ValueError(f"follows {short_repr(tie.source)}, which is no key. {fix}") from None
        written = known[tie.source].default
    if looks_like_tie(written):
        raise ValueError(f"follows {tie.source}, which is itself a tie. Follow {written['same_as']}")
    values = read_range(tie.source, written).extremes if looks_like_range(written) else [written]
    return tie, [validation.coerce(key, tie.of(value)) for value in values][0]  # noqa: RUF015 (each is checked)
