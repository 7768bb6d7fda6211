"""`doctor`'s checks pass here, and each fails on the fault that it looks for."""

import itertools
import subprocess
import sys

import pytest
import torch
from support import ROOT, tiny

from sortsweep.errors import SortsweepError
from sortsweep.tasks.seeding import CPU
from sortsweep.training import checkup, runtime
from sortsweep.training.optimisers.base import Optimiser
from sortsweep.training.runtime import Runtime
from sortsweep.training.step import Stepper


def scaled_rates(factors):
    """Return the arguments of `monkeypatch.setattr` that multiply each step's rate by the next factor."""
    take_step = Stepper.__call__

    def faulty_step(self, batch, lr, step):
        return take_step(self, batch, lr * next(factors), step)

    return Stepper, "__call__", faulty_step


def linear_like_tf32(x, weight, bias):
    if x.dtype == torch.float32:
        x = x.half().to(x.dtype)
    return x @ weight.T + bias


@pytest.mark.parametrize(
    ("check", "fault"),
    [
        (checkup.check_learning, scaled_rates(itertools.repeat(0))),
        (checkup.check_replay, scaled_rates(itertools.count(1, 1e-6))),
        (checkup.check_resume, (Optimiser, "restore", lambda self, state: None)),
        (checkup.check_precision, (torch.nn.functional, "linear", linear_like_tf32)),
        (checkup.check_agreement, scaled_rates(itertools.count(1, 20))),
    ],
    ids=["learning", "replay", "resume", "precision", "agreement"],
)
def test_each_check_can_fail(monkeypatch, check, fault):
    monkeypatch.setattr(*fault)
    with pytest.raises(SortsweepError, match=r"passes|the error"):
        check(tiny({"training.sequences": 160}), Runtime(CPU))


@pytest.mark.slow
def test_the_training_checks_need_few_packages():
    blocked = ["ray", "optuna", "mlflow", "matplotlib", "scipy", "psutil", "joblib", "typer", "rich", "PIL"]
    code = f"import sys, runpy; sys.modules.update(dict.fromkeys({blocked})); "
    code += "runpy.run_module('sortsweep.training.checkup', run_name='__main__')"
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("ok  ") == 5, done.stdout + done.stderr


@pytest.mark.gpu
def test_every_check_holds_on_a_gpu():
    assert [check for check in checkup.checks("cuda") if not check["ok"]] == []


@pytest.mark.parametrize(
    ("driver", "advice"),
    [
        (
            "535.104.05  CUDA Version: 12.2",
            r"driver 535\.104\.05 .* too old .* CUDA 13\.0\. .*torch==2\.\d+\.\d\+cu126",
        ),
        ("470.82.01  CUDA Version: 11.4", r"driver 470\.82\.01 .* Update the driver\. With"),
        ("580.65.06  CUDA Version: 13.0", "cannot use this GPU"),
    ],
)
def test_a_gpu_that_torch_counts_but_cannot_start_is_an_error(monkeypatch, tmp_path, driver, advice):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '| NVIDIA-SMI 1  Driver Version: {driver} |'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    with pytest.raises(SortsweepError, match=advice):
        runtime.pick_device()
    assert runtime.pick_device("cpu") == CPU
