"""Tasks from `task.factory`: a user's score rule, and what is refused in its place."""

import pytest
import torch
from support import ROOT, TINY, tiny, trained

import sortsweep
from sortsweep.config.loading import load_space
from sortsweep.errors import BadInput
from sortsweep.runner.preflight import check_code
from sortsweep.trainer.build import _build_cached, build_task
from sortsweep.utils.seeding import CPU, seeded_generator

IMPORTS = "import numpy as np, torch\nfrom torch import nn\n"
LAMBDA_TASK = """
class build:
    def __init__(self, n, d): self.shape = (n, d)
    def draw(self, lam, count, generator):
        x = lam * np.random.normal(size=(count, *self.shape))
        return x, -x
"""


def recipe_with_task(source, **overrides):
    """Return a tiny recipe whose task comes from the `build` in this source."""
    return tiny({"task.factory": "mine.py:build", "task.source": IMPORTS + source} | overrides)


@pytest.mark.parametrize("lam", [1e-4, 1])
def test_a_rule_orders_the_targets_and_lambda_sets_their_spread(lam):
    recipe = recipe_with_task(
        "def build(n, d): return lambda v: v.norm(dim=-1)",
        **{"task.sigma_max": 2 * lam + 1e-9, "curriculum.lambdas": [lam]},
    )
    examples = build_task(recipe.task).draw({"lambda": lam}, 200, seeded_generator(CPU, 0), "training")
    norms = examples.targets.double().norm(dim=2)
    assert (norms.diff() >= 0).all()
    assert torch.equal(examples.inputs.sort(1).values, examples.targets.sort(1).values)
    assert 0.5 * lam < norms.std(1).mean() < 2 * lam


@pytest.mark.parametrize(
    "rule", ["nn.Sequential(nn.Linear(d, 8), nn.Tanh(), nn.Linear(8, 1))", "lambda v, w=torch.randn(d): v @ w"]
)
def test_a_random_rule_follows_the_tasks_direction(rule):
    def targets(direction, comment):
        # Another comment makes another source, so the task is built again instead of coming from the cache.
        recipe = recipe_with_task(f"def build(n, d): return {rule}  # {comment}", **{"task.direction": direction})
        return build_task(recipe.task).draw({"lambda": 1}, 50, seeded_generator(CPU, 0), "test").targets

    assert torch.equal(targets(0, "here"), targets(0, "on a worker"))
    assert not torch.equal(targets(0, "here"), targets(1, "here"))


def test_a_task_that_draws_by_lambda_is_refused_with_the_upgrade_step():
    step = r"Name the dial under task\.dials, and write draw\(count, generator, split, NAME\)"
    with pytest.raises(BadInput, match=rf"has a method draw\(lam, count, generator\).*{step}"):
        check_code([recipe_with_task(LAMBDA_TASK)])


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def build(n, d): return 3", "not a function of vectors. For a task of your own, add task.dials"),
        ("def build(n, d): return lambda v: v", r"one number for each row of \(\d+, 3\), not \(\d+, 3\)"),
        ("def build(n, d): return lambda v: v[:, 0].log()", "not NaN"),
        ("def build(n, d): return lambda v: v[:, 0]", "no metric 'mae', only accuracy, error"),
    ],
)
def test_a_wrong_task_is_refused_before_any_training(source, cause):
    with pytest.raises(BadInput, match=cause):
        check_code([recipe_with_task(source)], ["min:mae"])


def test_an_objective_needs_a_direction_and_a_task():
    with pytest.raises(BadInput, match="write min:mae or max:mae"):
        load_space(TINY, {"sweep.objective": "mae"})
    with pytest.raises(BadInput, match=r"needs a task\.factory"):
        load_space(TINY, {"sweep.objective": "min:mae"})


def test_a_saved_model_runs_its_tasks_code_only_when_allowed(runs, tmp_path):
    marker = tmp_path / "ran"
    recipe = recipe_with_task(f"def build(n, d):\n    open({str(marker)!r}, 'w').close()\n    return lambda v: v[:, 0]")
    result = sortsweep.train(recipe, runs=runs)
    marker.unlink()
    # A cached task would not run its code again.
    _build_cached.cache_clear()
    assert sortsweep.load_model(result["model"]).predict(torch.ones(4, 3).numpy()).shape == (4, 3)
    with pytest.raises(BadInput, match="--allow-factory"):
        sortsweep.evaluate(result["model"])
    assert not marker.exists()
    assert result["needs_allow_factory"] == ["evaluate"]
    assert result["sorts"]
    assert sortsweep.evaluate(result["model"], allow_factory=True)["test"] == result["test"]


def test_the_shipped_rule_is_learnt():
    recipe = load_space(ROOT / "search_spaces/my_rule.yaml").recipe_at({"training.lr": 0.01})
    shortened = recipe.model_copy(update={"curriculum": tiny().curriculum})
    assert trained(shortened).results[-1].metrics["accuracy"] > 0.3


def test_a_noisy_rule_gives_the_same_examples_whatever_was_drawn_before():
    task = build_task(recipe_with_task("def build(n, d): return lambda v: v[:, 0] + torch.randn(len(v))").task)
    first, second = (task.draw({"lambda": 1}, 50, seeded_generator(CPU, 0), "training").targets for _ in range(2))
    assert torch.equal(first, second)
