"""A final training: one recipe trained in this process, with its own folder and MLflow run."""

import itertools
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

from sortsweep.config import file_refs, schedule
from sortsweep.config.dials import format_dials
from sortsweep.config.embed_sources import MODEL_FILE
from sortsweep.config.key_rules import file_list_keys
from sortsweep.config.objective import Objective
from sortsweep.config.schema import Recipe
from sortsweep.config.yaml_io import recipe_to_yaml
from sortsweep.listener import Listener
from sortsweep.loop import Assignment, Observer, Paused
from sortsweep.results import RuntimeIdentity, TestScores, TrainResult, Tree
from sortsweep.runner import preflight
from sortsweep.store.keys import salt_for, window_keys
from sortsweep.store.windows import FolderStore, WindowResult
from sortsweep.tracking.database import resolve_tracking_uri
from sortsweep.tracking.descriptions import escape_markdown
from sortsweep.tracking.metric_keys import metric_key
from sortsweep.tracking.recorder import Destination, Recorder, read_ids, track
from sortsweep.tracking.view import RunView, name_with_score
from sortsweep.utils import files
from sortsweep.utils.folders import RunsFolder
from sortsweep.utils.process import Interrupts

if TYPE_CHECKING:
    from sortsweep.search.sweep_folder import SweepFolder
    from sortsweep.search.trial import Trial
    from sortsweep.tracking.experiment import Experiment

_EXPERIMENT_NAME = "sortsweep/train"
"""All final trainings share this MLflow experiment. No sweep can have its name."""
_VIEW_ID = "training"
_STATE_FILE = "training.json"


@dataclass
class FinalTraining(Observer):
    """Trains a recipe, scores it on the test set, and saves and logs the model. The same training resumes if run again.

    The training observes its own loop, to show progress and to pause on Ctrl-C.
    """

    runs: RunsFolder
    name: str
    recipe: Recipe
    device: str | None
    threads: int
    runtime: RuntimeIdentity
    reuse: bool
    """Whether the training may reuse windows that others have trained."""
    listener: Listener
    sources: list[Recipe]
    """The recipe as it was before scaling or overrides. These identify the trial that it came from, if any."""

    keys: list[str] = field(default_factory=list)
    """The keys in the window store: first the untrained model's, then one for every planned window."""
    windows: list[WindowResult] = field(default_factory=list)
    """The results of the windows that have finished."""
    test_scores: Tree = field(default_factory=dict)
    model_uri: str | None = None
    """The URI of the model in MLflow, once it is logged."""

    # `run` sets these.
    folder: Path = field(init=False, repr=False)
    _identity: str = field(init=False, repr=False)
    """A digest of what is trained, by which the same training finds its folder again."""
    _uid: str = field(init=False, repr=False)
    """A random id that marks this training's windows and its MLflow run."""
    _planned_steps: int = field(init=False, repr=False)
    _tracking_uri: str | None = field(init=False, repr=False)
    _interrupts: Interrupts = field(init=False, repr=False)
    _recorder: Recorder = field(init=False, repr=False)

    def run(self, tracking_uri: str | None) -> TrainResult:
        self._planned_steps = schedule.total_steps(self.recipe)
        self._tracking_uri = resolve_tracking_uri(tracking_uri, self.runs)
        self._choose_folder()
        with files.lock_folder(self.folder, f"the training {self.folder.name!r}"), Interrupts() as self._interrupts:
            self.recipe = file_refs.keep_pickles(self.recipe, self.folder)
            files.write(self.folder / "recipe.yaml", recipe_to_yaml(self.recipe))
            self.listener.log_to(self.folder / "train.log")
            result = self._train_and_log()
        run_ids = {"mlflow_run_id": self._recorder.run_ids.get(_VIEW_ID), "mlflow_model_uri": self.model_uri}
        return cast(TrainResult, result | run_ids)

    def _choose_folder(self) -> None:
        """Take the first of `name`, `name-2`, ... that holds this same training or is empty.

        A user's code may give another result each time, so its training is the same only while it is unfinished.
        """
        keys = window_keys(self.recipe, self.runtime)
        # The keys stand for a user's files, whose paths may change.
        written = self.recipe.to_dict()
        for key in file_list_keys(self.recipe):
            section, name = key.split(".")
            written[section].pop(name, None)
        self._identity = files.digest([written, keys, self.reuse, *preflight.fingerprint([self.recipe]).values()])
        self.runs.create()
        with files.locked(self.runs.trained / ".lock"):
            for number in itertools.count(1):
                self.folder = self.runs.trained / (self.name if number == 1 else f"{self.name}-{number}")
                state = files.read_json(self.folder / _STATE_FILE)
                is_over = self.recipe.preset.runs_user_code and (self.folder / "result.json").exists()
                if state.get("identity") == self._identity and not is_over:
                    self._uid = state["uid"]
                    return
                has_visible_files = any(self.folder.glob("[!.]*"))
                if not has_visible_files:
                    self._uid = uuid.uuid4().hex[:12]
                    self._save_state()
                    return

    def _save_state(self) -> None:
        # `sortsweep clean` reads the keys, to keep this training's windows.
        state = {"identity": self._identity, "uid": self._uid, "keys": self.keys}
        files.write_json(self.folder / _STATE_FILE, state)

    def _train_and_log(self) -> Tree:
        with track(
            Destination(self.runs, self._tracking_uri, _EXPERIMENT_NAME, group=self._uid, folder=self.folder),
            self.listener,
            final_views=lambda outcome: [self._view(outcome.state, reason=outcome.reason)],
            final_tasks=[self._link_to_source_trial, self._log_model],
            # An unfinished training has no model to log.
            in_a_hurry=lambda outcome: outcome.state != "complete",
        ) as self._recorder:
            try:
                result = self._train()
            except Paused:  # The training pauses only when the user interrupts it.
                raise KeyboardInterrupt from None
        return result

    def _train(self) -> Tree:
        """Train every window, score the model on the test set, and write the folder's files."""
        store = FolderStore(self.runs.windows)
        if self.reuse and not self.recipe.preset.runs_user_code:
            self._take_over_adaptive_windows(store)
        assignment = Assignment(
            self.device,
            self.threads,
            owner=self._uid,
            salt=salt_for(self.recipe, self._uid, reuse=self.reuse),
            folder=self.folder / "loop",
            test_dials=[self.recipe.task.targets],
            model_file=self.folder / MODEL_FILE,
        )
        loop_fields = self.recipe.preset.loop_class()(self.recipe, assignment, store, observer=self).run()

        recipe_as_run = schedule.as_run(self.recipe, [window.iterations for window in self.windows])
        files.write(self.folder / "recipe.yaml", recipe_to_yaml(recipe_as_run))
        result = {
            "name": self.folder.name,
            "metrics": self.windows[-1].metrics,
            "test": self.test_scores,
            "windows": [window.to_dict() for window in self.windows],
            **loop_fields,
        }
        files.write_json(self.folder / "result.json", result)
        self._delete_own_weights(self.keys)
        return result

    def _delete_own_weights(self, keys: Sequence[str]) -> None:
        """The windows of a user's code serve only to resume this training."""
        if self.recipe.preset.runs_user_code:
            FolderStore(self.runs.windows).delete_weights(keys)

    @cached_property
    def _source_trial(self) -> "tuple[SweepFolder, Trial] | None":
        """The trial that the recipe came from, if there is one, with its sweep."""
        from sortsweep.runner.publishing import find_source_trial  # Optuna takes a while to import.

        return find_source_trial(self.sources, self.runs)

    def _take_over_adaptive_windows(self, store: FolderStore) -> None:
        """Store the windows of a trial that had `curriculum.advance_at` under this training's keys too.

        The recipe of such a trial lists the lengths that its windows ran for. That is the same training, but its keys
        differ.
        """
        if not any(self.runs.sweeps.glob("*")) or self._source_trial is None:
            return
        _, trial = self._source_trial
        if not trial.recipe.curriculum.advance_at or trial.first_job.keys != window_keys(trial.recipe, self.runtime):
            return
        own_keys = window_keys(self.recipe, self.runtime)
        for trial_key, key in zip(trial.first_job.keys, window_keys(trial.recipe_as_run, self.runtime), strict=True):
            if key in own_keys:
                store.copy_window(trial_key, key)

    # The methods of `Observer`, which the loop calls.

    def report(self, window: WindowResult, tests: Sequence[TestScores] = ()) -> None:
        self.windows.append(window)
        self._delete_own_weights(self.keys[: min(window.number, len(self.keys) - 2)])
        for scores in tests:
            self.test_scores = {name: score for name, score in scores.items() if not isinstance(score, list | dict)}
        self._recorder.show(self._view("running"))
        self.heartbeat(window.steps)
        reused = " (reused)" if window.reused else ""
        objective = Objective.for_metrics(window.metrics)
        scores_by_set: Tree = {"window": window.window, "target": window.metrics}
        parts = [
            f"{name} {objective.describe(scores)}"
            for name, scores in scores_by_set.items()
            if objective.metric in scores
        ]
        self.listener.say(f"window {window.number}: {', '.join([format_dials(window.dials), *parts])}{reused}")

    def begin(self, keys: list[str]) -> None:
        self.keys = keys
        self.windows = []
        self._save_state()
        self._recorder.show(self._view("running"))

    def claim(self, key: str) -> None:
        if self._interrupts.requested:
            raise Paused

    def heartbeat(self, steps: int) -> bool:
        count = self.recipe.curriculum.count
        current = min(len(self.windows) + 1, count)
        self.listener.progress(f"window {current} of {count}", steps / self._planned_steps)
        return not self._interrupts.requested

    def note(self, message: str) -> None:
        self.listener.warn(message)

    def activity(self, text: str) -> None:
        if text:
            self.listener.say(f"{text.capitalize()}...")

    # What MLflow gets.

    def _view(self, state: str, reason: str | None = None, note: str = "") -> RunView:
        name = self.folder.name
        if state == "complete":
            metrics = self.windows[-1].metrics
            name = name_with_score(name, metrics, Objective.for_metrics(metrics))
        return RunView(
            id=_VIEW_ID,
            name=name,
            state=state,
            recipe=self.recipe,
            untrained_key=self.keys[0] if self.keys else None,
            windows=tuple(self.windows),
            reason=reason,
            note=note,
        )

    def _log_model(self, experiment: "Experiment") -> None:
        from sortsweep.tracking.pyfunc import log_model

        if not (self.folder / MODEL_FILE).exists():
            experiment.log_test_scores(_VIEW_ID, self.test_scores)
            return
        self.model_uri = log_model(
            experiment,
            run_id=experiment.run_id(_VIEW_ID),
            name=self.folder.name,
            path=self.folder / MODEL_FILE,
            scores={metric_key("test", name): value for name, value in self.test_scores.items()},
        )

    def _link_to_source_trial(self, experiment: "Experiment") -> None:
        """If the recipe came from a trial that is logged to the same place, link the two runs to each other."""
        # These modules import Optuna and MLflow, which need not delay the start of the training.
        from sortsweep.search.study import Study
        from sortsweep.tracking.experiment import Experiment

        if self._source_trial is None:
            return
        sweep_folder, trial = self._source_trial
        if not read_ids(sweep_folder.path).are_from(self._tracking_uri):
            return
        with Study(sweep_folder.path) as study:
            sweep_experiment = Experiment(self.runs, self._tracking_uri, sweep_folder.name, study.uid)
        training_address = experiment.address(experiment.run_id(_VIEW_ID))
        trial_address = sweep_experiment.link_training(str(trial.number), self.folder.name, training_address)
        if trial_address:
            note = f"From [{trial.name} of {escape_markdown(sweep_folder.name)}]({trial_address})."
            experiment.show(self._view("complete", note=note))
