"""A sweep's folder: the space as run, the study, the best recipe and the confirmation."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sortsweep import files
from sortsweep.config import schedule
from sortsweep.config.fields import valid_name
from sortsweep.config.loading import load_space
from sortsweep.config.problems import closest
from sortsweep.config.space import Space
from sortsweep.config.writing import to_yaml
from sortsweep.errors import BadInput
from sortsweep.folders import RunsFolder, StrPath
from sortsweep.results import Confirmation
from sortsweep.search import selection
from sortsweep.search.study import FILE_NAME, read_trials
from sortsweep.search.trial import Trial

_SPACE = "space.yaml"


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @classmethod
    def all(cls, runs: RunsFolder) -> list["SweepFolder"]:
        """The one launched last comes first."""
        spaces = sorted(runs.sweeps.glob(f"[!.]*/{_SPACE}"), key=lambda path: -path.stat().st_mtime_ns)
        return [cls(path.parent) for path in spaces]

    @classmethod
    def find(cls, runs: RunsFolder, sweep: StrPath) -> "SweepFolder":
        """By name, or by the file of its space."""
        folders, name = {folder.name: folder for folder in cls.all(runs)}, str(sweep)
        if name not in folders and Path(sweep).is_file():
            name = valid_name(load_space(sweep).sweep.name)
        if name in folders:
            return folders[name]
        guess = closest(Path(name).stem, folders)
        hint = f"Did you mean {guess}?" if guess else f"There is {', '.join(folders) or 'none yet'}; see also --runs"
        raise BadInput(f"no sweep {name!r} in {runs.root}. {hint}")

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def space_file(self) -> Path:
        return self.path / _SPACE

    @property
    def best_file(self) -> Path:
        return self.path / "best.yaml"

    @property
    def confirmation_folder(self) -> Path:
        return self.path / "confirm"

    @property
    def confirmation_file(self) -> Path:
        return self.path / "confirmation.json"

    @cached_property
    def space(self) -> Space:
        return load_space(self.space_file)

    def exclusively(self) -> AbstractContextManager[None]:
        return files.exclusively(self.path, f"the sweep {self.name!r}")

    def is_running(self) -> bool:
        return files.is_locked(self.path / files.LOCK_NAME)

    def trials(self) -> list[Trial]:
        return read_trials(self.path)

    def confirmation(self) -> Confirmation | None:
        return files.read_json(self.confirmation_file) or None

    def adopt(self, space: Space) -> list[str]:
        """Make `space` this sweep's. If the sweep has tried a different one, return the differences instead."""
        changes = load_space(self.space_file).differences(space) if self.space_file.exists() else {}
        if changes and self.trials():
            return [
                "model.source: the factory's file was edited" if key == "model.source" else f"{key}: {old} -> {new}"
                for key, (old, new) in changes.items()
            ]
        if changes:
            (self.path / FILE_NAME).unlink(missing_ok=True)  # its objectives may be others
        files.write(self.space_file, to_yaml(space.to_dict(), "The search space as run, defaults filled in."))
        return []

    def winner(self, trials: list[Trial]) -> tuple[Trial | None, bool]:
        """The best trial, and whether `confirm` chose it. A later trial that tops the sweep outdates that."""
        leader = selection.pick(trials, self.space.sweep.objectives)
        confirmation = self.confirmation()
        if leader and confirmation and leader.number in confirmation["trials"]:
            confirmed = next((trial for trial in trials if trial.number == confirmation["winner"]), None)
            return confirmed or leader, confirmed is not None
        return leader, False

    def recipe_text(self, trial: Trial) -> str:
        comment = f"Trial {trial.number} of the sweep {self.name}: validation accuracy {trial.metrics['accuracy']:.4f}."
        return to_yaml(schedule.explicit(trial.recipe).to_dict(), comment)

    def write_best(self, trials: list[Trial]) -> None:
        if (trial := self.winner(trials)[0]) is not None:
            files.write(self.best_file, self.recipe_text(trial))
