"""What is scored beside the training, and what that costs."""

import pytest
from own_tasks import own_recipe
from support import trained

import sortsweep
from sortsweep.runner.preflight import check_code
from sortsweep.store.windows import WindowRecord
from sortsweep.trainer import flops
from sortsweep.trainer.build import build_task

COUNTING = """
class Task:
    scored = []
    def draw(self, count, generator, size):
        inputs = torch.randn(count, 1, generator=generator)
        return inputs, size * inputs
    def loss(self, p, t):
        return (p - t).square()
    def metrics(self, p, t):
        self.scored.append(len(t))
        return {"count": len(t)} | ({"of_many": 1} if len(t) > 100 else {})
build = lambda: nn.Linear(1, 1)
"""
SETS = {"validation": 500, "per_pixel": 4}


@pytest.mark.parametrize(("free_flops", "own_set", "point"), [(0, 80, 20), (flops._FREE_FLOPS, 500, 256)])
def test_pictures_and_own_sets_are_cut_to_the_budget_unless_they_are_cheap(monkeypatch, free_flops, own_set, point):
    monkeypatch.setattr(flops, "_FREE_FLOPS", free_flops)
    run = trained(own_recipe(COUNTING, evaluation=SETS, curriculum={"total_steps": 200}))
    record = WindowRecord.read(run.store, run.keys[1])
    assert record.target["count"] == 500
    assert record.window["count"] == own_set
    assert record.picture.scores["count"].tolist() == [point] * 4


def test_checks_and_estimates_score_a_whole_set_only_for_a_metric_that_needs_it():
    recipe = own_recipe(COUNTING, evaluation=SETS)
    sortsweep.check(recipe.to_dict(), estimate=True)
    check_code([recipe], ["max:count"])
    scored = build_task(recipe.task).definition.scored
    assert set(scored) == {8}
    check_code([recipe], ["max:of_many"])
    assert scored[-1] == 500


def test_check_says_when_the_sets_cost_more_than_the_training():
    def warnings(steps, test=80):
        recipe = own_recipe(COUNTING, evaluation=SETS | {"test": test}, curriculum={"total_steps": steps})
        return " ".join(sortsweep.check(recipe.to_dict())["warnings"])

    assert "500 validation examples after each window, and 80 test examples" in warnings(10)
    assert "about 6.6 times" in warnings(10)
    assert "about 4.8 times" in warnings(100, test=10_000)
    assert "validation examples" not in warnings(100)
