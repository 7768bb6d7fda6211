"""What sortsweep cannot train or restore is refused or reported."""

import pytest
from own_tasks import own_recipe
from support import Heard

import sortsweep
from sortsweep.errors import BadInput
from sortsweep.loop import Assignment, Observer
from sortsweep.runner.preflight import check_code
from sortsweep.store.windows import MemoryStore
from sortsweep.trainer.loop import TrainerLoop

TASK = """
class Task:
    ATTRIBUTE
    def draw(self, count, generator, size):
        inputs = torch.randn(count, 1, generator=generator)
        return inputs, size * inputs
    def loss(self, p, t):
        return (OUTPUT - t).square()
class build(nn.Linear):
    def __init__(self):
        super().__init__(1, 1)
        self.shift = 0
    def forward(self, inputs):
        self.shift += SHIFT * self.training
        return super().forward(inputs) + self.shift
"""


def recipe_with(attribute="pass", output="p", shift=0):
    return own_recipe(TASK.replace("ATTRIBUTE", attribute).replace("OUTPUT", output).replace("SHIFT", str(shift)))


@pytest.mark.parametrize(
    ("attribute", "output"),
    [
        ("def __init__(self): self.part = torch.ones(1, requires_grad=True)", "self.part * p"),
        ("def __init__(self): self.part = [torch.ones(1, requires_grad=True)]", "self.part[0] * p"),
        ("def __init__(self): self.part = {'a': nn.Linear(1, 1), 'b': 2}", "self.part['a'](p)"),
        ("part = nn.Linear(1, 1)", "self.part(p)"),
        ("part = nn.Parameter(torch.ones(1))", "self.part * p"),
    ],
)
def test_a_tensor_that_has_a_gradient_but_would_not_be_trained_is_refused(attribute, output):
    with pytest.raises(BadInput, match="gradient for `part`"):
        check_code([recipe_with(attribute, output)])
    check_code([recipe_with(attribute)])


def test_a_frozen_module_may_be_a_class_attribute():
    check_code([recipe_with("part = nn.Linear(1, 1).eval()", "self.part(p)")])


@pytest.mark.parametrize("shift", [0, 1])
def test_evaluate_says_when_a_model_does_not_give_its_stored_loss(tmp_path, shift):
    path = tmp_path / "model.safetensors"
    job = Assignment("cpu", 1, "owner", "", folder=tmp_path, test_dials=[{"size": 4}], model_file=path)
    TrainerLoop(recipe_with(shift=shift), job, MemoryStore(), Observer()).run()

    def warns(overrides):
        heard = Heard()
        sortsweep.evaluate(path, overrides, allow_factory=True, listener=heard)
        return "when it was saved" in heard.text

    assert warns(None) == bool(shift)
    assert not warns({"task.dials.size.target": 9})
