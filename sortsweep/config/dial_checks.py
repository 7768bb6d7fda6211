"""The rules for named dials: their ends, and their values in a curriculum."""

from collections.abc import Collection, Iterator
from typing import Any

from sortsweep.config.dials import SHARE, Dial, format_dial_value
from sortsweep.config.markers import ByDial, marked_fields
from sortsweep.config.problems import Problem, closest_match, short_repr
from sortsweep.config.schedule import resolve, uses_curriculum
from sortsweep.config.schema import Curriculum, Recipe, Task

_INVOLVES_DIALS = ("task.dials",)


def unknown_dial(key: str, name: object, dial_names: Collection[str]) -> Problem:
    """Return the problem for a name beneath `key` that is none of the task's dials."""
    guess = closest_match(str(name), dial_names)
    fix = f"Did you mean `{guess}`?" if guess else f"The task's dials are {', '.join(dial_names)}"
    return Problem(f"{key}.{name}", f"is no dial of the task. {fix}")


def end_conflicts(task: Task) -> Iterator[Problem]:
    for dial in task.all_dials():
        key = f"task.dials.{dial.name}"
        if dial.easy == dial.target:
            yield Problem(key, f"easy and target are both {dial.target:g}, so there is no curriculum. Change one")
        for end, value in (("easy", dial.easy), ("target", dial.target)):
            end_cause = _why_off_the_scale(dial, value) or _why_not_listed(dial, value)
            if end_cause:
                yield Problem(f"{key}.{end}", end_cause)


def _why_off_the_scale(dial: Dial, value: float) -> str | None:
    """Return why a value can be neither an end of a dial nor a window's value, if that is so."""
    if dial.name == SHARE and not 0 < value <= 1:
        return f"is a part of the training set, so it must be above 0 and at most 1, but is {value:g}"
    if dial.log and value <= 0:
        return f"must be above 0, since {dial.name} has `log: true`, but is {value:g}"
    return None


def _why_not_listed(dial: Dial, value: float) -> str | None:
    if dial.values and value not in dial.values:
        return f"must be one of the values of {dial.name}, {short_repr(list(dial.values))}, but is {value:g}"
    return None


def fraction_cause(dial: Dial, value: float) -> str:
    """Return the cause for a value that is not whole, on a dial whose values are."""
    fix = f"For fractions, write `easy: {dial.easy}.0`"
    return f"needs a whole number, since both ends of {dial.name} are whole, but is {value:g}. {fix}"


def value_conflicts(recipe: Recipe) -> Iterator[Problem]:
    """Yield the names and values in the curriculum that the task's named dials do not allow."""
    if any(end_conflicts(recipe.task)):
        return  # No value can be judged against ends that are wrong.
    dials = {dial.name: dial for dial in recipe.task.all_dials()}
    for name, marker in marked_fields(type(recipe.curriculum), ByDial).items():
        key = f"curriculum.{name}"
        setting = getattr(recipe.curriculum, name)
        if isinstance(setting, dict):
            for dial_name, value in setting.items():
                if dial_name not in dials:
                    yield unknown_dial(key, dial_name, dials)
                elif marker.holds_dial_values:
                    yield from _wrong_values(f"{key}.{dial_name}", value, dials[dial_name])
        elif setting is not None and marker.holds_dial_values:
            if len(dials) == 1:
                yield from _wrong_values(key, setting, *dials.values())
            else:
                example = ", ".join(f"{dial.name}: {dial.easy}" for dial in dials.values())
                yield Problem(key, f"is one number, but the task has several dials. Name each, as in {{{example}}}")


def _wrong_values(key: str, value: Any, dial: Dial) -> Iterator[Problem]:
    """Check one value of a dial, or a list of them. A value may lie beyond the target."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            # A formula's values are rounded to the nearest that the dial takes, but listed ones are meant exactly.
            not_listed = _why_not_listed(dial, item)
            yield from (
                [Problem(f"{key}.{index}", not_listed)] if not_listed else _wrong_values(f"{key}.{index}", item, dial)
            )
        return

    cause = _why_off_the_scale(dial, value)
    if dial.whole and value != int(value):
        cause = fraction_cause(dial, value)
    elif cause is None and dial.is_harder(dial.easy, value):
        fix = f"Change it, or task.dials.{dial.name}.easy"
        cause = f"{dial.name} = {value:g} is easier than the dial's easy end, {dial.easy:g}. {fix}"
    if cause:
        yield Problem(key, cause, involves=_INVOLVES_DIALS)


def unequal_lists(curriculum: Curriculum) -> Iterator[Problem]:
    """Check that the lists under `curriculum.dials` are equally long."""
    lists = curriculum.listed_dials()
    for name, values in lists.items():
        longest = max(lists, key=lambda other: len(lists[other]))
        if len(values) < len(lists[longest]):
            cause = f"has {len(values)} values, but {longest} has {len(lists[longest])}. Give one for each window"
            yield Problem(f"curriculum.dials.{name}", cause, involves=("curriculum.dials",))


def unreached_targets(recipe: Recipe) -> Iterator[Problem]:
    """Yield a warning for each dial that no window turns as far as its target."""
    if recipe.curriculum.end is not None or not uses_curriculum(recipe):
        return  # The last value was chosen, as it is for a control, or for a dial such as an augmentation's strength.
    windows = resolve(recipe)
    for dial in recipe.task.all_dials():
        values = [window.dials[dial.name] for window in windows]
        hardest = max(values) if dial.target > dial.easy else min(values)
        if dial.is_harder(dial.target, hardest):
            stop = f"{dial.name} = {format_dial_value(hardest)}"
            cause = f"the schedule stops at {stop} and never reaches the target, {format_dial_value(dial.target)}"
            yield Problem(f"curriculum.dials.{dial.name}", cause, involves=_INVOLVES_DIALS)
