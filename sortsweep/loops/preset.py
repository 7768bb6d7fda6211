"""What the core asks about a recipe of the user's own loop."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from sortsweep.config import file_refs
from sortsweep.config.preset import Preset
from sortsweep.config.problems import Problem
from sortsweep.config.schedule import has_rate, resolve
from sortsweep.config.user_code import with_imports
from sortsweep.errors import BadInput
from sortsweep.loop import Loop
from sortsweep.loops.schema import LoopRecipe, as_argument
from sortsweep.utils.files import digest

PLACEHOLDER = re.compile(r"\{(\{\w+\})\}|(?<!\$)\{([^\W\d]\w*)\}")
"""Matches `{{NAME}}`, which stands for `{NAME}` itself, or the placeholder `{NAME}`. Hydra's `${NAME}` is neither."""


class LoopPreset(Preset):
    recipe: LoopRecipe

    is_own_loop = True

    def loop_class(self) -> type[Loop]:
        if self.recipe.loop.command:
            from sortsweep.loops.command import CommandLoop

            return CommandLoop
        from sortsweep.loops.function import FunctionLoop

        return FunctionLoop

    def placeholders(self) -> set[str]:
        """Return the names that the command takes as arguments."""
        return {name for word in self.recipe.loop.command or () for _, name in PLACEHOLDER.findall(word) if name}

    def tuned_arguments(self) -> dict[str, str]:
        values = {"lr": resolve(self.recipe)[0].lr} | self.recipe.loop.args
        return {name: as_argument(value) for name, value in values.items() if name in self.placeholders()}

    def irrelevant_keys(self) -> list[str]:
        curve = ["lr_schedule", "warmup", "decay"]
        return [] if has_rate(self.recipe) else [f"training.{name}" for name in curve]

    def conflicts(self) -> Iterator[Problem]:
        loop = self.recipe.loop
        if bool(loop.factory) == bool(loop.command):
            forms = "`factory: my_script.py:train` or `command: [python, train.py]`"
            yield Problem("loop", f"needs either {forms}", involves=("loop.factory", "loop.command"))
        if not self.recipe.task.dials:
            yield Problem("task.dials", "is needed for a loop. Name a dial, as in {length: {easy: 16, target: 256}}")
        known = [
            "seed",
            "folder",
            *(["lr"] if self.recipe.training.lr or self.recipe.curriculum.lrs else []),
            *loop.args,
        ]
        for name in sorted(self.placeholders() - set(known)):
            fix = f"The placeholders are {', '.join(known)}. For the braces themselves, write {{{{{name}}}}}"
            yield Problem("loop.command", f"has no value for {{{name}}}. {fix}", involves=("loop.args",))
        if self.recipe.curriculum.total_flops:
            yield Problem("curriculum.total_flops", "cannot be counted in your own loop. Write total_steps")
        if self.recipe.curriculum.advance_at:
            yield Problem("curriculum.advance_at", "needs the built-in trainer, which scores each window. Remove it")
        yield from super().conflicts()

    def check_code(self, examples: Sequence[Any], objectives: Sequence[str]) -> None:
        """Only training shows whether a loop works, so the first trial checks the rest."""
        folder = self.recipe.loop.folder
        if folder and not Path(folder).is_dir():
            raise BadInput(f"loop.folder: {folder} is not a folder. Name the command's with --set loop.folder=PATH")

    def input_hashes(self) -> dict[str, str]:
        """A recipe holds the text of a function, but not the scripts of a command."""
        if not self.recipe.loop.command:
            return {}
        folder = Path(self.recipe.loop.folder or "")
        words = self.recipe.loop.command
        modules = [f"{name.replace('.', '/')}.py" for flag, name in pairwise(words) if flag == "-m"]
        paths = [folder / word for word in [*words, *modules] if word.endswith((".py", ".sh"))]
        scripts = [path for path in paths if os.path.isfile(path)]  # noqa: PTH113 (a word may be too long for a path)
        for root in [folder, *(script.parent for script in scripts)]:
            scripts = with_imports(scripts, root)
        return {"the command's code": digest([file_refs.sha256(script) for script in scripts])}
