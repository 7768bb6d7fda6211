"""The built-in trainer as a loop: it trains a curriculum, scores the model on the test set, and saves it."""

from contextlib import closing
from pathlib import Path

from sortsweep.config import schedule
from sortsweep.loop import Loop
from sortsweep.results import RuntimeIdentity, Tree
from sortsweep.trainer.curriculum import CurriculumRun
from sortsweep.trainer.runtime import choose_runtime
from sortsweep.trainer.saved import read_model, save_model
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.trainer.scoring import Evaluator, detailed_test, gives_scores, loss_of, quick_scores


class TrainerLoop(Loop):
    recipe: TrainerRecipe

    @classmethod
    def runtime_of(cls, recipe: TrainerRecipe, device: str | None, threads: int) -> RuntimeIdentity:
        return choose_runtime(recipe, device, threads).identity()

    def run(self) -> Tree:
        job = self.assignment
        runtime = choose_runtime(self.recipe, job.device, job.threads)
        run = CurriculumRun(self.recipe, runtime, self.store, self.observer, owner=job.owner, salt=job.salt)
        with closing(run.each_window(need_model=bool(job.test_dials))) as windows:
            for window in windows:
                tests = []
                if job.test_dials and window.number == len(run.windows):
                    evaluator = Evaluator(self.recipe, run.model.eval(), runtime.device)
                    tests = [detailed_test(evaluator, dials) for dials in job.test_dials]
                self.observer.report(window, tests)
        if job.model_file is None:
            return {}

        recipe_as_run = schedule.as_run(self.recipe, [window.iterations for window in run.results])
        loss = loss_of(run.results[-1].metrics) if self.recipe.preset.runs_user_code else None
        save_model(job.model_file, run.model, recipe_as_run, loss)
        if self.recipe.model.factory:
            self._check_saved_model(job.model_file, run)
        return {
            "runtime": run.runtime.identity(),
            "model": str(job.model_file),
            "sorts": self.recipe.preset.sorts,
            "needs_allow_factory": self._commands_that_run_user_code(),
        }

    def _check_saved_model(self, path: Path, run: CurriculumRun) -> None:
        device = run.runtime.device
        with run.runtime.active():
            saved = read_model(path, allow_factory=True).network.to(device)
            if not gives_scores(self.recipe, saved, device, quick_scores(self.recipe, run.model, device)):
                self.observer.note(
                    "The saved model does not give the trained model's scores, since some of its state lies outside "
                    "`state_dict`. Keep that state in a buffer, with `register_buffer`, and train again"
                )

    def _commands_that_run_user_code(self) -> list[str]:
        """Return the commands that need `--allow-factory` for the model. Only `evaluate` builds the task."""
        if self.recipe.model.factory:
            return ["evaluate", "sort" if self.recipe.preset.sorts else "load_model"]
        return ["evaluate"] if self.recipe.task.factory else []
