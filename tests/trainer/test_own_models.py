"""Models and batches as people write them train, replay, and load again."""

import numpy as np
import pytest
import torch
from own_tasks import own_recipe
from support import trained

import sortsweep
from sortsweep.errors import BadInput
from sortsweep.runner.preflight import check_code
from sortsweep.store.windows import read_arrays
from sortsweep.tracking.pyfunc import _load_pyfunc
from sortsweep.trainer import batches
from sortsweep.trainer.build import _build_cached, build_task
from sortsweep.trainer.flops import count_step_flops
from sortsweep.trainer.model import build_model
from sortsweep.trainer.modes import for_training
from sortsweep.trainer.saved import read_model, save_model

REGRESSION = """
class Task:
    def draw(self, count, generator, split, size):
        x = torch.randn(count, 3)
        return x, x * size
    def loss(self, p, t):
        return (p - t).square()
"""

HABITS = {
    "dicts and dataclasses": """
from dataclasses import dataclass
@dataclass
class Output:
    value: torch.Tensor
    penalty: torch.Tensor
class Task:
    def draw(self, count, generator, split, size):
        x = np.random.normal(size=(count, size, 1))
        return {"x": x, "names": ["a"] * count, "scale": 2}, (x, {"weight": np.ones(count)})
    def forward(self, model, inputs):
        return model(**inputs)
    def loss(self, p, t):
        return (p.value - t[0]).square().mean((1, 2)) * t[1]["weight"] + p.penalty
class Net(nn.Linear):
    def forward(self, x, names, scale):
        assert len(names) == len(x)
        return Output(super().forward(x) * scale, self.weight.square().sum())
def build():
    return Net(1, 1)
""",
    "padded rows": """
class Task:
    def draw(self, count, generator, split, size):
        lengths = size + torch.empty(count, 1).geometric_(0.5)
        x = (torch.arange(lengths.max()) < lengths).float()
        return x[..., None], 2 * x
    def loss(self, p, t):
        return (p[..., 0] - t).square()
def build():
    return nn.Linear(1, 1)
""",
    "a sparse bag of words": """
class Task:
    def draw(self, count, generator, split, size):
        words = torch.randint(9, (count, size))
        return (words.flatten(), size * torch.arange(count)), words.float().mean(1, keepdim=True)
    def forward(self, model, inputs):
        return model(*inputs)
    def loss(self, p, t):
        return (p - t).square()
def build():
    return nn.EmbeddingBag(9, 1, sparse=True)
""",
    "lazy layers": REGRESSION
    + """
def build():
    return nn.Sequential(nn.LazyLinear(4), nn.LazyBatchNorm1d(), nn.Dropout(), nn.LazyLinear(3))
""",
    "a gradient within forward": REGRESSION
    + """
class Forces(nn.Sequential):
    def forward(self, x):
        x.requires_grad_()
        return torch.autograd.grad(super().forward(x).sum(), x, create_graph=True)[0]
def build():
    return Forces(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
""",
    "groups that need a full batch": REGRESSION
    + """
class Groups(nn.Linear):
    def forward(self, x):
        return super().forward(x.view(-1, 8, 3) if self.training else x).view(-1, 3)
def build():
    return Groups(3, 3)
""",
    "a recurrent state": REGRESSION.replace("(p - t)", "(p[1][0] - t)")
    + """
class Recurrent(nn.GRU):
    def forward(self, x):
        return super().forward(x[None])
def build():
    return Recurrent(3, 3)
""",
}


def assert_trains_replays_and_loads(recipe, folder):
    check_code([recipe])
    run = trained(recipe)
    final = run.results[-1]
    assert not torch.equal(next(run.model.parameters()), next(build_model(recipe).parameters()))

    del run.store.entries[final.key, "record"]
    assert trained(recipe, run.store).results[-1].metrics == final.metrics
    assert trained(recipe).results[-1].metrics == final.metrics

    save_model(folder / "model", run.model, recipe)
    _build_cached.cache_clear()
    saved = read_model(folder / "model", allow_factory=True)
    assert _build_cached.cache_info().currsize == 0

    task = build_task(recipe.task)
    inputs = task.scoring_set(recipe, "test", recipe.task.targets).inputs
    expected = [tensor.detach() for tensor in batches.tensors(task.forward(run.model.eval(), inputs))][:1]
    with torch.no_grad():
        torch.testing.assert_close(batches.tensors(task.forward(saved, inputs))[:1], expected)
    predicted = saved.predict(batches.map_tensors(lambda tensor: tensor.detach().numpy(), inputs))
    np.testing.assert_allclose(next(batches.leaves(predicted)), expected[0], atol=1e-5)
    return run


@pytest.mark.parametrize("reuse", [False, True])
@pytest.mark.parametrize("habit", HABITS)
def test_a_model_trains_replays_and_loads_without_its_task(habit, reuse, tmp_path):
    assert_trains_replays_and_loads(own_recipe(HABITS[habit], training={"reuse_data": reuse}), tmp_path)


@pytest.mark.slow
def test_a_hugging_face_model_with_tied_bfloat16_weights(tmp_path):
    source = """
    from transformers import BatchEncoding, LlamaConfig, LlamaForCausalLM
    class Task:
        def draw(self, count, generator, split, size):
            tokens = torch.randint(11, (count, 2 * size))
            return BatchEncoding({"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}), tokens
        def forward(self, model, inputs):
            return model(**inputs)
        def loss(self, p, t):
            return F.cross_entropy(p.logits.flatten(0, 1), t.flatten())
    def build():
        sizes = dict(vocab_size=11, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2)
        return LlamaForCausalLM(LlamaConfig(**sizes, tie_word_embeddings=True)).bfloat16().eval()
    """
    run = assert_trains_replays_and_loads(own_recipe(source), tmp_path)
    outputs = read_model(tmp_path / "model", allow_factory=True).predict({"input_ids": np.ones((9, 3), dtype=int)})
    assert [type(leaf) for leaf in batches.leaves(outputs) if leaf is not None] == [np.ndarray]
    assert run.model.lm_head.weight is run.model.model.embed_tokens.weight
    assert "lm_head.weight" not in read_arrays(run.store, run.keys[1], "weights")


def test_inputs_whose_first_dimension_is_time_are_not_sliced_when_it_equals_the_count():
    source = """
    class Task:
        def draw(self, count, generator, split, size):
            x = torch.randn(40, count, 1)
            return x, x.cumsum(0)
        def loss(self, p, t):
            return (p - t).square()
    class build(nn.Linear):
        def __init__(self):
            super().__init__(1, 1)
        def forward(self, x):
            return x.cumsum(0) + 0 * self.bias
    """
    assert trained(own_recipe(source)).results[-1].metrics["loss"] == 0


@pytest.mark.parametrize(
    ("change", "training"),
    [
        ("model[0].eval()", [False, True, True]),
        ("model.eval()", [True, True, True]),
        ("model.eval()[0].requires_grad_(False)", [False, True, True]),
        ("model[0].requires_grad_(False)", [True, True, True]),
    ],
)
def test_the_parts_that_a_factory_froze_stay_in_evaluation_mode(change, training):
    source = f"""{REGRESSION}
def build():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), nn.Linear(3, 3))
    {change}
    return model
"""
    model = trained(own_recipe(source, curriculum={"advance_at": 1e-9, "advance_on": "min:loss"})).model
    assert model[0].num_batches_tracked == (8 if training[0] else 0)
    assert [part.training for part in for_training(model)] == training


@pytest.mark.parametrize("optimizer", ["adam", "adamw", "soap", "muon", "torch.optim:SGD"])
def test_a_parameter_without_a_gradient_is_neither_updated_nor_decayed(optimizer):
    source = """
    class Task:
        def draw(self, count, generator, split, size):
            return torch.randn(count, size, 3), torch.randn(count, size, 3)
        def loss(self, p, t):
            return (p - t).square()
    class build(nn.ModuleList):
        def __init__(self):
            super().__init__([nn.Linear(3, 3), nn.Linear(3, 3)])
        def forward(self, x):
            return self[x.shape[1] > 1](x)
    """
    recipe = own_recipe(source, training={"optimizer": optimizer, "weight_decay": 0.5})
    run = trained(recipe)
    first, second = (read_arrays(run.store, key, "weights") for key in run.keys[1:])
    for name in ("weight", "bias"):
        np.testing.assert_array_equal(first[f"1.{name}"], build_model(recipe).state_dict()[f"1.{name}"])
        np.testing.assert_array_equal(second[f"0.{name}"], first[f"0.{name}"])
        assert (second[f"1.{name}"] != first[f"1.{name}"]).all()


def test_the_flops_of_an_lstm_are_counted():
    recipe = own_recipe(HABITS["a recurrent state"].replace("nn.GRU", "nn.LSTM"))
    assert count_step_flops(recipe) == 3 * 8 * 2 * (4 * 3 * 3 + 4 * 3 * 3)


def test_a_model_of_named_dials_is_evaluated_further_out_and_served_but_does_not_sort(tmp_path):
    recipe = own_recipe(REGRESSION + "build = lambda: nn.Linear(3, 3)")
    run = trained(recipe)
    path = tmp_path / "model.safetensors"
    save_model(path, run.model, recipe)

    assert sortsweep.evaluate(path, allow_factory=True)["metrics"] == run.results[-1].metrics
    further = sortsweep.evaluate(path, ["task.dials.size.target=8"], allow_factory=True)
    assert further["metrics"]["loss"] > 2 * run.results[-1].metrics["loss"]
    assert further["metrics"]["flops"] == run.results[-1].metrics["flops"]
    assert np.load(further["maps"])["dial/0/size"].tolist() == list(range(1, 9))

    assert _load_pyfunc(str(path), {"allow_factory": True}).predict(np.ones((5, 3))).shape == (5, 3)
    with pytest.raises(BadInput, match="load_model"):
        sortsweep.sort(path, tmp_path / "in.npy", tmp_path / "out.npy", allow_factory=True)
