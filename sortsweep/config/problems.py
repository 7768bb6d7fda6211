"""What is wrong with a file: where it is, why it is wrong, and the likely fix."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sortsweep.config import dotted_keys
from sortsweep.errors import BadInput

OVERRIDE_LINE = 0
"""The line number given to a value that came from `--set`."""


@dataclass(frozen=True)
class Problem:
    """One error or warning about a file."""

    key: str
    """The dotted key, or the empty text for a problem with the whole file."""
    cause: str
    """What is wrong, and how to fix it."""
    line: int | None = None
    """The line in the file. If it is None, the line is looked up from `key`."""
    involves: tuple[str, ...] = ()
    """Other keys whose values are part of the cause."""

    def touches(self, keys: Iterable[str]) -> bool:
        """Return whether the problem depends on the value of any of `keys`."""
        return any(dotted_keys.overlaps_any(key, (self.key, *self.involves)) for key in keys)

    def __str__(self) -> str:
        return f"{self.key}: {self.cause}" if self.key else self.cause


class ConfigError(BadInput):
    """All the problems of one file."""

    def __init__(self, source: str, problems: list[Problem], lines: Mapping[str, int] | None = None) -> None:
        self.problems = problems
        super().__init__("\n".join(render(source, problems, lines or {})))


def render(source: str, problems: Iterable[Problem], lines: Mapping[str, int]) -> list[str]:
    """Return one message for each distinct problem, in the order of the file. `lines` has the line of each key."""
    located = dict.fromkeys((_line_of(problem, lines), str(problem)) for problem in problems)
    messages = []
    for line, text in sorted(located, key=lambda pair: pair[0] or 0):
        if line is None:
            messages.append(f"{source}: {text}")
        elif line == OVERRIDE_LINE:
            messages.append(f"--set: {text}")
        else:
            messages.append(f"{source}:{line}: {text}")
    return messages


def _line_of(problem: Problem, lines: Mapping[str, int]) -> int | None:
    """Return the line of the problem's key. If the file leaves it out, try the keys involved, then a section."""
    if problem.line is not None:
        return problem.line
    candidates = [problem.key, *problem.involves]
    parent = candidates[-1].rpartition(".")[0]
    while parent:
        candidates.append(parent)
        parent = parent.rpartition(".")[0]
    for key in candidates:
        if key in lines:
            return lines[key]
    return None


def closest_match(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that `word` is most likely a misspelling of, if any."""
    matches = difflib.get_close_matches(word.lower()[:100], list(known), n=1)
    return matches[0] if matches else None


def short_repr(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def describe_value(value: object) -> str:
    """Describe a wrong value. YAML reads a key with nothing after it as None, which a user knows as empty."""
    return "empty" if value is None else short_repr(value)
