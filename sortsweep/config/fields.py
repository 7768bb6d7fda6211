"""Field types that accept values as people spell them."""

import math
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from sortsweep.config.problems import brief, closest

MAX_WINDOWS = 1000
OPTIMIZERS = ("adam", "adamw", "soap", "muon")
_NUMBER = re.compile(r"[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)([eE][-+]?\d+)?", re.ASCII)


def parse_number(text: str) -> int | float | None:
    """`1e-4`, `1E-4`, `500_000` and the like; None for anything else."""
    text = text.strip().replace("\u2212", "-")
    if len(text) > 100 or not _NUMBER.fullmatch(text):
        return None
    text = text.replace("_", "")
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def to_number(value: Any) -> int | float:
    number = parse_number(value) if isinstance(value, str) else value
    if isinstance(value, str) and re.fullmatch(r"[-+]?[\d.]+(,[\d.]+)+([eE][-+]?\d+)?", value.strip()):
        readings = [value.replace(",", ".")] if value.count(",") == 1 and "." not in value else []
        if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", value) or not readings:
            readings.append(value.replace(",", "_"))
        raise ValueError(f"{brief(value)} has a decimal comma or a separator. Write {' or '.join(readings)}")
    if isinstance(number, list):
        raise ValueError(f"needs one number, not a list. To search over these, write {{values: {brief(value)}}}")
    if isinstance(number, bool) or not isinstance(number, int | float):
        raise ValueError(f"needs a number, but is {'empty' if value is None else brief(value)}")
    if abs(number) > 1e300 or math.isnan(number):
        raise ValueError(f"needs a finite number, not NaN or infinity, but is {brief(value)}")
    return number


def to_integer(value: Any) -> int:
    number = to_number(value)
    if number != int(number):
        raise ValueError(f"needs a whole number, but is {brief(value)}")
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
        raise ValueError(f"needs text, but is {brief(name)}. Put it in quotes")
    if re.search(r"[/\\]", name) or name.startswith("."):
        raise ValueError(
            f"{brief(name)} is a path, not a name. Use no slash and no leading dot; --runs sets the folder"
        )
    if not name.strip() or not name.isprintable() or len(name.encode()) > 120:
        raise ValueError(f"{brief(name)} cannot name a folder. Use 1 to 120 printable characters")
    return name


def optimizer_name(name: Any) -> str:
    if _lowered(name) in OPTIMIZERS:
        return _lowered(name)
    if isinstance(name, list):
        raise ValueError(f"needs one name, not a list. To search over these, write {{values: {brief(name)}}}")
    if not isinstance(name, str) or not re.fullmatch(r"\w+(\.\w+)*(?<!\.py):\w+", name):
        guess = closest(str(name), OPTIMIZERS)
        fix = f"Did you mean {guess}?" if guess else "The class must be installed: torch.optim:SGD, for example"
        raise ValueError(f"needs {', '.join(OPTIMIZERS)} or package.module:Class, but is {brief(name)}. {fix}")
    return name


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
PerWindow = Field(min_length=1, max_length=MAX_WINDOWS)
Name = Annotated[str, BeforeValidator(valid_name)]
UnitVector = Annotated[list[Number], AfterValidator(unit_vector)]


def between(low: float, high: float) -> Any:
    return Field(ge=low, le=high)
