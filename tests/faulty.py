"""A model factory whose model misbehaves on request.

`fault` names the method of `Faulty` that runs at training step `at`. The tiny recipe has eight steps a window, so the
default of 12 falls in the second window. The model and the test talk through files in `folder`:

- `steps` gets a line for each training step but a model's first two, with the node's name and its visible GPUs.
- `workers` gets the process id of each model that trains.
- `fixed` turns the fault off, once the test has created it.
"""

import os
import signal
import time
from pathlib import Path

import torch
from torch import nn


class Faulty(nn.Linear):
    def __init__(self, dim, folder, fault, at, pause):
        super().__init__(dim, dim)
        self.folder = Path(folder)
        self.fault = fault
        self.at = at
        self.pause = pause
        self.steps = 0
        self.factor = 1

    def forward(self, inputs):
        if self.training:
            self.steps += 1
            if self.steps > 2:  # The check before a sweep also takes a step, which must not be logged.
                time.sleep(self.pause)
                self.log_step()
            if self.steps == 3:
                with (self.folder / "workers").open("a") as log:
                    print(os.getpid(), file=log)
            if self.steps == self.at and not self.is_fixed():
                getattr(self, self.fault)()
        return super().forward(inputs) * self.factor

    def log_step(self):
        with (self.folder / "steps").open("a") as log:
            print(os.environ.get("NODE_NAME"), os.environ.get("CUDA_VISIBLE_DEVICES"), file=log)

    def is_fixed(self):
        return (self.folder / "fixed").exists()

    def is_first_time(self):
        """Return True only the first time that any process reaches this fault."""
        marker = self.folder / self.fault
        if marker.exists():
            return False
        marker.touch()
        return True

    # The faults.

    def none(self):
        pass

    def nan(self):
        self.factor = float("nan")

    def error(self):
        """Raise an error whose text a spreadsheet would take for a formula, and a browser for HTML."""
        raise ValueError("=a fault of <b>the model</b>")

    def memory(self):
        torch.empty(2**60, dtype=torch.uint8)

    def crowded(self):
        """Run out of GPU memory, unless the job has a whole GPU."""
        import ray

        bundle = max(ray.util.get_current_placement_group().bundle_specs, key=len)
        if bundle["GPU"] < 1:
            raise torch.OutOfMemoryError("CUDA out of memory")

    def die(self):
        if self.is_first_time():
            self.always_die()

    def always_die(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def held(self):
        """Wait until the test lets the training continue."""
        (self.folder / "held").touch()
        while not self.is_fixed():
            time.sleep(0.1)

    def meet(self):
        """Wait until an even number of models have come this far."""
        log = self.folder / "met"
        with log.open("a") as file:
            file.write("x")
        while log.stat().st_size % 2:
            time.sleep(0.1)

    def hang(self):
        if self.is_first_time():
            time.sleep(3600)

    def hang_in_build(self):
        """`build` calls this too. The driver also builds the model, and must not hang."""
        if is_worker():
            self.hang()


def is_worker():
    return "RAY_JOB_ID" in os.environ


def build(length, dim, folder, fault="none", at=12, pause=0, point=0):
    """`pause` slows each step by that many seconds. `point` has no effect: it gives a sweep a key to search."""
    model = Faulty(dim, folder, fault, at, pause)
    if fault == "hang_in_build":
        model.hang_in_build()
    return model
