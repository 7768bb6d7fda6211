"""A final training's folder, progress and MLflow run."""

import itertools
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sortsweep.config import schedule
from sortsweep.config.embed_sources import MODEL_FILE
from sortsweep.config.schema import Recipe
from sortsweep.config.yaml_io import to_yaml
from sortsweep.errors import describe, without_password
from sortsweep.listener import Listener
from sortsweep.models import saved
from sortsweep.results import Scores, Trained, TrainResult
from sortsweep.store.keys import window_keys
from sortsweep.store.windows import FolderStore, WindowResult
from sortsweep.tasks.scoring import Evaluator
from sortsweep.tracking import descriptions
from sortsweep.tracking.database import resolve_tracking_uri
from sortsweep.tracking.recorder import Recorder, read_ids
from sortsweep.tracking.view import RunView
from sortsweep.training.curriculum import CurriculumRun, Observer, Paused
from sortsweep.training.runtime import Runtime
from sortsweep.utils import files
from sortsweep.utils.folders import RunsFolder
from sortsweep.utils.process import Interrupts

if TYPE_CHECKING:
    from sortsweep.tracking.experiment import Experiment

EXPERIMENT = "sortsweep/train"  # no sweep can have this name
_RUN = "training"


@dataclass
class FinalTraining(Observer):
    runs: RunsFolder
    name: str
    recipe: Recipe
    runtime: Runtime
    share: bool
    listener: Listener
    sources: list[Recipe]
    """The recipe before it was scaled or overridden, by which the trial that it came from is found."""
    keys: list[str] = field(default_factory=list)
    windows: list[WindowResult] = field(default_factory=list)
    model_uri: str | None = None

    def _find_folder(self) -> None:
        """`name`, `name-2`, ...: the first that is free, or holds this very training."""
        keys = window_keys(self.recipe, self.runtime.identity())
        self.identity = files.digest([self.recipe.to_dict(), keys, self.share])
        self.runs.create()
        with files.locked(self.runs.trained / ".lock"):
            for number in itertools.count(1):
                self.folder = self.runs.trained / (self.name if number == 1 else f"{self.name}-{number}")
                state = files.read_json(self.folder / "training.json")
                if state.get("identity") == self.identity:
                    self.uid = state["uid"]
                    return
                if not any(self.folder.glob("[!.]*")):
                    self.uid = uuid.uuid4().hex[:12]
                    return self._save_state()

    def _save_state(self) -> None:
        """`clean` spares the keys in it."""
        files.write_json(self.folder / "training.json", {"identity": self.identity, "uid": self.uid, "keys": self.keys})

    def run(self, tracking_uri: str | None) -> TrainResult:
        self.planned_steps, uri = schedule.total_steps(self.recipe), resolve_tracking_uri(tracking_uri, self.runs)
        self._find_folder()
        with files.exclusive_lock(self.folder, f"the training {self.folder.name!r}"), Interrupts() as self.interrupts:
            files.write(self.folder / "recipe.yaml", to_yaml(self.recipe.to_dict()))
            self.listener.log_to(self.folder / "train.log")
            self.recorder = Recorder(self.runs, uri, EXPERIMENT, self.uid, self.folder, self.listener)
            try:
                result = self._train()
            except BaseException as error:
                interrupted = isinstance(error, Paused | KeyboardInterrupt)
                self._show("interrupted") if interrupted else self._show("failed", describe(error))
                self.recorder.close(patience=20)
                raise
            self._show("complete")
            self.recorder.close(self._link_origin, lambda experiment: self._log_model(experiment, result["test"]))
        model, run_id = str(self.folder / MODEL_FILE), self.recorder.ids.get(_RUN)
        code = {"evaluate": self.recipe.task.factory or self.recipe.model.factory, "sort": self.recipe.model.factory}
        needs = [command for command, factory in code.items() if factory]
        return {
            **result,
            "model": model,
            "needs_allow_factory": needs,
            "mlflow_run_id": run_id,
            "mlflow_model_uri": self.model_uri,
        }

    def _train(self) -> Trained:
        curriculum = CurriculumRun(
            self.recipe, self.runtime, FolderStore(self.runs.windows), self, self.uid, self.share
        )
        with closing(curriculum.each_window()) as windows:
            for window in windows:
                self._window_done(window)
        with self.runtime.active():
            test = Evaluator(self.recipe, curriculum.model.eval(), self.runtime.device).test().summary()
        as_run = schedule.as_run(self.recipe, [window.iterations for window in self.windows])
        files.write(self.folder / "recipe.yaml", to_yaml(as_run.to_dict()))
        saved.save_model(self.folder / MODEL_FILE, curriculum.model, as_run)
        result: Trained = {
            "name": self.folder.name,
            "metrics": self.windows[-1].metrics,
            "test": test,
            "windows": [window.to_dict() for window in self.windows],
            "runtime": curriculum.runtime.identity(),
        }
        files.write_json(self.folder / "result.json", result)
        return result

    def _log_model(self, experiment: "Experiment", test: Scores) -> None:
        from sortsweep.tracking.pyfunc import log_model

        scores = {f"test/{name}": value for name, value in test.items()}
        self.model_uri = log_model(
            experiment, experiment.run_id(_RUN), self.folder.name, self.folder / MODEL_FILE, scores
        )

    def _link_origin(self, experiment: "Experiment") -> None:
        """This run and the trial's get a link to each other."""
        from sortsweep.runner.publishing import find_source_trial
        from sortsweep.search.study import Study
        from sortsweep.tracking.experiment import Experiment

        folder, trial = find_source_trial(self.sources, self.runs) or (None, None)
        uri = self.recorder.uri
        if folder is None or trial is None or read_ids(folder.path).uri != (uri and without_password(uri)):
            return
        with Study(folder.path) as study:
            sweep = Experiment(self.runs, uri, folder.name, study.uid)
        if address := sweep.link_training(
            str(trial.number), self.folder.name, experiment.address(experiment.run_id(_RUN))
        ):
            experiment.show(
                self._view(
                    "complete", note=f"From [{trial.name} of {descriptions.escape_markdown(folder.name)}]({address})."
                )
            )

    def _view(self, state: str, reason: str | None = None, note: str = "") -> RunView:
        name = self.folder.name + (f" · {self.windows[-1].metrics['accuracy']:.4f}" if state == "complete" else "")
        return RunView(
            _RUN, name, state, self.recipe, {}, next(iter(self.keys), None), tuple(self.windows), reason, note=note
        )

    def _show(self, state: str, reason: str | None = None) -> None:
        self.recorder.show(self._view(state, reason))

    def begin(self, keys: list[str]) -> None:
        self.keys, self.windows = keys, []
        self._save_state()
        self._show("running")
        self.recorder.start()

    def claim(self, key: str) -> None:
        if self.interrupts.requested:
            raise Paused

    def heartbeat(self, steps: int) -> bool:
        label = f"window {min(len(self.windows) + 1, self.recipe.curriculum.count)} of {self.recipe.curriculum.count}"
        self.listener.progress(label, steps / self.planned_steps)
        return not self.interrupts.requested

    def _window_done(self, result: WindowResult) -> None:
        self.windows.append(result)
        self._show("running")
        self.heartbeat(result.steps)
        self.listener.say(
            f"window {result.number}: λ {result.lam:.3g}, accuracy {result.window['accuracy']:.4f} on it and "
            f"{result.metrics['accuracy']:.4f} on the target{' (reused)' if result.reused else ''}"
        )

    def note(self, message: str) -> None:
        self.listener.warn(message)
