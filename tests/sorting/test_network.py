"""The built-in models compute what their textbook forms compute, at the cost that sortsweep predicts."""

import pytest
import torch
from support import ARCHITECTURES, named, tiny
from torch import nn
from torch.nn import functional

from benchmarks.textbook import Textbook
from sortsweep.config.loading import load_recipe
from sortsweep.sorting import cost
from sortsweep.sorting.networks import fused
from sortsweep.sorting.networks.cnn import DilatedConvolution
from sortsweep.sorting.networks.transformer import EncoderLayer
from sortsweep.trainer import flops
from sortsweep.trainer.model import build_model, count_parameters


def randn(*shape):
    """Return normal values that are the same on every call with this shape."""
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("body", "count"), [("transformer", 589_194), ("cnn", 1_870_154)])
def test_the_default_models_have_the_papers_parameter_counts(body, count):
    recipe, _ = load_recipe({"model": {"body": body}})
    assert count_parameters(build_model(recipe)) == count


@pytest.mark.parametrize("architecture", ARCHITECTURES, ids=named)
def test_arithmetic_costs_match_the_built_model(architecture):
    recipe = tiny(architecture | {"task.length": 10, "model.layers": 2})
    model = build_model(recipe)
    assert cost.parameters(recipe) == count_parameters(model)
    assert recipe.training.batch_size * cost.forward_flops(recipe) == flops.batch_flops(model, recipe, {"lambda": 1})


@pytest.mark.parametrize("heads", [1, 2])
def test_the_rank_model_equals_its_textbook_form(heads):
    recipe = tiny({"task.dtype": "float64", "model.layers": 2, "model.heads": heads})
    model = build_model(recipe)
    textbook = Textbook(recipe)
    inputs = randn(5, 4, 3)

    outputs = model(inputs)
    textbook_outputs = textbook(inputs)
    torch.testing.assert_close(outputs, textbook_outputs)

    gradients = torch.autograd.grad(outputs.square().sum(), list(model.parameters()))
    textbook_gradients = torch.autograd.grad(textbook_outputs.square().sum(), list(textbook.parameters()))
    torch.testing.assert_close(gradients, textbook_gradients)


@pytest.mark.parametrize("norm", ["post", "pre"])
def test_an_encoder_layer_equals_torchs_without_an_output_projection(norm):
    layer = EncoderLayer(tiny({"model.norm": norm}).model).double()
    reference = nn.TransformerEncoderLayer(8, 2, 8, dropout=0, norm_first=norm == "pre").double()
    reference.linear1, _, reference.linear2 = layer.feed_forward
    reference.self_attn.in_proj_weight.data = torch.cat(list(layer.attention.parameters()))
    reference.self_attn.out_proj.weight.data = torch.eye(8).double()
    torch.testing.assert_close(layer(randn(4, 5, 8)), reference(randn(4, 5, 8)))


@pytest.mark.parametrize("dilation", cost.DILATIONS)
@pytest.mark.parametrize("length", [2, 8, 10, 40])
def test_skipping_the_padding_changes_no_convolution(dilation, length):
    layer = DilatedConvolution(3, dilation).double()
    x = randn(length, 2, 3)
    expected = functional.conv1d(x.permute(1, 2, 0), layer.weight, layer.bias, padding=2 * dilation, dilation=dilation)
    torch.testing.assert_close(layer(x), expected.permute(2, 0, 1))


@pytest.mark.parametrize("head", ["pointer", "rank"])
def test_the_pointer_and_rank_models_ignore_the_order_of_the_inputs(head):
    model = build_model(tiny({"model.head": head, "task.dtype": "float64"}))
    inputs = randn(5, 4, 3)
    torch.testing.assert_close(model(inputs), model(inputs[:, [2, 0, 3, 1]]))


def test_the_rank_head_evaluates_to_a_permutation():
    inputs = randn(5, 4, 3).float()
    model = build_model(tiny()).eval()
    assert torch.equal(model(inputs).sort(1).values, inputs.sort(1).values)


def test_the_pointer_model_never_sorts():
    with torch.profiler.profile() as profile:
        build_model(tiny({"model.head": "pointer"})).eval()(randn(5, 4, 3).float())
    operations = " ".join(event.key for event in profile.key_averages())
    assert "softmax" in operations
    assert "sort" not in operations
    assert "topk" not in operations


def test_weights_depend_on_the_seed_and_not_on_the_hidden_direction():
    def weights(overrides):
        return nn.utils.parameters_to_vector(build_model(tiny(overrides)).parameters())

    assert torch.equal(weights({}), weights({"task.direction": 3}))
    assert not torch.equal(weights({}), weights({"seed": 3}))


def test_the_fused_forward_pass_equals_the_ordinary_one():
    recipe = tiny({"model": {"width": 8, "layers": 2, "heads": 2}, "task.dtype": "float64"})
    model = build_model(recipe)
    # A new LayerNorm has weights of 1 and biases of 0, which would hide a mistake in how they are applied.
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data.normal_(generator=generator)
    assert fused.supports(recipe.model)
    torch.testing.assert_close(fused.forward(model, randn(5, 4, 3)), model(randn(5, 4, 3)))
