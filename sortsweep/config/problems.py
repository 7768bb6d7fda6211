"""What is wrong with a file: where, why, and the likely fix."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sortsweep.errors import BadInput

OVERRIDE = 0
"""The line of a value that came from `--set`."""


@dataclass(frozen=True)
class Problem:
    key: str
    cause: str
    line: int | None = None
    """None: wherever `key` stands."""
    involves: tuple[str, ...] = ()
    """Other keys whose values are part of the cause."""

    def touches(self, keys: Iterable[str]) -> bool:
        return any(overlap(mine, key) for key in keys for mine in (self.key, *self.involves))

    def __str__(self) -> str:
        return f"{self.key}: {self.cause}" if self.key else self.cause


def overlap(a: str, b: str) -> bool:
    """Whether two dotted keys are equal, or one lies within the other."""
    return f"{a}.".startswith(f"{b}.") or f"{b}.".startswith(f"{a}.")


def locate(problem: Problem, lines: Mapping[str, int]) -> int | None:
    if problem.line is not None:
        return problem.line
    keys = [problem.key, *problem.involves]
    while key := keys[-1].rpartition(".")[0]:
        keys.append(key)
    return next((lines[key] for key in keys if key in lines), None)


def render(source: str, problems: Iterable[Problem], lines: Mapping[str, int]) -> list[str]:
    located = dict.fromkeys((locate(problem, lines), str(problem)) for problem in problems)
    return [
        f"{'--set' if line == OVERRIDE else source if line is None else f'{source}:{line}'}: {text}"
        for line, text in sorted(located, key=lambda pair: pair[0] or 0)
    ]


class ConfigError(BadInput):
    """All the problems of one file."""

    def __init__(self, source: str, problems: list[Problem], lines: Mapping[str, int] | None = None) -> None:
        self.problems = problems
        super().__init__("\n".join(render(source, problems, lines or {})))


def closest_match(word: str, known: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(word.lower()[:100], list(known), n=1)), None)


def short_repr(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
