"""Only `training.precision` lowers the precision of training, and never on the paper's task."""

import pytest
import torch
from own_tasks import own_recipe
from support import ROOT, tiny, trained

from sortsweep.config.identity import result_settings
from sortsweep.config.loading import with_overrides
from sortsweep.errors import BadInput
from sortsweep.loop import Observer
from sortsweep.trainer.runtime import Runtime
from sortsweep.utils import precision
from sortsweep.utils.precision import deterministic_algorithms
from sortsweep.utils.seeding import CPU

LOWERINGS = [
    "torch.set_float32_matmul_precision('high')",
    "torch.set_float32_matmul_precision('medium')",
    "torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True",
    "torch.backends.cuda.matmul.fp32_precision = 'tf32'",
    "torch.backends.fp32_precision = 'tf32'",
]

SOURCE = """
import torch
{on_import}

class Model(torch.nn.Linear):
    def forward(self, x):
        {in_forward}
        y = super().forward(x)
        backends = torch.backends
        switches = {{backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision}}
        self.seen.add((self.training, y.dtype, *switches))
        return y

def build(length=0, dim=2):
    {in_factory}
    model = Model(dim, dim)
    model.seen = set()
    return model

class Task:
    def draw(self, count, generator, split, size):
        x = torch.randn(count, 2, generator=generator)
        return x, x * size

    def loss(self, outputs, targets):
        return (outputs - targets).square().mean(1)
"""


def source(on_import="", in_factory="", in_forward=""):
    return SOURCE.format(on_import=on_import, in_factory=in_factory, in_forward=in_forward)


def on_the_papers_task(folder, text):
    (folder / "model.py").write_text(text)
    return tiny({"model": {"factory": f"{folder / 'model.py'}:build"}})


@pytest.fixture(autouse=True)
def callers_switches():
    with precision.restore_precision():
        yield


@pytest.mark.parametrize("lowering", LOWERINGS)
@pytest.mark.parametrize("place", ["on_import", "in_factory"])
def test_a_users_file_cannot_lower_the_precision(tmp_path, lowering, place):
    model = trained(on_the_papers_task(tmp_path, source(**{place: lowering}))).model
    assert model.seen == {(True, torch.float32, "ieee"), (False, torch.float32, "ieee")}
    assert torch.get_float32_matmul_precision() == "highest"
    assert torch.backends.fp32_precision == "none"


@pytest.mark.parametrize("lowering", LOWERINGS)
def test_a_callers_setting_is_set_aside_and_given_back(lowering):
    exec(lowering)
    with Runtime(CPU).active():
        assert precision.is_full_precision()
        # torch's compiler reads the older switches, which raise if they disagree with the newer ones.
        assert torch.get_float32_matmul_precision() == "highest"
        assert not torch.backends.cuda.matmul.allow_tf32
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"


def test_a_forward_pass_that_lowers_the_precision_is_noticed(tmp_path):
    text = source(in_forward=f"if self.training: {LOWERINGS[0]}")
    with pytest.raises(BadInput, match="The task needs full precision"):
        trained(on_the_papers_task(tmp_path, text))

    notes = []
    observer = Observer()
    observer.note = notes.append
    trained(own_recipe(text), observer=observer)
    assert len(notes) == 1
    assert "Set training.precision instead" in notes[0]


@pytest.mark.parametrize(
    ("name", "in_training"),
    [("float32", (torch.float32, "ieee")), ("tf32", (torch.float32, "tf32")), ("bfloat16", (torch.bfloat16, "ieee"))],
)
def test_the_precision_applies_to_training_steps_only(name, in_training):
    run = trained(own_recipe(source(), training={"precision": name}))
    assert run.model.seen == {(True, *in_training), (False, torch.float32, "ieee")}
    assert run.model.weight.dtype == torch.float32
    exact_loss = trained(own_recipe(source())).results[-1].metrics["loss"]
    assert run.results[-1].metrics["loss"] == pytest.approx(exact_loss, rel=0.01)


@pytest.mark.parametrize("model", [{}, {"model.body": "cnn", "model.head": "vectors"}, {"model.head": "pointer"}])
def test_a_built_in_model_trains_in_bfloat16(model):
    recipe = tiny({"task.factory": f"{ROOT / 'search_spaces/my_rule.py'}:build", "curriculum.iterations": 1} | model)
    exact_error = trained(recipe).results[-1].metrics["error"]
    error = trained(with_overrides(recipe, {"training.precision": "bfloat16"})).results[-1].metrics["error"]
    assert error != exact_error
    assert error == pytest.approx(exact_error, rel=0.2)


@pytest.mark.parametrize("name", ["tf32", "bfloat16"])
def test_the_papers_task_and_float64_refuse_a_lower_precision(name):
    with pytest.raises(BadInput, match=r"training\.precision.*paper's task"):
        tiny({"training.precision": name})
    with pytest.raises(BadInput, match=r"training\.precision.*float64"):
        with_overrides(own_recipe(source()), {"training.precision": name, "task.dtype": "float64"})


def test_only_a_lower_precision_counts_in_the_window_keys():
    assert "precision" not in result_settings(tiny({"training.precision": "float32"}))["training"]
    assert result_settings(own_recipe(source(), training={"precision": "tf32"}))["training"]["precision"] == "tf32"


def test_deterministic_algorithms_only_warn_and_are_turned_off_again():
    with deterministic_algorithms():
        assert torch.are_deterministic_algorithms_enabled()
        assert torch.is_deterministic_algorithms_warn_only_enabled()
    assert not torch.are_deterministic_algorithms_enabled()
    assert torch.utils.deterministic.fill_uninitialized_memory
