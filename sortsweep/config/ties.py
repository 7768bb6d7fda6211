"""`{same_as: model.width, times: 4}`: a key that follows another."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sortsweep.config import tree, validation
from sortsweep.config.fields import to_number
from sortsweep.config.problems import brief, closest
from sortsweep.config.ranges import looks_like_range, read_range
from sortsweep.results import Tree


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
        written = tree.get(file, tie.source)
    except KeyError:
        if tie.source not in known:
            guess = closest(tie.source, known) or closest(f"{key.partition('.')[0]}.{tie.source}", known)
            fix = f"Did you mean {guess}?" if guess else "Write its full name, such as model.width"
            raise ValueError(f"follows {brief(tie.source)}, which is no key. {fix}") from None
        written = known[tie.source].default
    if looks_like_tie(written):
        raise ValueError(f"follows {tie.source}, which is itself a tie. Follow {written['same_as']}")
    values = read_range(tie.source, written).extremes if looks_like_range(written) else [written]
    return tie, [validation.coerce(key, tie.of(value)) for value in values][0]  # noqa: RUF015 (each is checked)
