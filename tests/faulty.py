"""A factory whose model misbehaves on request, in its second window of eight steps."""

import os
import signal
import time
from pathlib import Path

import torch
from torch import nn


class Faulty(nn.Linear):
    def forward(self, inputs):
        self.steps += self.training
        if self.training and self.steps > 2:  # the check before a sweep takes one step
            time.sleep(self.pause)
            with (self.folder / "steps").open("a") as log:
                print(os.environ.get("NODE_NAME"), os.environ.get("CUDA_VISIBLE_DEVICES"), file=log)
        if self.training and self.steps == self.at and not (self.folder / "mended").exists():
            getattr(self, self.fault)()
        return super().forward(inputs) * self.factor

    def first_time(self):
        mark = self.folder / self.fault
        return not mark.exists() and mark.touch() is None

    def none(self):
        pass

    def nan(self):
        self.factor = float("nan")

    def error(self):
        raise ValueError("=a fault of <b>the model</b>")

    def memory(self):
        torch.empty(2**60, dtype=torch.uint8)

    def crowded(self):
        import ray

        if max(ray.util.get_current_placement_group().bundle_specs, key=len)["GPU"] < 1:
            raise torch.OutOfMemoryError("CUDA out of memory")

    def die(self):
        if self.first_time():
            self.always_die()

    def always_die(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def held(self):
        while not (self.folder / "mended").exists():
            time.sleep(0.1)

    def hang(self):
        if self.first_time():
            time.sleep(3600)


def build(length, dim, folder, fault="none", at=12, pause=0, point=0):
    model = Faulty(dim, dim)
    vars(model).update(folder=Path(folder), fault=fault, at=at, pause=pause, steps=0, factor=1)
    return model
