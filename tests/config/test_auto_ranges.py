"""`sweep.ranges: auto` gives ranges to the keys that a file leaves out, where they have an effect."""

import pytest
from support import Heard

import sortsweep
from sortsweep.cli import messages
from sortsweep.config import auto_ranges, schedule
from sortsweep.config.loading import load_space
from sortsweep.errors import BadInput

CODE = {"factory": "code.py:build", "source": "build = None"}
AUTO = {"sweep": {"ranges": "auto"}}
DIGITS = {**AUTO, "task": {**CODE, "dials": {"digits": {"easy": 1, "target": 7}}}, "model": CODE}
ALL = {"lr", "windows", "last_share", "curve", "start.digits"}


@pytest.mark.parametrize(
    ("source", "overrides", "searched"),
    [
        (DIGITS, {}, ALL),
        (DIGITS, {"curriculum.total_flops": 1e9}, ALL),
        (DIGITS, {"training.lr": 0.1, "curriculum.start": 2}, {"windows", "last_share", "curve"}),
        (DIGITS, {"curriculum.last_share": None}, ALL - {"last_share"}),
        (DIGITS, {"curriculum.windows": 1}, {"lr"}),
        (DIGITS, {"curriculum.windows": 2}, {"lr", "last_share", "start.digits"}),
        (DIGITS, {"curriculum.dials.digits": [1, 7]}, {"lr", "last_share"}),
        (DIGITS, {"curriculum.steps": 50}, {"lr", "curve", "start.digits"}),
        (DIGITS, {"curriculum.lrs": [1, 1, 1, 1]}, {"last_share", "curve", "start.digits"}),
        (DIGITS, {"task.dials.digits.target": 2}, ALL - {"start.digits"}),
        (DIGITS, {"task.dials.noise": {"easy": 0.0, "target": 1}, "curriculum.start": {"digits": 2}},
         ALL - {"start.digits"} | {"start.noise"}),
        (AUTO, {}, {"lr", "windows", "last_share", "curve", "start"}),
        (AUTO, {"curriculum.lambdas": [1, 1e-4], "curriculum.iterations": [1, 2]}, {"lr"}),
    ],
)  # fmt: skip
def test_only_the_keys_that_are_left_out_and_apply_get_ranges(source, overrides, searched):
    space = load_space(source, overrides)
    assert {key.partition(".")[2] for key in space.ranges} == searched
    assert space.warnings == []
    assert load_space(space.to_dict()).to_dict() == space.to_dict()
    assert "ranges" not in space.to_dict()["sweep"]


@pytest.mark.parametrize(
    ("name", "ends", "expected"),
    [
        ("digits", {"easy": 1, "target": 7}, {"min": 1, "max": 4}),
        ("hints", {"easy": 8, "target": 0}, {"min": 4, "max": 8}),
        ("length", {"easy": 4, "target": 64, "log": True}, {"min": 4, "max": 16, "log": True}),
        ("noise", {"easy": 1000.0, "target": 1001}, {"min": 1000.0, "max": 1000.5}),
        ("share", {"easy": 0.2, "target": 1}, {"min": 0.2, "max": 0.6}),
    ],
)
def test_a_dial_starts_in_the_easier_half_of_its_scale(monkeypatch, name, ends, expected):
    monkeypatch.setattr(auto_ranges, "HARDEST_START", 0.5)
    space = load_space(DIGITS, {"task.dials": {name: ends}})
    assert space.ranges[f"curriculum.start.{name}"].to_dict() == expected


@pytest.mark.parametrize("source", [AUTO, DIGITS])
def test_every_point_has_the_same_budget(source):
    assert len({schedule.total_steps(recipe) for recipe in load_space(source).sample(20)}) == 1


def test_the_sampler_is_auto_unless_the_file_names_one():
    assert load_space(AUTO).sweep.sampler == "auto"
    assert load_space(AUTO, {"sweep.sampler": "random"}).sweep.sampler == "random"
    assert load_space({}).sweep.sampler == "tpe"


def test_check_prints_a_file_of_the_same_sweep(tmp_path):
    (tmp_path / "code.py").write_text("build = None")
    file = tmp_path / "mine.yaml"
    file.write_text(
        "sweep: {ranges: auto}\nmodel: {factory: code.py:build}\n"
        "task: {factory: code.py:build, dials: {noise: {easy: 1.0, target: 1e-3, log: true}}}\n"
    )
    copy = tmp_path / "copy.yaml"
    copy.write_text(messages.check(sortsweep.check(file, {"sweep.trials": 7}), file)[-1])
    assert load_space(copy).to_dict() == load_space(file, {"sweep.trials": 7}).to_dict()
    assert "auto}" not in copy.read_text().replace("sampler: auto", "")


@pytest.mark.parametrize(
    "broken",
    [
        {"curriculum": 3},
        {"task": {"dials": {"digits": {"easy": 0, "target": 4, "log": True}}}},
        {"task": {"dials": [1]}},
        {"task": {"sigma_min": "small"}},
        {"curriculum": {"end": -1}},
        {"curriculum": {"windows": [2], 4: 1}},
        {"sweep": {"ranges": "all"}},
    ],
)
def test_a_mistake_beside_it_is_reported_as_usual(broken):
    with pytest.raises(BadInput):
        load_space(AUTO | broken)


def test_tune_points_to_the_line_if_a_file_has_no_range(tmp_path):
    listener = Heard()
    # The missing optimiser ends the call before anything is trained.
    with pytest.raises(BadInput, match="no module `absent`"):
        sortsweep.tune({"training": {"optimizer": "absent:Lion"}}, runs=tmp_path, listener=listener)
    assert "`sweep: {ranges: auto}`" in listener.text
