"""A final training's folder, progress and MLflow run."""

import itertools
import uuid
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sortsweep import files
from sortsweep.config import schedule
from sortsweep.config.schema import Recipe
from sortsweep.config.writing import to_yaml
from sortsweep.errors import describe
from sortsweep.folders import RunsFolder
from sortsweep.interrupts import Interrupts
from sortsweep.listener import Listener
from sortsweep.models import saved
from sortsweep.sorting.evaluation import Evaluator
from sortsweep.tracking.recorder import Recorder
from sortsweep.tracking.view import RunView
from sortsweep.training.curriculum import CurriculumRun, Observer, Paused
from sortsweep.training.keys import window_keys
from sortsweep.training.results import WindowResult
from sortsweep.training.runtime import Runtime
from sortsweep.training.store import FolderStore

if TYPE_CHECKING:
    from sortsweep.tracking.experiment import Experiment

EXPERIMENT = "sortsweep/train"  # no sweep can have this name
_RUN = "training"


class FinalTraining(Observer):
    def __init__(
        self, runs: RunsFolder, name: str, recipe: Recipe, runtime: Runtime, share: bool, listener: Listener
    ) -> None:
        self.runs, self.recipe, self.runtime, self.share, self.listener = (
            runs,
            recipe,
            runtime,
            share,
            listener,
        )
        self.folder, self.state = self._find_folder(name)
        self.windows: list[WindowResult] = []
        self.model_uri: str | None = None

    def _find_folder(self, name: str) -> tuple[Path, dict[str, Any]]:
        """`name`, `name-2`, ...: the first that is free, or holds this very training."""
        identity = files.digest([self.recipe.to_dict(), window_keys(self.recipe, self.runtime.identity()), self.share])
        self.runs.create()
        with files.locked(self.runs.trained / ".lock"):
            for number in itertools.count(1):
                folder = self.runs.trained / (name if number == 1 else f"{name}-{number}")
                state = files.read_json(folder / "training.json")
                if state.get("identity") == identity:
                    break
                if not any(folder.glob("[!.]*")):
                    state = {"identity": identity, "uid": uuid.uuid4().hex[:12], "keys": []}
                    files.write_json(folder / "training.json", state)
                    break
        return folder, state

    def run(self, tracking_uri: str | None) -> dict[str, Any]:
        with (
            files.exclusively(self.folder, f"the training {self.folder.name!r}"),
            Interrupts() as self.interrupts,
        ):
            files.write(self.folder / "recipe.yaml", to_yaml(self.recipe.to_dict()))
            self.listener.log_to(self.folder / "train.log")
            self.recorder = Recorder(self.runs, tracking_uri, EXPERIMENT, self.state["uid"], self.folder, self.listener)
            try:
                result = self._train()
            except BaseException as error:
                interrupted = isinstance(error, Paused | KeyboardInterrupt)
                self._show("interrupted") if interrupted else self._show("failed", describe(error))
                self.recorder.close(patience=20)
                raise
            self._show("complete")
            self.recorder.close(lambda experiment: self._log_model(experiment, result))
        return result | {
            "mlflow_run_id": self.recorder.ids.get(_RUN),
            "mlflow_model_uri": self.model_uri,
        }

    def _train(self) -> dict[str, Any]:
        store = FolderStore(self.runs.windows)
        curriculum = CurriculumRun(self.recipe, self.runtime, store, self, self.state["uid"], self.share)
        curriculum.run()
        with self.runtime.active():
            test = Evaluator(self.recipe, curriculum.model.eval(), self.runtime.device).test().summary()
        saved.save_model(self.folder / saved.FILE_NAME, curriculum.model, self.recipe)
        result = {
            "name": self.folder.name,
            "metrics": self.windows[-1].metrics,
            "test": test,
            "windows": [window.to_dict() for window in self.windows],
            "runtime": curriculum.runtime.identity(),
        }
        files.write_json(self.folder / "result.json", result)
        return result | {"model": str(self.folder / saved.FILE_NAME)}

    def _log_model(self, experiment: "Experiment", result: dict[str, Any]) -> None:
        from sortsweep.tracking.pyfunc import log_model

        scores = {f"test/{name}": value for name, value in result["test"].items()}
        self.model_uri = log_model(experiment, self.recorder.ids[_RUN], Path(result["model"]), scores)

    def _show(self, state: str, reason: str | None = None) -> None:
        name = self.folder.name + (f" · {self.windows[-1].metrics['accuracy']:.4f}" if state == "complete" else "")
        untrained = next(iter(self.state["keys"]), None)
        self.recorder.show(RunView(_RUN, name, state, self.recipe, {}, untrained, tuple(self.windows), reason))

    def begin(self, keys: list[str]) -> None:
        self.state["keys"], self.windows = keys, []
        files.write_json(self.folder / "training.json", self.state)  # so that `clean` spares them
        self._show("running")
        self.recorder.start()

    def claim(self, key: str) -> None:
        if self.interrupts.requested:
            raise Paused

    def beat(self, steps: int) -> bool:
        label = f"window {min(len(self.windows) + 1, self.recipe.curriculum.count)} of {self.recipe.curriculum.count}"
        self.listener.progress(label, steps / schedule.total_steps(self.recipe))
        return not self.interrupts.requested

    def window_done(self, result: WindowResult) -> None:
        self.windows.append(result)
        self._show("running")
        self.beat(result.steps)
        self.listener.say(
            f"window {result.number}: λ {result.lam:.3g}, accuracy {result.window['accuracy']:.4f} on it and "
            f"{result.metrics['accuracy']:.4f} on the target{' (reused)' if result.reused else ''}"
        )

    def note(self, message: str) -> None:
        self.listener.warn(message)
