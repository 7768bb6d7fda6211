"""A final training's folder, progress and MLflow run."""

import itertools
import uuid
from contextlib import closing
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from sortsweep import files
from sortsweep.config import schedule
from sortsweep.config.schema import Recipe
from sortsweep.config.writing import to_yaml
from sortsweep.errors import describe
from sortsweep.folders import RunsFolder
from sortsweep.interrupts import Interrupts
from sortsweep.listener import Listener
from sortsweep.models import saved
from sortsweep.results import Scores, Trained, TrainResult
from sortsweep.sorting.evaluation import Evaluator
from sortsweep.store.keys import window_keys
from sortsweep.store.results import WindowResult
from sortsweep.store.windows import FolderStore
from sortsweep.tracking.database import chosen_uri
from sortsweep.tracking.recorder import Recorder
from sortsweep.tracking.view import RunView
from sortsweep.training.curriculum import CurriculumRun, Observer, Paused
from sortsweep.training.runtime import Runtime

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
        self._find_folder()
        with files.exclusively(self.folder, f"the training {self.folder.name!r}"), Interrupts() as self.interrupts:
            files.write(self.folder / "recipe.yaml", to_yaml(self.recipe.to_dict()))
            self.listener.log_to(self.folder / "train.log")
            uri = chosen_uri(tracking_uri, self.runs)
            self.recorder = Recorder(self.runs, uri, EXPERIMENT, self.uid, self.folder, self.listener)
            try:
                result = self._train()
            except BaseException as error:
                interrupted = isinstance(error, Paused | KeyboardInterrupt)
                self._show("interrupted") if interrupted else self._show("failed", describe(error))
                self.recorder.close(patience=20)
                raise
            self._show("complete")
            self.recorder.close(lambda experiment: self._log_model(experiment, result["test"]))
        model, run_id = str(self.folder / saved.FILE_NAME), self.recorder.ids.get(_RUN)
        return {**result, "model": model, "mlflow_run_id": run_id, "mlflow_model_uri": self.model_uri}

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
        saved.save_model(self.folder / saved.FILE_NAME, curriculum.model, as_run)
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
        self.model_uri = log_model(experiment, self.recorder.ids[_RUN], self.folder / saved.FILE_NAME, scores)

    def _show(self, state: str, reason: str | None = None) -> None:
        name = self.folder.name + (f" · {self.windows[-1].metrics['accuracy']:.4f}" if state == "complete" else "")
        untrained = next(iter(self.keys), None)
        self.recorder.show(RunView(_RUN, name, state, self.recipe, {}, untrained, tuple(self.windows), reason))

    def begin(self, keys: list[str]) -> None:
        self.keys, self.windows = keys, []
        self._save_state()
        self._show("running")
        self.recorder.start()

    def claim(self, key: str) -> None:
        if self.interrupts.requested:
            raise Paused

    def beat(self, steps: int) -> bool:
        label = f"window {min(len(self.windows) + 1, self.recipe.curriculum.count)} of {self.recipe.curriculum.count}"
        self.listener.progress(label, steps / schedule.total_steps(self.recipe))
        return not self.interrupts.requested

    def _window_done(self, result: WindowResult) -> None:
        self.windows.append(result)
        self._show("running")
        self.beat(result.steps)
        self.listener.say(
            f"window {result.number}: λ {result.lam:.3g}, accuracy {result.window['accuracy']:.4f} on it and "
            f"{result.metrics['accuracy']:.4f} on the target{' (reused)' if result.reused else ''}"
        )

    def note(self, message: str) -> None:
        self.listener.warn(message)
