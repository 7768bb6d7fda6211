"""Field types that accept values as people spell them."""

import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, PlainSerializer

from sortsweep.config.problems import closest_match, short_repr

MAX_WINDOWS = 1000
OPTIMIZERS = ("adam", "adamw", "soap", "muon")
OBJECTIVES = ("accuracy", "error", "precision_limit", "flops", "parameters")
_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?", re.ASCII)


def parse_number(text: str) -> int | float | None:
    """`1e-4`, `1E-4`, `500_000` and the like; None for anything else."""
    text = text.strip().replace("\u2212", "-")
    if len(text) > 100 or not _NUMBER.fullmatch(text):
        return None
    text = text.replace("_", "")
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def comma_readings(value: Any) -> list[str]:
    """The numbers that a text with commas may mean."""
    text = value.strip() if isinstance(value, str) else ""
    decimal = [text.replace(",", ".")] if re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", text) else []
    return decimal + ([text.replace(",", "_")] if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+(\.\d+)?", text) else [])


def to_number(value: Any) -> int | float:
    number = parse_number(value) if isinstance(value, str) else value
    if readings := comma_readings(value):
        raise ValueError(f"{short_repr(value)} has a decimal comma or a separator. Write {' or '.join(readings)}")
    if isinstance(number, list):
        raise ValueError("needs one number, not a list")
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise ValueError(f"needs a number, but is {'empty' if value is None else short_repr(value)}")
    if abs(number) > 1e300 or math.isnan(number):
        raise ValueError(f"needs a finite number, not NaN or infinity, but is {short_repr(value)}")
    return number


def to_integer(value: Any) -> int:
    number = to_number(value)
    if number != int(number):
        raise ValueError(f"needs a whole number, but is {short_repr(value)}")
    return int(number)


def _lowered(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _none_in_words(value: Any) -> Any:
    return None if _lowered(value) in ("none", "null") else value


def valid_name(name: Any) -> str:
    """A sweep's name is also its folder's."""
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


def optimizer_name(name: Any) -> str:
    if _lowered(name) in OPTIMIZERS:
        return _lowered(name)
    if isinstance(name, list):
        raise ValueError("needs one name, not a list")
    if not isinstance(name, str) or not re.fullmatch(r"(.+\.py|\w+(\.\w+)*):\w+", name):
        guess = closest_match(str(name), OPTIMIZERS)
        fix = f"Did you mean {guess}?" if guess else "For example torch.optim:SGD, or my_optimiser.py:Lion"
        raise ValueError(f"needs {', '.join(OPTIMIZERS)} or package.module:Class, but is {short_repr(name)}. {fix}")
    return name


def objective_name(name: Any) -> str:
    """A built-in one, or a task's own metric as `min:NAME` or `max:NAME`."""
    if _lowered(name) in OBJECTIVES:
        return _lowered(name)
    if isinstance(name, str) and (own := re.fullmatch(r"(min|max):\s*(\w+)", name.strip())):
        natural = "max" if own[2] == "accuracy" else "min"
        if own[2] in OBJECTIVES and own[1] != natural:
            raise ValueError(f"{own[2]} is always {natural}imised. Write {own[2]}")
        return own[2] if own[2] in OBJECTIVES else f"{own[1]}:{own[2]}"
    guess, word = closest_match(str(name), OBJECTIVES), name if str(name).isidentifier() else "NAME"
    fix = f"Did you mean {guess}?" if guess else f"For a metric of your own task, write min:{word} or max:{word}"
    raise ValueError(f"needs one of {', '.join(OBJECTIVES)}, but is {short_repr(name)}. {fix}")


def metric_of(objective: str) -> str:
    return objective.rpartition(":")[2]


def unit_vector(vector: list[float]) -> list[float]:
    norm = math.hypot(*vector)
    if norm == 0:
        raise ValueError("is all zeros, so it orders nothing. Give a seed or another vector")
    # A unit vector stays as it is: dividing again would move its last bits, and a replay with them.
    return vector if abs(norm - 1) < 1e-12 else [x / norm for x in vector]


AnyCase = BeforeValidator(_lowered)
OrNone = BeforeValidator(_none_in_words)
Number = Annotated[float, BeforeValidator(to_number)]
Positive = Annotated[float, Field(gt=0), BeforeValidator(to_number)]
Count = Annotated[int, Field(ge=1, le=10**12), BeforeValidator(to_integer)]
Seed = Annotated[int, Field(ge=0, le=2**63), BeforeValidator(to_integer)]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Bytes = Annotated[ByteSize, AfterValidator(int), PlainSerializer(int)]
PerWindow = Field(min_length=1, max_length=MAX_WINDOWS)
Name = Annotated[str, BeforeValidator(valid_name)]
UnitVector = Annotated[list[Number], AfterValidator(unit_vector)]


def between(low: float, high: float) -> Any:
    return Field(ge=low, le=high)
