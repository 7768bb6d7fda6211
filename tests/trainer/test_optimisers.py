"""The optimisers match their references, are counted in the cost, and are checked before training starts."""

import copy
import sys

import pytest
import torch
from pytorch_optimizer import SOAP
from support import TINY, tiny, trained
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import sortsweep
from sortsweep.errors import BadInput
from sortsweep.loop import Diverged
from sortsweep.sorting import cost
from sortsweep.trainer.flops import count_step_flops
from sortsweep.trainer.model import build_model
from sortsweep.trainer.optimisers import build_optimiser
from sortsweep.trainer.saved import save_model

SHAPES = [(6, 6), (5,), (3, 4, 5), (6, 6), (4, 5), ()]
"""No shape is so oblong that the first gradient would leave SOAP a free choice of eigenbasis."""


def training(**keys):
    return tiny({f"training.{key}": value for key, value in keys.items()}).training


def assert_same_updates(config, build_references, shapes=SHAPES, steps=25, atol=1e-12):
    """Give the same random gradients to sortsweep's optimiser and to the references, and compare the weights."""
    generator = torch.Generator().manual_seed(0)
    parameters = nn.ParameterList(torch.randn(shape, generator=generator, dtype=torch.float64) for shape in shapes)
    reference_parameters = copy.deepcopy(parameters)
    optimiser = build_optimiser(parameters, config)
    references = build_references(list(reference_parameters))
    for step in range(steps):
        gradients = {}
        for parameter, reference_parameter in zip(parameters, reference_parameters, strict=True):
            gradients[parameter] = torch.randn(parameter.shape, generator=generator, dtype=torch.float64)
            reference_parameter.grad = gradients[parameter].clone()
        flat = torch.cat([gradients[parameter].flatten() for parameter in optimiser.parameters])
        optimiser.step(lambda flat=flat: (flat.sum(), flat), 0.01, step)
        for reference in references:
            reference.step()
    torch.testing.assert_close(list(parameters), list(reference_parameters), rtol=0, atol=atol)


@pytest.mark.parametrize(("name", "kind"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)])
@pytest.mark.parametrize("arguments", [{}, {"amsgrad": True}])
def test_adam_matches_torch(name, kind, arguments):
    config = training(optimizer=name, betas=[0.8, 0.9], weight_decay=0.3, optimizer_args=arguments)
    assert_same_updates(config, lambda params: [kind(params, 0.01, (0.8, 0.9), 1e-8, weight_decay=0.3, **arguments)])


@pytest.mark.parametrize("arguments", [{}, {"precondition_frequency": 3}, {"max_precondition_dim": 4}])
@pytest.mark.parametrize(("betas", "decay"), [(None, 0), ([0.8, 0.9], 0.3)])
def test_soap_matches_pytorch_optimizer(arguments, betas, decay):
    config = training(optimizer="soap", betas=betas, weight_decay=decay, optimizer_args=arguments)
    settings = {"lr": 0.01, "betas": betas or (0.95, 0.95), "weight_decay": decay, "eps": 1e-8} | arguments
    # The library's QR decomposition is in float32.
    assert_same_updates(config, lambda params: [SOAP(params, **settings)], atol=1e-5)


def test_muon_matches_torch_with_adamw_for_the_rest():
    def references(parameters):
        muon = torch.optim.Muon(parameters[:1], 0.01, weight_decay=0, momentum=0.5, adjust_lr_fn="match_rms_adamw")
        return [muon, torch.optim.AdamW(parameters[1:], 0.01, weight_decay=0)]

    assert_same_updates(training(optimizer="muon", optimizer_args={"momentum": 0.5}), references, [(4, 5), (5,)])


def test_a_named_class_gets_its_arguments():
    config = training(optimizer="torch.optim:SGD", optimizer_args={"momentum": 0.9}, weight_decay=0.1)
    assert_same_updates(config, lambda params: [torch.optim.SGD(params, 0.01, momentum=0.9, weight_decay=0.1)])


@pytest.mark.parametrize("name", ["adamw", "soap", "muon", "torch.optim:SGD"])
@pytest.mark.parametrize("lr", [1e38, 1e300])
def test_a_huge_rate_is_a_divergence_and_not_an_overflow(name, lr):
    with pytest.raises(Diverged):
        trained(tiny({"training.optimizer": name, "training.lr": lr, "model.head": "vectors"}))


@pytest.mark.parametrize("name", ["soap", "muon"])
@pytest.mark.parametrize("body", ["transformer", "cnn"])
def test_the_cost_includes_the_optimisers_products(name, body):
    model = {"model.body": body, "model.width": 32}
    plain = tiny(model | {"training.optimizer": "adam"})
    recipe = tiny(model | {"training.optimizer": name})
    # torch's counter has no formula for the in-place batched product.
    formulas = {
        torch.ops.aten.baddbmm_: lambda _, left_shape, right_shape, **rest: 2 * left_shape.numel() * right_shape[2]
    }
    optimiser = build_optimiser(build_model(recipe), recipe.training)
    with FlopCounterMode(display=False, custom_mapping=formulas) as counter:
        for step in range(1, 11):
            optimiser.step(lambda: (optimiser.weights.sum(), torch.ones_like(optimiser.weights)), 0.01, step)
    added = cost.step_flops(recipe) - cost.step_flops(plain)
    assert added == pytest.approx(counter.get_total_flops() / 10, rel=0.1)  # the counter does not see a QR


def test_the_cost_of_a_users_model_includes_the_optimisers_products():
    model = {"factory": "nets.py:build", "source": "from torch import nn\nbuild = lambda n, d: nn.Linear(d, d)"}
    plain = count_step_flops(tiny({"model": model, "training.optimizer": "adam"}))
    soap = count_step_flops(tiny({"model": model, "training.optimizer": "soap"}))
    assert soap - plain == cost.optimizer_flops(training(optimizer="soap"), [(3, 3)]) > 0


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"optimizer": "nowhere.at_all:Adam"}, "no module `nowhere` is installed"),
        ({"optimizer": "torch.optim:Adamm"}, "has no attribute 'Adamm'"),
        ({"optimizer": "torch.nn:Linear"}, "not a subclass of torch.optim.Optimizer"),
        ({"optimizer": "torch.optim:SGD", "betas": [0.9, 0.9]}, "unexpected keyword argument 'betas'"),
        ({"optimizer": "adam", "optimizer_args": {"amsgard": True}}, "unexpected keyword argument 'amsgard'"),
    ],
)
def test_an_optimiser_that_cannot_work_is_refused_before_anything_is_written(tmp_path, keys, cause):
    for job in (sortsweep.train, sortsweep.tune):
        with pytest.raises(BadInput, match=f"training.optimizer: .*{cause}"):
            job(TINY, {f"training.{key}": value for key, value in keys.items()}, runs=tmp_path / "runs")
    assert not (tmp_path / "runs").exists()


def test_neither_check_nor_a_saved_model_runs_the_named_class(tmp_path, monkeypatch):
    recipe = tiny({"training.optimizer": "trap:Optimiser"})
    save_model(tmp_path / "model.safetensors", build_model(recipe), recipe)
    assert sortsweep.load_model(tmp_path).recipe == recipe  # though it is not installed
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "trap.py").touch()
    assert sortsweep.check(recipe)["config"]["training"]["optimizer"] == "trap:Optimiser"
    assert sortsweep.evaluate(tmp_path)["test"]["accuracy"] > 0
    assert "trap" not in sys.modules
