"""A sweep's folder: the space as run, the study, the best recipe and the confirmation."""

import re
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from sortsweep.config import file_refs
from sortsweep.config.fields import valid_name
from sortsweep.config.identity import training_identity
from sortsweep.config.loading import STORED_BY_0_1, load_space
from sortsweep.config.problems import closest_match
from sortsweep.config.space import Space
from sortsweep.config.yaml_io import to_yaml
from sortsweep.errors import BadInput
from sortsweep.results import Confirmation
from sortsweep.search import ranking
from sortsweep.search.study import FILE_NAME, Study, read_trials
from sortsweep.search.trial import Trial, without_branches
from sortsweep.search.warm_start import WarmStart
from sortsweep.utils import files
from sortsweep.utils.folders import RunsFolder, StrPath

_SPACE = "space.yaml"


class LostSpace(BadInput):
    """The space as run is missing or damaged."""


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @classmethod
    def all(cls, runs: RunsFolder) -> list["SweepFolder"]:
        """The one launched last comes first."""
        marks = {path.parent: path for name in (FILE_NAME, _SPACE) for path in runs.sweeps.glob(f"[!.]*/{name}")}
        return [cls(folder) for folder in sorted(marks, key=lambda folder: -marks[folder].stat().st_mtime_ns)]

    @classmethod
    def find(cls, runs: RunsFolder, sweep: StrPath) -> "SweepFolder":
        """By name, or by the file of its space."""
        folders, name = {folder.name: folder for folder in cls.all(runs)}, str(sweep)
        if name not in folders and Path(sweep).is_file():
            name = valid_name(load_space(sweep).sweep.name)
        if name in folders:
            return folders[name]
        guess = closest_match(Path(name).stem, folders)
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
        try:
            if self.space_file.is_file() and not self.space_file.stat().st_size:
                raise BadInput(f"{self.space_file}: is empty")
            return load_space(self.space_file)
        except BadInput as error:
            raise LostSpace(f"{error}\n`sortsweep tune` on the sweep's original file writes it again") from None

    @property
    def report_file(self) -> Path:
        return self.path / "report.html"

    def exclusively(self) -> AbstractContextManager[None]:
        return files.exclusive_lock(self.path, f"the sweep {self.name!r}")

    def is_running(self) -> bool:
        return files.is_locked(self.path / files.LOCK_NAME)

    def trials(self) -> list[Trial]:
        return self._confirmed(self.follow_files(read_trials(self.path)))

    def follow_files(self, trials: list[Trial]) -> list[Trial]:
        """The space knows where the data and other files are now; a trial only where they were."""
        if file_refs.referenced_files(now := self.space.recipe_at({})):
            for job in (job for trial in trials for job in trial.jobs):
                job.proposal = replace(job.proposal, recipe=file_refs.with_paths_of(job.recipe, now))
        return trials

    def _confirmed(self, trials: list[Trial]) -> list[Trial]:
        if (confirmation := self.confirmation()) is None:
            return trials
        return ranking.with_fresh_seeds(trials, confirmation, read_trials(self.confirmation_folder), self.space.sweep)

    def confirmation(self) -> Confirmation | None:
        found = files.read_json(self.confirmation_file)
        for candidate in found.get("candidates", []):  # 0.1 did not cut intervals
            candidate["interval"] = candidate["interval"] and [min(max(end, 0), 1) for end in candidate["interval"]]
        return found or None

    def earlier(self, found: WarmStart | None = None) -> WarmStart:
        """What this sweep starts from. `found` is kept, so that it goes on alike without `--from`."""
        if found is not None:
            files.write_json(self.path / "earlier.json", vars(found))
        return WarmStart(**files.read_json(self.path / "earlier.json"))

    def adopt(self, space: Space) -> list[str]:
        """Make `space` this sweep's. If the sweep has tried a different one, return the differences instead.

        A lost space is restored if the trials fit this one.
        """
        trials = read_trials(self.path)
        try:
            changes = [
                f"{key}: the file was edited" if re.search("source|files|sha256", key) else f"{key}: {old} -> {new}"
                for key, (old, new) in SweepFolder(self.path).space.differences(space).items()
            ]
        except LostSpace:
            changes = [] if trials else ["it is new"]
            if trials and not self._could_have_made(space):
                raise
        if changes and trials:
            return changes
        if not trials:  # what is left describes other trials, and the study may have other objectives
            for path in filter(Path.exists, (self.confirmation_file, self.best_file)):
                path.replace(path.with_stem(f"{path.stem}.old"))
            for name in (FILE_NAME, "earlier.json") if changes else ():
                (self.path / name).unlink(missing_ok=True)
        comment = STORED_BY_0_1 if space.literal else "The search space as run, with its defaults."
        files.write(self.space_file, to_yaml(space.to_dict(), comment))
        return []

    def _could_have_made(self, space: Space) -> bool:
        """Whether every trial is a point of `space`."""
        with Study(self.path) as study:
            return study.objectives == space.sweep.objectives and all(
                (params := trial.proposal.params).keys() == space.ranges.keys()
                and all(value in space.ranges[key] for key, value in params.items())
                and training_identity(space.recipe_at(params)) == training_identity(trial.recipe)
                for trial in without_branches(study.trials.values())
            )

    def winner(self, trials: list[Trial]) -> tuple[Trial | None, bool]:
        """The best trial, and whether it won on fresh seeds."""
        leader = ranking.best_trial(trials, self.space.sweep.objectives)
        return leader, bool(leader and leader.fresh)

    def recipe_text(self, trial: Trial) -> str:
        comment = f"Trial {trial.number} of the sweep {self.name}: "
        if trial.state != "complete":
            comment += f"{trial.state} after {len(trial.windows)} of {trial.recipe.curriculum.count} windows."
        else:
            seeds = f"{len(trial.fresh)} fresh seeds" if trial.fresh else f"{len(trial.outcomes)} seed(s)"
            comment += f"validation accuracy {trial.ranking_metrics['accuracy']:.4f} on {seeds}."
        return to_yaml(trial.schedule.to_dict(), comment)

    def write_best(self, trials: list[Trial]) -> None:
        """`trials` are as the study has them."""
        if (trial := self.winner(self._confirmed(trials))[0]) is not None:
            files.write(self.best_file, self.recipe_text(trial))
