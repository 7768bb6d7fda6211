"""A whole curriculum: take each window from the store, or train it and put it there."""

import time
from collections.abc import Generator
from dataclasses import replace
from functools import cache

import torch

from sortsweep.config import schedule
from sortsweep.config.schema import Recipe
from sortsweep.models.saved import initial_model
from sortsweep.store.keys import window_keys
from sortsweep.store.windows import Store, WindowRecord, WindowResult, pack, read_arrays
from sortsweep.training.runtime import Runtime
from sortsweep.training.step import CompileFailed
from sortsweep.training.window import Parent, WindowTraining, score, train_window

SAVE_SECONDS = 20.0
"""The most training that a kill can lose."""


class Paused(Exception):
    """Training stopped on request, with its state saved."""


class Observer:
    """Follows a curriculum. Any method may raise to end it."""

    heartbeat_seconds = 0.5

    def begin(self, keys: list[str]) -> None:
        """The keys of the untrained model and of each window. Comes again if compiling fails."""

    def claim(self, key: str) -> None:
        """Return once nobody else is training this window."""

    def heartbeat(self, steps: int) -> bool:
        """`steps` of the schedule are done. Return whether to go on."""
        return True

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
        self._note = cache(self.observer.note)  # each is told once

    def run(self) -> list[WindowResult]:
        for _ in self.each_window():
            pass
        return self.results

    def each_window(self, need_model: bool = True) -> Generator[WindowResult, None, None]:
        """Reused ones too. With the last, `model` holds the final weights, if they are needed."""
        devices = [self.runtime.device] if self.runtime.device.type == "cuda" else []
        with self.runtime.active(), torch.random.fork_rng(devices=devices):
            try:
                yield from self._each_window(need_model)
            except CompileFailed as error:
                self.observer.note(f"torch.compile failed, so training runs without it ({error})")
                self.runtime = replace(self.runtime, compiled=False)
                yield from self._each_window(need_model)

    def _each_window(self, need_model: bool) -> Generator[WindowResult, None, None]:
        self.model = initial_model(self.recipe).to(self.runtime.device)
        self.parent, self.results = Parent(self.recipe, self.runtime, self.model), []
        self.keys = window_keys(self.recipe, self.runtime.identity(), "" if self.share else self.owner)
        self.observer.begin(self.keys)
        if WindowRecord.read(self.store, self.keys[0]) is None:  # too quick to be worth a claim
            score(self.parent, None).write(self.store, self.keys[0])
        stored = self._stored_prefix(need_model)
        for position, key in enumerate(self.keys[1:], 1):
            if position <= len(stored):
                record = stored[position - 1]
            else:
                self.observer.claim(key)
                found = WindowRecord.read(self.store, key)
                steps = self.parent.steps + (found.steps if found else 0)
                record = found if found and self._load(position, steps) else self._train(position)
            self.results.append(self._result(position, record))
            yield self.results[-1]

    def _stored_prefix(self, need_model: bool) -> list[WindowRecord]:
        """The records up to the last window from which training can go on, which becomes the parent."""
        records: list[WindowRecord] = []
        for key in self.keys[1:]:
            if (record := WindowRecord.read(self.store, key)) is None:
                break
            records.append(record)
        if len(records) < len(self.windows) or need_model:
            while records and not self._load(len(records), sum(record.steps for record in records)):
                records.pop()
        return records

    def _load(self, position: int, steps: int) -> bool:
        if (arrays := read_arrays(self.store, self.keys[position], "weights")) is not None:
            self.parent = self.parent.loading(arrays, position, steps)
        return arrays is not None

    def _train(self, position: int) -> WindowRecord:
        key, saved = self.keys[position], time.monotonic()

        def heartbeat(training: WindowTraining) -> None:
            nonlocal saved
            go_on = self.observer.heartbeat(self.parent.steps + training.step)
            if not go_on or time.monotonic() - saved >= SAVE_SECONDS:
                self.store.put(key, "partial", pack(training.state()))
                saved = time.monotonic()
            if not go_on:
                raise Paused

        window, partial = self.windows[position - 1], read_arrays(self.store, key, "partial")
        self.parent, record = train_window(
            self.parent, window, partial, heartbeat, self._note, self.observer.heartbeat_seconds
        )
        record = replace(record, trained_by=self.owner)
        self.store.put(key, "weights", pack(self.parent.arrays()))
        record.write(self.store, key)  # last: a record says that the window is whole
        return record

    def _result(self, position: int, record: WindowRecord) -> WindowResult:
        window, steps = self.windows[position - 1], record.steps + (self.results[-1].steps if self.results else 0)
        return WindowResult(
            number=position,
            key=self.keys[position],
            lam=window.lam,
            lr=window.lr,
            iterations=record.steps // schedule.steps_per_iteration(self.recipe),
            steps=steps,
            metrics={**record.target, "parameters": record.parameters, "flops": steps * record.step_flops},
            window=record.window,
            seconds=record.seconds,
            step_seconds=record.step_seconds,
            reused=record.trained_by != self.owner,
        )
