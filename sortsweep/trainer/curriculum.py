"""Training a whole curriculum: each window is taken from the store, or trained and then put there.

Resuming a training, sharing windows between trials and replaying a result are all this one mechanism.
"""

import time
from collections.abc import Generator
from dataclasses import replace
from functools import cache

import torch
from torch import nn

from sortsweep.config import schedule
from sortsweep.errors import BadInput
from sortsweep.loop import Observer, Paused
from sortsweep.store.keys import window_keys
from sortsweep.store.windows import Arrays, Kind, Store, WindowRecord, WindowResult, pack, read_arrays
from sortsweep.trainer.build import build_task, forget_tasks
from sortsweep.trainer.model import count_parameters, learnt_attributes
from sortsweep.trainer.runtime import Runtime
from sortsweep.trainer.saved import initial_model
from sortsweep.trainer.schema import TrainerRecipe
from sortsweep.trainer.step import CompileFailed
from sortsweep.trainer.window import Parent, StateLost, WindowTraining, score_model, train_window
from sortsweep.utils import precision

SAVE_SECONDS = 20.0
"""How often an unfinished window is saved. A killed process loses at most this much training.

A model that takes longer than a second to save is saved less often in proportion.
"""
_PARAMETERS_SAVED_PER_SECOND = 1e7
"""A guess, with the optimiser's state, for the time before a window's first save."""


class CurriculumRun:
    """One training of a recipe, window by window.

    Args:
        recipe: What to train.
        runtime: The device and the settings to train with.
        store: Where finished windows are looked up, and where new ones are put.
        observer: The callbacks that follow the run and may pause it.
        owner: A name that is stored in each window that this run trains. Windows with another name count as reused.
        salt: Runs share windows only if they have the same salt.

    Example:
        run = CurriculumRun(recipe, choose_runtime(recipe), MemoryStore())
        for result in run.each_window():
            print(result.dials, result.metrics)
    """

    def __init__(
        self,
        recipe: TrainerRecipe,
        runtime: Runtime,
        store: Store,
        observer: Observer | None = None,
        owner: str = "",
        salt: str = "",
    ) -> None:
        self.recipe = recipe
        self.runtime = runtime
        self.store = store
        self.observer = observer or Observer()
        self.owner = owner
        self.salt = salt
        self.windows = schedule.resolve(recipe)
        self.results: list[WindowResult] = []
        self._uses_store = True
        """Whether stored weights may be loaded."""
        # Every window would repeat the same notes, so the cache lets each message through once.
        self._note_once = cache(self.observer.note)

        # `_start` sets these. `keys[0]` is the untrained model's key, and `keys[n]` is that of window number n.
        self.keys: list[str]
        self.model: nn.Module
        self.parent: Parent

    def run(self) -> list[WindowResult]:
        """Go through the whole curriculum, and return the result of each window."""
        for _ in self.each_window():
            pass
        return self.results

    def each_window(self, need_model: bool = True) -> Generator[WindowResult, None, None]:
        """Yield the result of each window, whether it is trained or reused.

        When the last result is yielded, `self.model` holds the final weights. A caller that wants only the scores
        can pass `need_model=False`: a curriculum whose records are all stored then loads no weights.
        """
        gpus = [self.runtime.device] if self.runtime.device.type == "cuda" else []
        with self.runtime.active(), torch.random.fork_rng(devices=gpus):
            while True:
                try:
                    yield from self._run_windows(need_model)
                    return
                except CompileFailed as error:
                    self.observer.note(f"torch.compile failed, so training runs without it ({error})")
                    self.runtime = replace(self.runtime, compiled=False)
                except StateLost:
                    self.observer.note(
                        "The stored weights do not give the score that was stored with them, so training starts again. "
                        "To resume instead, keep all the model's state in parameters and buffers"
                    )
                    self._uses_store = False

    def _run_windows(self, need_model: bool) -> Generator[WindowResult, None, None]:
        self._start()
        stored_records = self._skip_stored_windows(need_model)
        for number in range(1, len(self.windows) + 1):
            is_stored = number <= len(stored_records)
            record = stored_records[number - 1] if is_stored else self._load_or_train(number)
            result = self._result(number, record)
            self.results.append(result)
            yield result

    def _start(self) -> None:
        """Build the untrained model, compute the keys, and make sure that the untrained model's scores are stored."""
        if self.recipe.task.factory:
            forget_tasks()
        learnt = learnt_attributes(self.recipe)
        self.model = initial_model(self.recipe).to(self.runtime.device)
        build_task(self.recipe.task).learn(learnt, self.runtime.device)
        self.parent = Parent(self.recipe, self.runtime, self.model)
        self.results = []
        self.keys = window_keys(self.recipe, self.runtime.identity(), self.salt)
        self.observer.begin(self.keys)

        # Scoring is so quick that it is not worth claiming the key first.
        if WindowRecord.read(self.store, self.keys[0]) is None:
            record = score_model(self.parent, dials=None, steps=self.windows[0].steps)
            self._check_precision()
            record.write(self.store, self.keys[0])

    def _check_precision(self) -> None:
        """Notice if the user's code has lowered torch's precision while it ran, as a model's `forward` can."""
        if precision.is_full_precision():
            return
        precision.use_full_precision()
        cause = "Your code lowers torch's float32 precision while it runs, as set_float32_matmul_precision does"
        if self.recipe.preset.needs_full_precision:
            raise BadInput(f"{cause}. The task needs full precision, so remove that call")
        self._note_once(f"{cause}. Results may then not replay exactly. Set training.precision instead")

    def _skip_stored_windows(self, need_model: bool) -> list[WindowRecord]:
        """Return the records of the first windows that need no training, and load the last of them as the parent."""
        records: list[WindowRecord] = []
        for key in self.keys[1:]:
            record = WindowRecord.read(self.store, key)
            if record is None:
                break
            records.append(record)
        if len(records) == len(self.windows) and not need_model:
            return records

        # A window's weights can be deleted while its record stays, so step back to the last window that has both.
        while records:
            steps = sum(record.steps for record in records)
            if self._load_parent(len(records), steps):
                break
            records.pop()
        return records

    def _load_or_train(self, number: int) -> WindowRecord:
        """Claim a window and train it, unless another trial has finished it in the meantime."""
        key = self.keys[number]
        self.observer.claim(key)
        record = WindowRecord.read(self.store, key)
        if record is not None and self._load_parent(number, self.parent.steps + record.steps):
            return record
        return self._train(number)

    def _load_parent(self, number: int, steps: int) -> bool:
        """Make a stored window, which ends after `steps` steps, the parent. Return False if its weights are missing."""
        arrays = self._stored(self.keys[number], "weights")
        if arrays is None:
            return False
        self.parent = self.parent.load(arrays, position=number, steps=steps)
        return True

    def _stored(self, key: str, kind: Kind) -> Arrays | None:
        return read_arrays(self.store, key, kind) if self._uses_store else None

    def _train(self, number: int) -> WindowRecord:
        """Train a window, from its partial state if one is stored. Store the window, and make it the parent."""
        key = self.keys[number]
        next_save = time.monotonic() + SAVE_SECONDS * max(
            count_parameters(self.model) / _PARAMETERS_SAVED_PER_SECOND, 1
        )

        def heartbeat(training: WindowTraining) -> None:
            nonlocal next_save
            should_pause = not self.observer.heartbeat(self.parent.steps + training.step)
            if should_pause or time.monotonic() >= next_save:
                start = time.monotonic()
                self.store.put(key, "partial", pack(training.state()))
                end = time.monotonic()
                next_save = end + SAVE_SECONDS * max(end - start, 1)
            if should_pause:
                raise Paused

        self.parent, record = train_window(
            self.parent,
            self.windows[number - 1],
            partial=self._stored(key, "partial"),
            heartbeat=heartbeat,
            note=self._note_once,
            heartbeat_seconds=self.observer.heartbeat_seconds,
            activity=self.observer.activity,
        )
        self._check_precision()
        record = replace(record, trained_by=self.owner)
        is_private = self.recipe.preset.runs_user_code and self.salt == self.owner != ""
        if not (is_private and number == len(self.windows)):
            self.store.put(key, "weights", pack(self.parent.arrays()))
        # The record is written last, because it marks the window as finished.
        record.write(self.store, key)
        return record

    def _result(self, number: int, record: WindowRecord) -> WindowResult:
        window = self.windows[number - 1]
        steps_before = self.results[-1].steps if self.results else 0
        steps = steps_before + record.steps
        flops_before = self.results[-1].metrics["flops"] if self.results else 0
        flops = flops_before + record.steps * record.step_flops
        return WindowResult(
            number=number,
            key=self.keys[number],
            dials=window.dials,
            lr=window.lr,
            iterations=record.steps // self.recipe.step_unit,
            steps=steps,
            metrics={**record.target, "parameters": record.parameters, "flops": flops},
            window=record.window,
            seconds=record.seconds,
            step_seconds=record.step_seconds,
            reused=record.trained_by != self.owner,
        )
