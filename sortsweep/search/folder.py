"""A sweep's folder: the space as run, the study, the best recipe and the confirmation."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sortsweep import files
from sortsweep.config.fields import valid_name
from sortsweep.config.loading import load_space
from sortsweep.config.problems import closest
from sortsweep.config.space import Space
from sortsweep.config.writing import to_yaml
from sortsweep.errors import BadInput
from sortsweep.folders import RunsFolder, StrPath
from sortsweep.results import Confirmation
from sortsweep.search import selection, standing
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
        return self._confirmed(read_trials(self.path))

    def _confirmed(self, trials: list[Trial]) -> list[Trial]:
        if (confirmation := self.confirmation()) is None:
            return trials
        return standing.with_fresh_seeds(trials, confirmation, read_trials(self.confirmation_folder), self.space.sweep)

    def confirmation(self) -> Confirmation | None:
        found = files.read_json(self.confirmation_file)
        for candidate in found.get("candidates", []):  # 0.1 did not cut intervals
            candidate["interval"] = candidate["interval"] and [min(max(end, 0), 1) for end in candidate["interval"]]
        return found or None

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
        """The best trial, and whether it won on fresh seeds."""
        leader = selection.pick(trials, self.space.sweep.objectives)
        return leader, bool(leader and leader.fresh)

    def recipe_text(self, trial: Trial) -> str:
        comment = f"Trial {trial.number} of the sweep {self.name}: "
        if trial.state != "complete":
            comment += f"{trial.state} after {len(trial.windows)} of {trial.recipe.curriculum.count} windows."
        else:
            seeds = f"{len(trial.fresh)} fresh seeds" if trial.fresh else f"{len(trial.outcomes)} seed(s)"
            comment += f"validation accuracy {trial.believed['accuracy']:.4f} on {seeds}."
        return to_yaml(trial.schedule.to_dict(), comment)

    def write_best(self, trials: list[Trial]) -> None:
        """`trials` are as the study has them."""
        if (trial := self.winner(self._confirmed(trials))[0]) is not None:
            files.write(self.best_file, self.recipe_text(trial))
