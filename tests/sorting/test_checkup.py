"""`doctor`'s checks pass here, and each fails on the fault that it looks for."""

import importlib.metadata
import itertools
import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from support import ROOT, tiny

import sortsweep
from sortsweep.errors import SortsweepError
from sortsweep.sorting import checkup
from sortsweep.trainer import runtime, step, timing
from sortsweep.trainer.optimisers import layout
from sortsweep.trainer.optimisers.base import CapturableOptimiser
from sortsweep.trainer.runtime import Runtime
from sortsweep.trainer.seeding import CPU
from sortsweep.trainer.step import Stepper
from sortsweep.utils import devices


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
        (checkup.check_resume, (CapturableOptimiser, "restore", lambda self, state: None)),
        (checkup.check_precision, (torch.nn.functional, "linear", linear_like_tf32)),
        (checkup.check_agreement, scaled_rates(itertools.count(1, 20))),
    ],
    ids=["learning", "replay", "resume", "precision", "agreement"],
)
def test_each_check_can_fail(monkeypatch, check, fault):
    monkeypatch.setattr(*fault)
    with pytest.raises(SortsweepError, match=r"passes|the error"):
        check(tiny({"training.sequences": 160}), Runtime(CPU))


def test_the_check_of_compiling_notices_a_kernel_that_misreads_unaligned_weights(monkeypatch):
    def assuming_alignment(model, *arguments):
        is_aligned = all(parameter.data_ptr() % 16 == 0 for parameter in model.parameters())
        return step._forward(model, *arguments) * (1 if is_aligned else 2)

    monkeypatch.setattr(step, "_compiled_forward", lambda on_cuda: assuming_alignment)
    recipe = tiny({"training.clip": None, "model.head": "vectors"})
    with pytest.raises(SortsweepError, match="passes"):
        checkup.check_compiling(recipe, Runtime(CPU))
    monkeypatch.setitem(layout.ALIGNMENT_BYTES, "cpu", 16)
    assert "within 0e+00" in checkup.check_compiling(recipe, Runtime(CPU))


def test_doctor_reports_missing_libraries_and_checks_the_rest(monkeypatch):
    def version(name):
        if name in ("ray", "mlflow"):
            raise importlib.metadata.PackageNotFoundError(name)
        return "1"

    monkeypatch.setattr(importlib.metadata, "version", version)
    monkeypatch.setattr(checkup, "CHECKS", {"precision": checkup.check_precision})
    monkeypatch.setattr(checkup, "step_seconds", lambda *arguments, seconds: 1)
    result = sortsweep.doctor(device="cpu")
    assert [(check["name"], check["ok"]) for check in result["checks"]] == [("libraries", False), ("precision", True)]
    assert "needs ray, mlflow" in result["checks"][0]["finding"]
    assert len(result["steps"]) == 2
    assert not result["ok"]


def run_with_few_packages(folder, *arguments):
    """Run Python where the large libraries cannot be imported, not even by the processes that it starts."""
    for name in ["ray", "optuna", "mlflow", "matplotlib", "scipy", "psutil", "joblib", "typer", "rich", "PIL"]:
        (folder / f"{name}.py").write_text(f"raise ModuleNotFoundError('{name} is not installed', name='{name}')")
    environment = os.environ | {"PYTHONPATH": str(folder)}
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_recipe_trains_with_few_packages(tmp_path):
    script = f"""
import sortsweep
import sortsweep.sorting.checkup
result = sortsweep.train("recipes/quick.yaml", overrides={{"training.sequences": 64}}, runs={str(tmp_path / "runs")!r})
print(result["metrics"]["accuracy"])
"""
    assert 0 < float(run_with_few_packages(tmp_path, "-c", script)) < 1


@pytest.mark.slow
def test_the_training_checks_need_few_packages(tmp_path):
    assert run_with_few_packages(tmp_path, "-m", "sortsweep.sorting.checkup").count("ok  ") == 5


@pytest.mark.slow
def test_the_gpu_benchmark_runs_on_a_cpu_with_few_packages(tmp_path):
    results = json.loads(run_with_few_packages(tmp_path, "-m", "benchmarks.gpu", "--quick"))
    assert [check["ok"] for check in results["checks"]] == [True] * 5
    assert [row["processes"] for row in results["sharing"]] == [1, 2]
    assert [row["mode"] for row in results["steps"]] == ["torch.linalg.qr", "batched", "eager"]
    assert results["recipe"][0]["steps_per_second"] > 0


def test_timing_never_queues_much_more_work_than_it_has_time_for(monkeypatch):
    """A call returns at once, as on a GPU. Its quarter of a second passes only when the host waits for the device."""
    clock = SimpleNamespace(now=0.0, queued=0)

    def work():
        clock.queued += 1
        clock.now += 1e-5

    def synchronize(device):
        clock.now += 0.25 * clock.queued
        clock.queued = 0

    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    assert timing.mean_seconds(work, torch.device("cuda"), seconds=2.6) == pytest.approx(0.25, rel=1e-3)
    assert 2.6 <= clock.now < 2.86


def test_mps_is_found_by_its_pipe(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path))
    assert not devices.uses_mps()
    (tmp_path / "control").touch()
    assert devices.uses_mps()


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
