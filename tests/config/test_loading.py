"""Loading files: what is accepted, and what a mistake is told."""

import json

import pytest
from support import ROOT

from sortsweep.config import schedule
from sortsweep.config.loading import load_recipe, load_space
from sortsweep.config.problems import ConfigError
from sortsweep.config.yaml_io import to_yaml

CLEAN = "model:\n  body: cnn\ntraining:\n  lr: 0.0001\n  sequences: 500000\n"


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "mon expérience.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def refusal(path, overrides=None, load=load_space):
    with pytest.raises(ConfigError) as caught:
        load(path, overrides)
    return str(caught.value)


def test_an_empty_recipe_is_the_papers(file):
    recipe, warnings = load_recipe(file(""))
    assert warnings == []
    assert recipe.to_dict() == {
        "seed": 0,
        "task": dict(length=10, dim=10, mu=[-10, 10], sigma_min=1e-4, sigma_max=5, direction=0, dtype="float32"),
        "model": dict(
            stem="mlp", body="transformer", head="vectors", norm="post", width=128, layers=10, heads=4, ff_width=32,
            channels=4,
        ),
        "training": dict(
            loss="weighted", lr=5e-4, lr_coupling=0, batch_size=1000, sequences=500_000, reuse_data=True, eps=1e-12,
            clip=None, compile="auto", optimizer="adam", optimizer_args={}, betas=None, weight_decay=0,
            keep_optimizer=False, lr_schedule="restart", warmup=None, decay="cosine",
        ),
        "curriculum": dict(lambdas=[1, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 3e-4, 1e-4], iterations=170, control=False),
        "evaluation": dict(validation=2000, test=10_000, per_pixel=4, seed=0),
    }  # fmt: skip


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.replace("0.0001", number) for number in ("1e-4", "1E-4", "1.0e-4", '"1e-4"', ".0001")),
        *(CLEAN.replace("500000", count) for count in ("500_000", "5e5", "500000.0")),
        CLEAN.replace("cnn", "CNN"),
        CLEAN.replace(": ", ":\t").replace("\n", "\t# why\n\t\n"),
        CLEAN.replace("\n", "\r\n"),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")),
        f"# été\n{CLEAN}".encode("cp1252"),
        f"---\n{CLEAN}task:\nevaluation: {{}}\n...\n",
        "x-base: &base {lr: 1e-4, sequences: 1}\nmodel: {body: cnn}\ntraining:\n  <<: *base\n  sequences: 5e5\n",
        f"x-note: |\n  pasted\n  \xa0text\n{CLEAN}",
        json.dumps({"model": {"body": "cnn"}, "training": {"lr": 1e-4, "sequences": 500000}}, indent="\t"),
    ],
)
def test_spellings_read_as_the_clean_file(file, content):
    assert load_recipe(file(content)) == load_recipe({"model": {"body": "cnn"}, "training": {"lr": 1e-4}})


@pytest.mark.parametrize(
    ("content", "start", "fix"),
    [
        ("model:\n  widht: 3", "2: model.widht: unknown key", "`width`"),
        ("lr: 3", "1: lr: unknown key", "under `training:`"),
        ("model:\n  width: 8\n  width: 16", "3: model.width: is given twice", "line 2"),
        ("model:\n\twidth: 8", "2: is indented with a tab", "spaces"),
        ("model:\n  width:\xa08\n  heads: 2", "2: holds a non-breaking", "plain"),
        ("model:\n\xa0\xa0width: 8", "2: holds a non-breaking", "plain"),
        ("task:\n\u2003\u2003seed: 8", "2: holds a non-breaking", "plain"),
        ("```yaml\nseed: 1\n```", "1: is a Markdown fence", "Remove"),
        ('{\n// why\n"seed": 1}', "2: is a comment in another language", "#"),
        ("training:\n  lr: {min: 2, max: 1}", "2: training.lr: min, 2, is above max", "Swap"),
        ("training:\n  lr: {min: 0, max: 1, log: true}", "2: training.lr: a log range cannot touch zero", "Raise"),
        ("training:\n  lr: {low: 1, high: 2}", "2: training.lr", "{min: 1, max: 2}"),
        ("training:\n  lr: {distribution: log_uniform_values, min: 1, max: 2}", "2: training.lr", "log: true"),
        ("training:\n  lr: 0,3", "2: training.lr: '0,3' has a decimal comma", "0.3"),
        ("curriculum:\n  lambdas: [0,3, 0,1]", "2: curriculum.lambdas: `0,3` looks like a decimal comma", "0.3"),
        ("training:\n  lr: {min: 0,1, max: 1}", "2: training.lr: `0,1` looks like a decimal comma", "0.1"),
        ("model:\n  width: [16, 32]", "2: model.width: needs one number", "{values: [16, 32]}"),
        ("model:\n  body: [cnn, transformer]", "2: model.body", "{values: "),
        ("model:\n  body: transfomer", "2: model.body", "Did you mean transformer"),
        ("curriculum:\n  lambdas: [9, 1e-4]", "2: curriculum.lambdas.0: λ = 9 is above", "raise sigma_max"),
        ("curriculum:\n  start: {values: [1, 9]}", "2: curriculum.start: λ = 9 is above", "Lower"),
        ("curriculum:\n  lambdas: [1, 1e-4]\n  iterations: [1]", "3: curriculum.iterations: has 1 values", "each"),
        ("curriculum:\n  lambdas: [1]\n  windows: 2", "2: curriculum.lambdas: cannot stand beside", "Keep one"),
        ("curriculum:\n  end: 9", "2: curriculum.end: λ = 9 is above", "Lower"),
        ("curriculum:\n  last_share: 1", "2: curriculum.last_share: must be below 1", "is 1"),
        ("training:\n  optimizer: saop", "2: training.optimizer: needs adam", "Did you mean soap"),
        ("training:\n  optimizer: opt.Mine", "2: training.optimizer: needs adam", "torch.optim:SGD"),
        ("training:\n  optimizer: [adam, soap]", "2: training.optimizer: needs one name", "{values: "),
        ("training:\n  betas: [0.9, 1]", "2: training.betas.1: must be below 1", "is 1"),
        ("training:\n  optimizer_args: {lr: 1}", "2: training.optimizer_args.lr: is set by", "training.lr"),
        ("training:\n  optimizer: soap\n  optimizer_args: {f: 1}", "3: training.optimizer_args.f: is not", "takes"),
        ("sweep:\n  name: été".encode("cp1252"), "2: sweep.name: holds a character that cannot", "UTF-8"),
        ("seed: 1 # λ\nsweep:\n  name: é".encode() + b"\xff", "3: sweep.name: holds a character", "UTF-8"),
        ("seed: &a [*a]", "1: is nested deeper", "20 levels"),
        ("seed: 1\n---\nseed: 2", "3: holds a second document", "Remove"),
        ("training:\n  lr: .nan", "2: training.lr", "finite"),
        ("sweep:\n  name: ../up", "2: sweep.name: '../up' is a path", "--runs"),
        ("task:\n  dim: {values: [2, 3]}", "2: task.dim: cannot be a range", "fixed"),
        ("sweep: {sampler: grid}\ntraining:\n  lr: {min: 1, max: 2}", "3: training.lr: is continuous", "step"),
        ("sweep:\n  objective: [accuracy, flops]\n  pruning: asha", "3: sweep.pruning", "none"),
        ("model:\n  width: 30", "2: model.width: 30 is not divisible", "Change"),
        ("sweep:\n  start_from: [{model.width: 8}]", "2: sweep.start_from.0.model.width: is not searched", "Remove"),
        ("seed: !!python/object/apply:os.getpid []", "1: the tag", "plain value"),
        ("curriculum:\n  windows: 1001", "2: curriculum.windows: must be at most 1000", "1001"),
        ("training:\n  sequences: 1e11", "2: training.sequences: needs about", "reuse_data: false"),
        ("seed: " + "[" * 50 + "]" * 50, "1: is nested deeper", "20 levels"),
    ],
)
def test_a_mistake_gets_file_line_key_cause_and_fix(file, content, start, fix):
    path = file(content)
    message = refusal(path)
    assert message.startswith(f"{path}:{start}")
    assert fix in message


def test_one_bad_byte_in_a_comment_garbles_nothing_else(file):
    assert load_space(file("sweep: {name: été}  # ".encode() + b"\xe9")).sweep.name == "été"


def test_all_mistakes_come_at_once(file):
    message = refusal(file("model:\n  widht: 3\n  layers: 0\ntraining:\n  lr: x\n  lr: 2\ntask: {mu: [2, 1]}\n"))
    assert [line.split(":")[1] for line in message.splitlines()] == ["2", "3", "5", "6", "7"]


def test_a_file_that_is_too_large_or_expands_too_far_is_refused(file):
    assert "256 KiB" in refusal(file("#" * 300_000))
    levels = []
    for level in range(12):
        item = f"*a{level - 1}" if level else "1"
        levels.append(f"x-{level}: &a{level} [{', '.join([item] * 10)}]")
    assert "50,000 values" in refusal(file("\n".join(levels)))


def test_a_recipe_takes_no_range(file):
    assert ":2: model.width: is a range" in refusal(file("model:\n  width: {values: [4, 8]}"), load=load_recipe)


def test_a_target_too_fine_for_the_dtype_or_never_reached_gets_a_warning():
    assert "finer than float32" in load_recipe({"task": {"sigma_min": 1e-8}, "curriculum": {"windows": 2}})[1][0]
    assert load_recipe({"task": {"sigma_min": 1e-8, "dtype": "float64"}, "curriculum": {"windows": 2}})[1] == []
    assert "never reaches the target" in load_recipe({"curriculum": {"lambdas": [1, 0.1]}})[1][0]


def test_overrides_reach_list_items_and_drop_the_other_spelling():
    listed = {"curriculum": {"lambdas": [1, {"values": [0.3, 0.1]}, 1e-4], "iterations": 3}}
    assert list(load_space(listed).ranges) == ["curriculum.lambdas.1"]
    assert load_recipe(listed, ["curriculum.lambdas.1=2e-2"])[0].curriculum.lambdas == [1, 0.02, 1e-4]
    recipe, _ = load_recipe(listed, ["curriculum.windows=2", "curriculum.total_iterations=10"])
    assert [(w.dials["lambda"], w.steps / recipe.step_unit) for w in schedule.resolve(recipe)] == [(1, 5), (1e-4, 5)]
    assert refusal({}, ["model.widht=3"]).startswith("--set: model.widht")


def test_a_ranges_type_comes_from_the_schema():
    ranges = load_space({"training": {"lr": {"min": 1, "max": 2}, "batch_size": {"min": 1.0, "max": "3e0"}}}).ranges
    assert ranges["training.lr"].size is None
    assert [ranges["training.batch_size"].at(k) for k in range(3)] == [1, 2, 3]
    stepped = load_space({"training": {"lr_coupling": {"min": 0.5, "max": 0.9, "step": 0.1}}})
    assert [stepped.point(k)["training.lr_coupling"] for k in range(stepped.size)] == [0.5, 0.6, 0.7, 0.8, 0.9]


def test_the_optimiser_is_searchable():
    training = {
        "optimizer": {"values": ["Adam", "torch.optim:SGD"]},
        "betas": [{"values": [0.8, 0.9]}, 0.95],
        "optimizer_args": {"momentum": {"min": 0, "max": 1, "step": 0.5}},
    }
    space = load_space({"training": training})
    last = space.recipe_at(space.point(space.size - 1)).training
    assert (space.size, space.recipe_at({}).training.optimizer) == (12, "adam")
    assert (last.optimizer, last.betas, last.optimizer_args) == ("torch.optim:SGD", [0.9, 0.95], {"momentum": 1})


def test_only_a_different_search_is_a_difference(file):
    space = load_space(file("model:\n  width: {values: [4, 8]}\n  layers: {min: 1, max: 2}"))
    same = "# hi\nsweep: {trials: 9, resources: {cpus: 2}}\nmodel: {layers: {max: 2, min: 1}, width: {values: [4, 8]}}"
    assert space.differences(load_space(file(same))) == {}
    assert list(space.differences(load_space(file(same.replace("max: 2", "max: 3"))))) == ["model.layers"]


@pytest.mark.parametrize(
    "path",
    [path for folder in ("search_spaces", "recipes", "benchmarks/spaces") for path in (ROOT / folder).glob("*.yaml")],
    ids=lambda path: f"{path.parent.name}/{path.name}",
)
def test_shipped_files_load_and_survive_writing(file, path):
    space = load_space(path)
    assert space.warnings == []
    assert bool(space.ranges) == (path.parent.name != "recipes")
    assert load_space(file(to_yaml(space.to_dict()))).to_dict() == space.to_dict()
