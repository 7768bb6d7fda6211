"""A sweep's folder, which holds its search space, its study, its best recipe and its confirmation."""

import textwrap
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import cast

from sortsweep import upgrade
from sortsweep.config import file_refs
from sortsweep.config.fields import valid_name
from sortsweep.config.identity import training_identity
from sortsweep.config.key_rules import holds_file_content, marked_keys
from sortsweep.config.loading import load_space
from sortsweep.config.markers import NamesFolder
from sortsweep.config.problems import closest_match
from sortsweep.config.space import Space
from sortsweep.config.yaml_io import recipe_to_yaml, to_yaml
from sortsweep.errors import BadInput
from sortsweep.results import Confirmation
from sortsweep.search.analysis import covering
from sortsweep.search.answer import Answer, add_confirmation, answer_of
from sortsweep.search.study import FILE_NAME, Study, read_trials
from sortsweep.search.trial import Job, Trial, all_jobs, points_of
from sortsweep.search.warm_start import WarmStart
from sortsweep.upgrade import STORED_SPACE_HEADER, VERSION_0_1_HEADER
from sortsweep.utils import files
from sortsweep.utils.folders import RunsFolder, StrPath
from sortsweep.utils.formatting import format_count

_SPACE_FILE = "space.yaml"
_FINGERPRINT_FILE = "fingerprint.json"
_WARM_START_FILE = "earlier.json"


class LostSpace(BadInput):
    """A sweep's stored search space is missing or damaged."""


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @classmethod
    def all(cls, runs: RunsFolder) -> list["SweepFolder"]:
        """Every sweep in the runs folder. The one that was launched last comes first."""
        launched_at = {}
        # Each launch writes the space again, so its time counts. A sweep that has lost its space still has a study.
        for file_name in (FILE_NAME, _SPACE_FILE):
            for path in runs.sweeps.glob(f"[!.]*/{file_name}"):
                launched_at[path.parent] = path.stat().st_mtime_ns
        return [cls(path) for path in sorted(launched_at, key=lambda path: -launched_at[path])]

    @classmethod
    def find(cls, runs: RunsFolder, sweep: StrPath) -> "SweepFolder":
        """`sweep` is a sweep's name, or the path of the search space that it was started from."""
        folders = {folder.name: folder for folder in cls.all(runs)}
        name = str(sweep)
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
        return self.path / _SPACE_FILE

    @property
    def best_file(self) -> Path:
        return self.path / "best.yaml"

    @property
    def report_file(self) -> Path:
        return self.path / "report.html"

    @property
    def confirmation_folder(self) -> Path:
        """The folder of the study that holds `confirm`'s jobs."""
        return self.path / "confirm"

    @property
    def confirmation_file(self) -> Path:
        return self.path / "confirmation.json"

    def lock(self) -> AbstractContextManager[None]:
        """Keep other processes from running this sweep. Raises an error if one already is."""
        return files.lock_folder(self.path, f"the sweep {self.name!r}")

    def is_running(self) -> bool:
        return files.is_locked(self.path / files.LOCK_NAME)

    @cached_property
    def space(self) -> Space:
        """The search space that the sweep was last launched with."""
        return self._read_space()

    def trials(self) -> list[Trial]:
        """The sweep's trials in order of number, with the results of `confirm` if it has run."""
        trials = read_trials(self.path)
        self.update_file_paths(trials)
        self.add_confirmation(trials)
        return trials

    def add_confirmation(self, trials: list[Trial]) -> None:
        """Give the trials the results of the latest `confirm`, which every ranking of them respects."""
        confirmation = self.confirmation()
        if confirmation is not None:
            add_confirmation(trials, confirmation, self._confirmation_jobs())

    def _confirmation_jobs(self) -> list[Job]:
        trials = read_trials(self.confirmation_folder)
        self.update_file_paths(trials)
        return all_jobs(trials)

    def update_file_paths(self, trials: list[Trial]) -> None:
        """Point the trials' recipes at the space's data and model files, which may have moved since they ran."""
        current = self.space.recipe_at({})
        if not (file_refs.referenced_files(current) or marked_keys(NamesFolder, current)):
            return
        for job in all_jobs(trials):
            job.proposal = replace(job.proposal, recipe=file_refs.with_paths_of(job.recipe, current))

    def confirmation(self) -> Confirmation | None:
        """The result of the latest `confirm`, if there was one."""
        confirmation = files.read_json(self.confirmation_file)
        return cast(Confirmation, upgrade.confirmation(confirmation)) if confirmation else None

    def warm_start(self) -> WarmStart:
        """What this sweep took from an earlier one. It is empty unless the sweep was started with `--from`."""
        return WarmStart(**files.read_json(self.path / _WARM_START_FILE))

    def save_warm_start(self, warm_start: WarmStart) -> None:
        """The warm start is stored so that the sweep resumes in the same way without `--from`."""
        files.write_json(self.path / _WARM_START_FILE, vars(warm_start))

    def changed_inputs(self, fingerprint: Mapping[str, str]) -> list[str]:
        """Return the names of the hashes in `fingerprint` that were others when the sweep's trials ran."""
        stored = files.read_json(self.path / _FINGERPRINT_FILE) if self.has_work() else {}
        return [what for what, value in stored.items() if fingerprint.get(what) != value]

    def save_fingerprint(self, fingerprint: Mapping[str, str]) -> None:
        if fingerprint:
            files.write_json(self.path / _FINGERPRINT_FILE, fingerprint)

    def has_work(self) -> bool:
        """Whether starting again would lose anything. A sweep in which code has only failed may start again."""
        trials = read_trials(self.path)
        if any(trial.state == "failed" for trial in trials):
            return any(trial.state in ("complete", "pruned") or trial.diverged for trial in trials)
        return bool(trials)

    def adopt(self, space: Space) -> list[str]:
        """Store `space` as this sweep's, and return no differences.

        If the sweep already has trials of a different space, nothing is stored, and the differences are returned.
        If its stored space is lost and its trials are not points of `space`, this raises `LostSpace`.
        """
        has_trials = self.has_work()
        try:
            differences = self._differences_from(space)
        except LostSpace:
            if has_trials and not self._trials_fit(space):
                raise
            differences = [] if has_trials else ["it is new"]
        if differences and has_trials:
            return differences
        if not has_trials:
            self._clear_leftovers(space_changed=bool(differences))
        comment = VERSION_0_1_HEADER if space.literal else STORED_SPACE_HEADER
        files.write(self.space_file, to_yaml(space.to_dict(), comment))
        return []

    def answer(self, trials: list[Trial]) -> Answer | None:
        """The best schedule and the best control among `trials`, or None if none is complete."""
        return answer_of(trials, self.space.sweep, self.confirmation(), self._confirmation_jobs())

    def recipe_text(self, trial: Trial, answer: Answer | None) -> str:
        """The trial as a YAML recipe, under a comment that says how it did and gives the sweep's verdict."""
        lines = self._describe_result(trial)
        if not trial.uses_curriculum:
            lines.insert(0, "This recipe uses no curriculum: its dials are constant.")
        if answer:
            lines += textwrap.wrap(f"Verdict: {answer.verdict}", 118)
        return recipe_to_yaml(trial.recipe_as_run, "\n".join(lines))

    def write_best(self, study_trials: list[Trial]) -> None:
        """Write the winner's recipe to `best.yaml`. The results of `confirm` are added to `study_trials` first."""
        self.add_confirmation(study_trials)
        answer = self.answer(study_trials)
        if answer is not None:
            files.write(self.best_file, self.recipe_text(answer.winner, answer))

    def _describe_result(self, trial: Trial) -> list[str]:
        """Sentences on the score of the recipe that is written for a trial."""
        number, comma, change = trial.name.partition(",")
        heading = f"{number.capitalize()} of the sweep {self.name}{comma}{change}"
        if trial.state != "complete":
            return [f"{heading}: {trial.state} after {len(trial.windows)} of {trial.recipe.curriculum.count} windows."]
        objective = self.space.sweep.reported_objective
        if trial.fresh:
            seeds = format_count(len(trial.fresh), "fresh seed")
        else:
            seeds = format_count(len(trial.seed_metrics), "seed")
        sentences = [f"{heading}: validation {objective.describe(trial.ranking_metrics)} on {seeds}."]
        if trial.fresh or len(trial.seed_metrics) > 1:
            own_score = objective.describe(trial.first_job.metrics)
            sentences.append(f"With seed {trial.recipe.seed}, as it is written here, it has {own_score}.")
        return sentences

    def _read_space(self) -> Space:
        try:
            # An empty file would load as the default recipe.
            if self.space_file.is_file() and self.space_file.stat().st_size == 0:
                raise BadInput(f"{self.space_file}: is empty")
            return load_space(self.space_file)
        except BadInput as error:
            raise LostSpace(f"{error}\n`sortsweep tune` on the sweep's original file writes it again") from None

    def _differences_from(self, space: Space) -> list[str]:
        lines = []
        for key, (old, new) in self._read_space().differences(space).items():
            if file_refs.PICKLE in f"{key}{old}{new}":
                lines.append(f"{key.partition('.')[0]}: the code that was passed, or a value that it uses, has changed")
            elif holds_file_content(key):
                lines.append(f"{key}: the file was {_file_change(old, new)}")
            else:
                lines.append(f"{key}: {old} -> {new}")
        return list(dict.fromkeys(lines))

    def _trials_fit(self, space: Space) -> bool:
        """Whether the study could have been made by a search of `space`."""
        with Study(self.path) as study:
            if study.objectives != space.sweep.objectives:
                return False
            points = points_of(study.trials.values())
        widened = covering(space, [trial.proposal.params for trial in points])
        return all(_is_point_of(trial, widened) for trial in points)

    def _clear_leftovers(self, space_changed: bool) -> None:
        """Prepare a folder without trials for a new start. Its files may describe trials that are gone."""
        for path in (self.confirmation_file, self.best_file):
            if path.exists():
                path.replace(path.with_stem(f"{path.stem}.old"))
        if space_changed:  # An empty study may still have other objectives.
            (self.path / FILE_NAME).unlink(missing_ok=True)
            (self.path / _WARM_START_FILE).unlink(missing_ok=True)


def _file_change(old: object, new: object) -> str:
    if old is None:
        return "added"
    return "removed" if new is None else "edited"


def _is_point_of(trial: Trial, space: Space) -> bool:
    params = trial.proposal.params
    if params.keys() != space.ranges.keys():
        return False
    if any(value not in space.ranges[key] for key, value in params.items()):
        return False
    return training_identity(space.recipe_at(params)) == training_identity(trial.recipe)
