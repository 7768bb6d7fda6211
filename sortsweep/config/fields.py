"""Field types that accept values as people write them.

A validator here raises ValueError with a cause that reads on from the key's name: "model.width: needs a number".
"""

import keyword
import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ByteSize, Field, PlainSerializer, ValidationInfo

from sortsweep.config.problems import closest_match, describe_value, short_repr

MAX_WINDOWS = 1000
MAX_DIALS = 32
MAX_COUNT = 10**12
OBJECTIVES = ("accuracy", "error", "precision_limit", "flops", "parameters")
RANGE_AND_TIE_WORDS = ("min", "max", "step", "log", "values", "same_as")
_RESERVED_DIAL_NAMES = ("count", "generator", "split", *RANGE_AND_TIE_WORDS)
"""The other arguments of `draw`, and the words that tell a range from a mapping by dial."""

_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?", re.ASCII)
_THOUSANDS_SEPARATORS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
DECIMAL_COMMA = re.compile(r"[-+]?\d+,\d+([eE][-+]?\d+)?")


def parse_number(text: str) -> int | float | None:
    """Parse a text such as `1e-4`, `1E-4` or `500_000`. Return None if it is not a number."""
    text = text.strip().replace("\N{MINUS SIGN}", "-")
    if len(text) > 100 or not _NUMBER.fullmatch(text):
        return None
    text = text.replace("_", "")
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def comma_readings(value: Any) -> list[str]:
    """Return the numbers that a text with commas may mean: `1,000` may be `1.000` or `1_000`."""
    if not isinstance(value, str):
        return []
    text = value.strip()
    readings = []
    if DECIMAL_COMMA.fullmatch(text):
        readings.append(text.replace(",", "."))
    if _THOUSANDS_SEPARATORS.fullmatch(text):
        readings.append(text.replace(",", "_"))
    return readings


def to_number(value: Any) -> int | float:
    """Return a finite number, given as a number or as text."""
    number = parse_number(value) if isinstance(value, str) else value
    readings = comma_readings(value)
    if readings:
        raise ValueError(f"{short_repr(value)} has a decimal comma or a separator. Write {' or '.join(readings)}")
    if isinstance(number, list):
        raise ValueError("needs one number, not a list")
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise ValueError(f"needs a number, but is {describe_value(value)}")
    if abs(number) > 1e300 or math.isnan(number):
        raise ValueError(f"needs a finite number, not NaN or infinity, but is {short_repr(value)}")
    return number


def to_integer(value: Any) -> int:
    """Return a whole number, which may also be written as `5e5` or `3.0`."""
    number = to_number(value)
    if number != int(number):
        raise ValueError(f"needs a whole number, but is {short_repr(value)}")
    return int(number)


def lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _none_in_words(value: Any) -> Any:
    return None if lowered(value) in ("none", "null") else value


def on_off_words(on: str, off: str) -> BeforeValidator:
    """Return a validator that turns `true`, `on` and `yes` into one keyword, and their opposites into another."""
    keywords = dict.fromkeys(["true", "on", "yes"], on) | dict.fromkeys(["false", "off", "no", "none"], off)
    # YAML has already read `true` and `false` as booleans, hence the `str`.
    return BeforeValidator(lambda value: keywords.get(str(value).lower(), value))


def valid_name(name: Any) -> str:
    """Return the name of a sweep or a training, provided that it can also name a folder."""
    if isinstance(name, int) and not isinstance(name, bool):
        name = str(name)
    if not isinstance(name, str):
        raise ValueError(f"needs text, but is {short_repr(name)}. Put it in quotes")
    if re.search(r"[/\\]", name) or name.startswith("."):
        raise ValueError(
            f"{short_repr(name)} is a path, not a name. Use no slash and no leading dot; --runs sets the folder"
        )
    if not name.strip() or not name.isprintable() or len(name.encode()) > 120:
        raise ValueError(f"{short_repr(name)} cannot name a folder. Use 1 to 120 printable characters")
    return name


def objective_name(name: Any, info: ValidationInfo) -> str:
    """Return a built-in objective's name, or a metric of the user's task as `min:NAME` or `max:NAME`.

    The validation's context may say `has_named_dials`, so that the hint names none of the sorting task's metrics.
    """
    if lowered(name) in OBJECTIVES:
        return lowered(name)

    match = re.fullmatch(r"(min|max):\s*(\S.*)", name.strip()) if isinstance(name, str) else None
    if match:
        direction, metric = match.groups()
        if metric not in OBJECTIVES:
            return f"{direction}:{metric}"
        built_in_direction = "max" if metric == "accuracy" else "min"
        if direction != built_in_direction:
            raise ValueError(f"{metric} is always {built_in_direction}imised. Write {metric}")
        return metric

    example = name if str(name).isidentifier() else "NAME"
    if info.context and info.context["has_named_dials"]:
        fix = f"Write min:{example} or max:{example}"
        raise ValueError(f"needs a metric and its direction, but is {short_repr(name)}. {fix}")
    guess = closest_match(str(name), OBJECTIVES)
    fix = f"Did you mean {guess}?" if guess else f"For a metric of your own task, write min:{example} or max:{example}"
    raise ValueError(f"needs one of {', '.join(OBJECTIVES)}, but is {short_repr(name)}. {fix}")


def dial_name(name: str) -> str:
    """Return the name of a dial, provided that `draw` can take it as a keyword argument."""
    if not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError(f"{short_repr(name)} cannot name a Python argument. Use letters, digits and _")
    if name in _RESERVED_DIAL_NAMES:
        raise ValueError(f"{name} cannot name a dial, since sortsweep uses that word. Choose another name")
    return name


def dial_ends(ends: Any) -> Any:
    """Return a dial's `{easy, target, log}` as it is. Raise ValueError for any other way of writing its ends."""
    form = "{easy: A, target: B}"
    if isinstance(ends, list) and len(ends) == 2:
        raise ValueError(f"needs named ends. Write {{easy: {ends[0]}, target: {ends[1]}}}")
    if isinstance(ends, BaseModel):
        return ends
    if not isinstance(ends, dict):
        raise ValueError(f"needs the dial's ends, as {form}, but is {describe_value(ends)}")
    for low, high in (("min", "max"), ("low", "high")):
        if ends.keys() >= {low, high}:
            fix = f"Write {{easy: {ends[low]}, target: {ends[high]}}}, or the reverse if larger is easier"
            raise ValueError(f"is not searched, and must say which end is easy. {fix}")
    for word, value in ends.items():
        if word not in ("easy", "target", "log", "values"):
            guess = closest_match(str(word), ("easy", "target", "log", "values"))
            fix = f"Did you mean `{guess}`?" if guess else f"Write {form}, with `log: true` if you like"
            raise ValueError(f"a dial has no `{word}`. {fix}")
        if isinstance(value, dict):
            raise ValueError(f"`{word}` cannot be a range, since the task is fixed within a sweep. Give one value")
    for word in ("easy", "target"):
        if word not in ends:
            raise ValueError(f"has no `{word}`. Write {form}")
    return ends


def between(low: float, high: float) -> Any:
    """Return the constraint that a number lies from `low` to `high`, both included."""
    return Field(ge=low, le=high)


AnyCase = BeforeValidator(lowered)
OrNone = BeforeValidator(_none_in_words)
PerWindow = Field(min_length=1, max_length=MAX_WINDOWS)

Number = Annotated[float, BeforeValidator(to_number)]
IntOrFloat = Annotated[int | float, BeforeValidator(to_number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(to_number)]
Count = Annotated[int, Field(ge=1, le=MAX_COUNT), BeforeValidator(to_integer)]
Seed = Annotated[int, Field(ge=0, le=2**63), BeforeValidator(to_integer)]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Bytes = Annotated[ByteSize, AfterValidator(int), PlainSerializer(int)]
Name = Annotated[str, BeforeValidator(valid_name)]
DialName = Annotated[str, AfterValidator(dial_name)]
