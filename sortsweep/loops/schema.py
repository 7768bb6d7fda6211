"""The keys of a recipe that the user's own loop trains."""

import json
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import BeforeValidator

from sortsweep.config.fields import Positive
from sortsweep.config.markers import KeywordArguments, NamesFolder, NotInWindowKeys, NotSearchable, OmittedWhenEmpty
from sortsweep.config.schema import Factory, Files, Recipe, Section, StepCurriculum, Task, Training
from sortsweep.results import Tree

if TYPE_CHECKING:
    from sortsweep.loops.preset import LoopPreset


def as_argument(value: Any) -> str:
    """Return a value as one argument of a command. Anything but a text is written as JSON."""
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _command(words: Any) -> Any:
    if isinstance(words, str):
        raise ValueError(f"needs a list, since no shell runs it. Write {json.dumps(words.split())}")
    if not isinstance(words, list):
        return words
    for word in words:
        if isinstance(word, dict) and list(word.values()) == [None]:
            raise ValueError(f'has a placeholder without quotes. Write "{{{next(iter(word))}}}"')
    return [as_argument(word) for word in words]


class LoopSection(Section):
    """The code that trains: a function, or a command."""

    factory: Factory = None
    """A function that takes a `sortsweep.Run`, as `my_script.py:train` or `package.module:train`."""
    command: Annotated[list[str] | None, BeforeValidator(_command), NotSearchable(), OmittedWhenEmpty()] = None
    """A program and its arguments. In them, `{NAME}` stands for one of `args`, or for `seed`, `lr` or `folder`."""
    args: Annotated[Tree, KeywordArguments()] = {}
    """The loop's own settings, each of which may be a range."""
    folder: Annotated[
        str | None, NamesFolder(needed_by="command"), NotSearchable(), NotInWindowKeys(), OmittedWhenEmpty()
    ] = None
    """The folder in which the command runs. The default is that of the YAML file."""
    source: Annotated[str | None, OmittedWhenEmpty()] = None
    """The text of the function's file. Loading fills it in, so that the recipe runs without the file."""
    files: Annotated[Files, OmittedWhenEmpty()] = {}
    """The modules and data files that the function's file needs. List only those that loading does not find itself."""


class LoopTraining(Training):
    lr: Annotated[Positive | None, NotInWindowKeys(), OmittedWhenEmpty()] = None  # type: ignore[assignment]
    """The peak learning rate, which the loop reads as `run.lr`. Without it, the loop keeps its own."""


class LoopRecipe(Recipe):
    """One training by the user's own loop."""

    refusal = "cannot stand beside `loop`, which takes its settings from loop.args"
    # A step may be a whole epoch, in which nothing is heard from the loop.
    sweep_defaults: ClassVar[Tree] = Recipe.sweep_defaults | {"stall_seconds": 86400}

    task: Task = Task()
    training: LoopTraining = LoopTraining()
    curriculum: StepCurriculum = StepCurriculum()
    loop: LoopSection = LoopSection()

    @property
    def preset(self) -> "LoopPreset":
        from sortsweep.loops.preset import LoopPreset

        return LoopPreset(self)
