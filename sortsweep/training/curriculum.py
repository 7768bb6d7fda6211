"""A whole curriculum: take each window from the store, or train it and put it there."""

import math
import time
from dataclasses import replace

import numpy as np
import torch

from sortsweep.config import schedule
from sortsweep.config.schema import Recipe
from sortsweep.models.network import build_model, count_parameters, count_step_flops
from sortsweep.sorting.evaluation import Evaluator
from sortsweep.training.keys import window_keys
from sortsweep.training.results import WindowResult
from sortsweep.training.runtime import Runtime
from sortsweep.training.step import CompileFailed
from sortsweep.training.store import Record, Store, pack, read_arrays
from sortsweep.training.window import OPTIMISER, Diverged, WindowTraining, get_weights, part, set_weights, within

SAVE_SECONDS = 20.0
"""The most training that a kill can lose."""


class Paused(Exception):
    """Training stopped on request, with its state saved."""


class Observer:
    """Follows a curriculum. Any method may raise to end it."""

    def begin(self, keys: list[str]) -> None:
        """The keys of the untrained model and of each window. Comes again if compiling fails."""

    def claim(self, key: str) -> None:
        """Return once nobody else is training this window."""

    def beat(self, steps: int) -> bool:
        """`steps` of the schedule are done. Return whether to go on."""
        return True

    def window_done(self, result: WindowResult) -> None:
        """Comes for reused windows too."""

    def note(self, message: str) -> None:
        """Something that the user should know."""


class CurriculumRun:
    """`owner` marks the windows that this training makes; with `share` off it uses no others."""

    def __init__(
        self,
        recipe: Recipe,
        runtime: Runtime,
        store: Store,
        observer: Observer | None = None,
        owner: str = "",
        share: bool = True,
    ) -> None:
        self.recipe, self.runtime, self.store, self.observer = recipe, runtime, store, observer or Observer()
        self.owner, self.share = owner, share
        self.windows = schedule.resolve(recipe)
        self.results: list[WindowResult] = []

    def run(self, need_model: bool = True) -> list[WindowResult]:
        """Afterwards `model` holds the final weights, unless they were not needed and all windows were stored."""
        devices = [self.runtime.device] if self.runtime.device.type == "cuda" else []
        with self.runtime.active(), torch.random.fork_rng(devices=devices):
            try:
                self._run(need_model)
            except CompileFailed as error:
                self.observer.note(f"torch.compile failed, so training runs without it ({error})")
                self.runtime = replace(self.runtime, compiled=False)
                self._run(need_model)
        return self.results

    def _run(self, need_model: bool) -> None:
        self.model = build_model(self.recipe).to(self.runtime.device)
        self.keys = window_keys(self.recipe, self.runtime.identity(), "" if self.share else self.owner)
        self.results, self._kept = [], dict[str, np.ndarray]()
        self.observer.begin(self.keys)
        stored = self._stored_prefix(need_model)
        for position, key in enumerate(self.keys):
            if position < len(stored):
                record = stored[position]
            else:
                self.observer.claim(key)
                found = Record.read(self.store, key)
                record = found if found and self._load_weights(position) else self._make(position)
            if position:
                self._report(position, record)

    def _stored_prefix(self, need_model: bool) -> list[Record]:
        """The records up to the last window from which training can go on; its weights are loaded."""
        records: list[Record] = []
        for key in self.keys:
            if (record := Record.read(self.store, key)) is None:
                break
            records.append(record)
        if len(records) < len(self.keys) or need_model:
            while records and not self._load_weights(len(records) - 1):
                records.pop()
        return records

    def _load_weights(self, position: int) -> bool:
        if position == 0:
            return True  # as built
        weights = read_arrays(self.store, self.keys[position], "weights")
        if weights is not None:
            set_weights(self.model, weights)
            self._kept = part(OPTIMISER, weights)
        return weights is not None

    def _make(self, position: int) -> Record:
        step_seconds, curve = 0.0, (np.zeros(0, dtype=np.int64), np.zeros(0))
        if position:
            training = self._train(position)
            step_seconds, curve = training.seconds, training.loss_curve()
            self._kept = training.stepper.optimiser.state() if self.recipe.training.keep_optimizer else {}
        start = time.perf_counter()
        evaluator = Evaluator(self.recipe, self.model.eval(), self.runtime.device)
        target, maps = evaluator.target()
        window = {name: target[name] for name in ("accuracy", "error")}
        if position and (lam := self.windows[position - 1].lam) != self.recipe.task.sigma_min:
            window = evaluator.validation(lam).summary()
        if not math.isfinite(target["error"] + window["error"]):
            raise Diverged(f"diverged (NaN) in the predictions after window {position}")
        info = {
            "target": target,
            "window": window,
            "parameters": count_parameters(self.model),
            "step_flops": count_step_flops(self.recipe),
            "step_seconds": step_seconds,
            "seconds": step_seconds + time.perf_counter() - start,
            "trained_by": self.owner,
        }
        record = Record(info, maps, *curve)
        if position:
            self.store.put(
                self.keys[position], "weights", pack(get_weights(self.model) | within(OPTIMISER, self._kept))
            )
        record.write(self.store, self.keys[position])  # last: a record says that the window is whole
        return record

    def _train(self, position: int) -> WindowTraining:
        key, before = self.keys[position], self.results[-1].steps if self.results else 0
        training = WindowTraining(self.model, self.recipe, self.windows[position - 1], position, self.runtime)
        if (state := read_arrays(self.store, key, "partial")) is not None:
            training.restore(state)
        elif self._kept:
            training.stepper.optimiser.restore(self._kept)
        saved = time.monotonic()

        def beat() -> None:
            nonlocal saved
            go_on = self.observer.beat(before + training.step)
            if not go_on or time.monotonic() - saved >= SAVE_SECONDS:
                self.store.put(key, "partial", pack(training.state()))
                saved = time.monotonic()
            if not go_on:
                raise Paused

        training.run(beat)
        return training

    def _report(self, position: int, record: Record) -> None:
        window, info = self.windows[position - 1], record.info
        steps = sum(w.iterations for w in self.windows[:position]) * schedule.steps_per_iteration(self.recipe)
        result = WindowResult(
            number=position,
            key=self.keys[position],
            lam=window.lam,
            lr=window.lr,
            iterations=window.iterations,
            steps=steps,
            metrics=info["target"] | {"parameters": info["parameters"], "flops": steps * info["step_flops"]},
            window=info["window"],
            seconds=info["seconds"],
            step_seconds=info["step_seconds"],
            reused=info["trained_by"] != self.owner,
        )
        self.results.append(result)
        self.observer.window_done(result)
