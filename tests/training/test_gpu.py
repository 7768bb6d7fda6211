import itertools

import pytest
import torch
from support import ARCHITECTURES, ROOT, TINY, Heard, MemoryStore, named, tiny, trained

from sortsweep.config.loading import load_recipe
from sortsweep.models.network import build_model
from sortsweep.tasks.seeding import CPU
from sortsweep.training.data import Batch, WindowData
from sortsweep.training.runtime import Runtime, choose_runtime
from sortsweep.training.step import Stepper

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")


def test_cuda_is_the_default():
    assert choose_runtime(tiny()).device.type == "cuda"


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=named)
def test_a_step_agrees_with_the_cpu(architecture):
    recipe = tiny(architecture)
    batch, losses = next(WindowData(recipe, 1, 1, CPU).batches()), []
    for runtime in (Runtime(CPU), Runtime(CUDA)):
        with runtime.active():
            stepper = Stepper(build_model(recipe).to(runtime.device), recipe, runtime)
            losses.append(stepper(Batch(*(tensor.to(runtime.device) for tensor in batch)), 1e-3, 0).item())
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


def test_no_step_waits_for_the_device():
    recipe = tiny()
    stepper, data = Stepper(build_model(recipe).to(CUDA), recipe, Runtime(CUDA)), WindowData(recipe, 1, 1, CUDA)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [stepper(batch, 1e-3, step) for step, batch in enumerate(itertools.islice(data.batches(), 5))]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


def test_shared_windows_replay_exactly():
    store, longer = MemoryStore(), tiny({"curriculum.iterations": [2, 2, 3]})
    trained(tiny(), store, "cuda")
    assert trained(longer, store, "cuda").results[-1].metrics == trained(longer, device="cuda").results[-1].metrics


@pytest.mark.parametrize("mode", ["never", "always"])
def test_it_learns(mode):
    run = trained(load_recipe(ROOT / "recipes/quick.yaml", {"training.compile": mode})[0], device="cuda")
    assert run.runtime.compiled == (mode == "always")
    assert run.results[-1].metrics["accuracy"] > 0.9


def test_a_sweep_trains_on_the_gpu_and_train_reuses_it(runs):
    import sortsweep

    heard = Heard()
    status = sortsweep.tune(TINY, {"training.lr": {"values": [0.01, 0.02]}}, runs=runs, listener=heard)
    assert (status["counts"]["complete"], "GPU each." in heard.text, "eagerly" in heard.text) == (2, True, False)
    final = sortsweep.train(runs / "sweeps/sweep/best.yaml", runs=runs)
    assert (final["runtime"]["device"], final["windows"][-1]["reused"]) == ("cuda", True)
