"""For a user's code, the trainer gives what a plain loop of `loss.backward()` and `torch.optim` gives."""

import pytest
import torch
from own_tasks import own_recipe, pause_at
from support import trained

from sortsweep.config import schedule
from sortsweep.runner.preflight import check_code
from sortsweep.trainer.build import build_task
from sortsweep.utils.seeding import CPU, derive_seed, seeded_generator

COMMON = """
from torch.utils.checkpoint import checkpoint
class Plain(nn.Module):
    def draw(self, count, generator, split, size):
        x = size * torch.randn(count, 3, generator=generator)
        return x, x.sin()
    def loss(self, p, t, size):
        return (p - t).square()
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.block, self.head = nn.Linear(3, 4), nn.Linear(4, 4), nn.Linear(4, 3)
    def forward(self, x):
        return self.head(self.middle(self.stem(x)).tanh())
    def middle(self, hidden):
        return self.block(hidden)
class Grouped(torch.optim.SGD):
    def __init__(self, params, lr):
        first, *others = params
        super().__init__([{"params": [first], "lr": lr / 100}, {"params": others}], lr=lr, momentum=0.5)
class ScheduleFree(torch.optim.Optimizer):
    '''Trains at a point between the iterate z and its average x, and is scored at x.'''
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr, "steps": 0, "training": False})
    @torch.no_grad()
    def switch(self, training):
        for group in self.param_groups:
            group["training"] = training
            for p in filter(self.state.get, group["params"]):
                p.copy_(self.state[p]["x"].lerp(self.state[p]["z"], 0.5 * training))
    def train(self):
        self.switch(True)
    def eval(self):
        self.switch(False)
    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            assert group["training"], "call train() first"
            group["steps"] += 1
            for p in group["params"]:
                if p.grad is not None:
                    state = self.state[p] = self.state[p] or {"x": p.clone(), "z": p.clone()}
                    state["x"].lerp_(state["z"].sub_(group["lr"] * p.grad), 1 / group["steps"])
        self.train()
"""

MODELS = {
    "dropout and batch norm": """
build = lambda: nn.Sequential(nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 3))
""",
    "a reentrant checkpoint": """
class build(Net):
    def middle(self, hidden):
        return checkpoint(self.block, hidden, use_reentrant=True) if self.training else self.block(hidden)
""",
    "a reentrant checkpoint after a frozen stem": """
class Frozen(Net):
    def middle(self, hidden):
        return checkpoint(self.block, hidden.requires_grad_(), use_reentrant=True)
def build():
    model = Frozen()
    model.stem.requires_grad_(False)
    return model
""",
    "a block that only some steps use": """
class build(Net):
    def middle(self, hidden):
        return hidden if self.training and torch.rand(()) < 0.5 else self.block(hidden)
""",
    "tied weights and a gradient hook": """
def build():
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
    model[2].weight = model[0].weight
    model[0].weight.register_hook(torch.tril)
    return model
""",
}

TASKS = {
    "a plain loss": "Task = Plain",
    "a parameter in the loss": """
class Task(Plain):
    def __init__(self):
        super().__init__()
        self.log_sigma = nn.Parameter(torch.zeros(()))
    def loss(self, p, t, size):
        return ((p - t) / self.log_sigma.exp()).square() / size + self.log_sigma
""",
    "heads and weights in a plain object": """
class Task:
    draw = Plain.draw
    def __init__(self):
        self.head = nn.Linear(3, 3)
        self.listed = [nn.Linear(3, 3)]
        self.weights = {"shift": nn.Parameter(torch.ones(3))}
    def loss(self, p, t, size):
        return (self.listed[0](self.head(p)) + self.weights["shift"] - t).square()
    def parameters(self):
        return [*self.head.parameters(), *self.listed[0].parameters(), self.weights["shift"]]
""",
}

OPTIMISERS = {
    "adam": ({}, lambda code, params: torch.optim.Adam(params, 0.01)),
    "adamw": (
        {"weight_decay": 0.3, "clip": 0.1},
        lambda code, params: torch.optim.AdamW(params, 0.01, weight_decay=0.3),
    ),
    "torch.optim:RMSprop": ({"keep_optimizer": False}, lambda code, params: torch.optim.RMSprop(params, 0.01)),
    "own.py:Grouped": ({}, lambda code, params: code["Grouped"](params, 0.01)),
    "own.py:ScheduleFree": ({}, lambda code, params: code["ScheduleFree"](params, 0.01)),
}


def recipe_of(model, task, optimiser):
    training = {"optimizer": optimiser, **OPTIMISERS[optimiser][0]}
    source = COMMON + MODELS[model] + TASKS[task]
    if ".py" in optimiser:
        training["optimizer_source"] = own_recipe(source).task.source
    return own_recipe(source, training=training, curriculum={"total_steps": 12})


def textbook(recipe):
    """Train in a plain loop, with sortsweep's seeds and rates. Return the parameters and the validation loss."""
    code = {}
    exec(recipe.task.source, code)
    torch.manual_seed(derive_seed("task", 0))
    task = code["Task"]()
    torch.manual_seed(derive_seed("weights", recipe.seed))
    model = code["build"]()
    parameters = [parameter for parameter in (*model.parameters(), *task.parameters()) if parameter.requires_grad]

    optimiser = None
    for position, window in enumerate(schedule.resolve(recipe), 1):
        if optimiser is None or not recipe.training.keep_optimizer:
            optimiser = OPTIMISERS[recipe.training.optimizer][1](code, parameters)
            first_rates = [group["lr"] for group in optimiser.param_groups]
        getattr(optimiser, "train", model.train)()
        for step in range(window.steps):
            generator = seeded_generator(CPU, "batch", recipe.seed, position, step)
            inputs, targets = task.draw(8, generator, "train", **window.dials)
            torch.manual_seed(derive_seed("step", recipe.seed, position, step))
            optimiser.zero_grad()
            task.loss(model(inputs), targets, **window.dials).mean().backward()
            if recipe.training.clip:
                torch.nn.utils.clip_grad_norm_(parameters, recipe.training.clip)
            for group, first_rate in zip(optimiser.param_groups, first_rates, strict=True):
                group["lr"] = first_rate * window.piece.rate(window.lr, step) / 0.01
            optimiser.step()

    getattr(optimiser, "eval", model.eval)()
    inputs, targets = task.draw(40, seeded_generator(CPU, "validation", 0), "validation", size=4)
    return parameters, task.loss(model.eval()(inputs), targets, size=4).mean().item()


def assert_is_textbook(run):
    parameters, loss = textbook(run.recipe)
    of_task = build_task(run.recipe.task).parts.parameters()
    learnt = [parameter for parameter in (*run.model.parameters(), *of_task) if parameter.requires_grad]
    torch.testing.assert_close(learnt, parameters, rtol=1e-5, atol=1e-6)
    assert run.results[-1].metrics["loss"] == pytest.approx(loss, rel=1e-5)


@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
@pytest.mark.parametrize("optimiser", OPTIMISERS)
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("model", MODELS)
def test_training_gives_the_weights_and_the_score_of_a_plain_loop(model, task, optimiser):
    recipe = recipe_of(model, task, optimiser)
    check_code([recipe])
    assert_is_textbook(trained(recipe))


@pytest.mark.parametrize("step", [3, 7])
@pytest.mark.parametrize("optimiser", OPTIMISERS)
def test_so_does_a_training_that_was_paused(optimiser, step):
    recipe = recipe_of("dropout and batch norm", "a parameter in the loss", optimiser)
    store, resumed = pause_at(recipe, step)
    assert_is_textbook(trained(recipe, store, observer=resumed))
    assert resumed.steps[0] == step + 1


def test_a_tasks_module_that_gets_no_gradient_or_is_in_evaluation_mode_is_left_alone():
    source = """
class Task(Plain):
    def __init__(self):
        super().__init__()
        self.teacher, self.features = nn.Linear(3, 3), nn.Linear(3, 3).eval()
        self.initial = torch.cat([self.teacher.weight, self.features.weight]).detach()
    def loss(self, p, t):
        return (self.features(p) - self.teacher(t).detach()).square()
    def metrics(self, p, t):
        return {"moved": (torch.cat([self.teacher.weight, self.features.weight]) - self.initial).abs()}
build = Net
"""
    assert trained(own_recipe(COMMON + source, training={"weight_decay": 0.5})).results[-1].metrics["moved"] == 0
