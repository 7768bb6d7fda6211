"""Each of a task's methods gets the dials and the split that it names."""

import numpy as np
import pytest
from own_tasks import SHARE, SIZE, own_recipe
from support import trained

from sortsweep.errors import BadInput
from sortsweep.runner.preflight import check_code
from sortsweep.trainer.build import build_task
from sortsweep.trainer.saved import read_model, save_model

MODEL = """
def build():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.zeros_(layer.weight)
    return layer
"""
ONES = "torch.ones(count, 1), torch.ones(count, 1)"

# In each task the loss is (size - weight) ** 2, so the dial is all that tells the model where to go.
RECEIVERS = {
    "draw": """
    def draw(self, count, size):
        return torch.ones(count, 1), torch.full((count, 1), float(size))
    def loss(self, p, t):
        return (p - t).square()
""",
    "draw, which keeps it for the loss": f"""
    def draw(self, count, generator, split, size):
        self.size = size
        return {ONES}
    def loss(self, p, t):
        return (p - self.size).square()
""",
    "loss, in spite of a default": f"""
    def draw(self, count):
        return {ONES}
    def loss(self, p, t, size=1):
        return (p - size).square()
""",
    "forward": f"""
    def draw(self, count):
        return {ONES}
    def forward(self, model, inputs, *, size):
        return model(inputs) - size
    def loss(self, p, t):
        return p.square()
""",
    "collate": """
    train = validation = test = range(40)
    def collate(self, items, size):
        return torch.ones(len(items), 1), torch.full((len(items), 1), float(size))
    def loss(self, p, t):
        return (p - t).square()
""",
}


def recipe_for(methods, dials=SIZE, **sections):
    return own_recipe(f"{MODEL}class Task:{methods}", dials, **sections)


@pytest.mark.parametrize("replay", [0, 0.5])
@pytest.mark.parametrize("receiver", RECEIVERS)
def test_a_window_trains_at_its_dial_and_is_scored_there_and_at_the_target(receiver, replay):
    training = {"optimizer": "torch.optim:SGD", "lr": 0.1}
    recipe = recipe_for(RECEIVERS[receiver], training=training, curriculum={"replay": replay})
    check_code([recipe])

    weight = 0
    sizes_by_window = [[1] * 4, [4, 1, 4, 1] if replay else [4] * 4]
    run = trained(recipe)
    for window, result, sizes in zip(run.windows, run.results, sizes_by_window, strict=True):
        for step, size in enumerate(sizes):
            weight += window.piece.rate(window.lr, step) * 2 * (size - weight)
        assert result.window["loss"] == pytest.approx((sizes[0] - weight) ** 2, rel=1e-5)
        assert result.metrics["loss"] == pytest.approx((4 - weight) ** 2, rel=1e-5)


def test_datasets_have_other_dials_beside_the_share_and_every_method_is_told_the_split():
    methods = """
    train = validation = test = difficulty = range(40)
    seen = set()
    def collate(self, items, split, größe):
        self.seen.add(("collate", split, größe))
        return torch.ones(len(items), 1), torch.tensor(items)
    def loss(self, p, t, split):
        self.seen.add(("loss", split))
        return p
    def metrics(self, p, t, größe, share):
        return {"shown": größe, "open": share, "highest": t.max()}
"""
    recipe = recipe_for(methods, SHARE | {"größe": {"easy": 8, "target": 32}})
    first, _ = trained(recipe).results
    assert [first.window[name] for name in ("shown", "open", "highest")] == [8, 0.25, 9]
    assert [first.metrics[name] for name in ("shown", "open", "highest")] == [32, 1, 39]
    expected = {("collate", "train", 8), ("collate", "validation", 32), ("loss", "train"), ("loss", "validation")}
    assert expected <= build_task(recipe.task).definition.seen


def test_a_saved_model_predicts_at_the_target(tmp_path):
    recipe = recipe_for(RECEIVERS["forward"])
    model = trained(recipe).model
    save_model(tmp_path / "model", model, recipe)
    predicted = read_model(tmp_path / "model", allow_factory=True).predict(np.ones((1, 1)))
    assert predicted.item() == pytest.approx(model.weight.item() - 4)


@pytest.mark.parametrize("receiver", RECEIVERS)
def test_a_dial_that_nothing_receives_is_refused(receiver):
    recipe = recipe_for(RECEIVERS[receiver], SIZE | {"noise": {"easy": 0, "target": 1}})
    with pytest.raises(BadInput, match=r"task\.dials\.noise: nothing receives this dial"):
        check_code([recipe])
