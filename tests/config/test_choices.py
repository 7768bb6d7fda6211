"""Ranges within a choice, and ties that have nothing to follow."""

import json

import optuna
import pytest
from support import TINY

from sortsweep.config.choices import shown_params
from sortsweep.config.loading import load_space
from sortsweep.config.problems import ConfigError
from sortsweep.config.yaml_io import to_yaml
from sortsweep.search.distributions import decode, distributions, encode
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.upgrade import STORED_SPACE_HEADER, VERSION_0_1_HEADER

BASE = TINY | {"model": {"factory": "nets.py:build", "source": "pass"}}
NET = "model.args.net={values: [{kind: mlp, hidden: {min: 4, max: 16}}, {kind: conv}]}"
HIDDEN = "model.args.net.values.0.hidden"


def nets_of_the_grid(space):
    points = [space.point(index) for index in range(space.size)]
    assert all(list(point) == list(space.ranges) for point in points)
    return [space.recipe_at(point).model.args["net"] for point in points]


def test_a_grid_has_each_value_once():
    space = load_space(BASE, [NET, "sweep.sampler=grid"])
    assert list(space.ranges) == ["model.args.net", HIDDEN]
    assert space.trials == 14
    assert nets_of_the_grid(space) == [*({"kind": "mlp", "hidden": size} for size in range(4, 17)), {"kind": "conv"}]
    assert space.recipe_at({}).model.args["net"] == {"kind": "mlp", "hidden": 4}


def test_choices_nest_and_options_may_be_lists_or_ranges():
    inner = "{values: [x, {n: {min: 1, max: 2}}]}"
    space = load_space(BASE, [f"model.args.net={{values: [{{min: 7, max: 8}}, [0, {inner}], {{n: {inner}}}]}}"])
    inner_values = ["x", {"n": 1}, {"n": 2}]
    expected = [7, 8, *([0, value] for value in inner_values), *({"n": value} for value in inner_values)]
    assert nets_of_the_grid(space) == expected
    for net in expected:
        started = load_space(space.to_dict(), {"sweep.start_from": [{"model.args.net": net}]})
        assert started.recipe_at(started.sweep.start_from[0]).model.args["net"] == net


def test_optuna_samples_the_inner_range_and_a_point_is_shown_filled_in():
    space = load_space(BASE, [NET, "model.args.twin={same_as: model.args.net}"])
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    nets = set()
    for _ in range(20):
        sampled = study.ask(distributions(space.ranges)).params
        params = decode(space.ranges, sampled)
        assert encode(space.ranges, params) == sampled
        args = space.recipe_at(params).model.args
        assert args["net"] in ({"kind": "conv"}, {"kind": "mlp", "hidden": params[HIDDEN]})
        assert args["twin"] == args["net"]
        assert shown_params(params, space.recipe_at(params)) == {"model.args.net": args["net"]}
        nets.add(json.dumps(args["net"]))
    assert len(nets) > 4


@pytest.mark.parametrize(
    ("point", "net", "fixed_keys"),
    [
        ({"model.args.net": {"kind": "mlp", "hidden": 8}}, {"kind": "mlp", "hidden": 8}, 2),
        ({HIDDEN: 8}, {"kind": "mlp", "hidden": 8}, 2),
        ({"model.args.net": {"kind": "mlp"}}, {"kind": "mlp", "hidden": 4}, 1),
        ({"model.args.net": {"kind": "conv"}}, {"kind": "conv"}, 1),
    ],
)
def test_a_start_point_survives_being_stored(point, net, fixed_keys, tmp_path):
    space = load_space(BASE, [NET, f"sweep.start_from=[{json.dumps(point)}]"])
    folder = SweepFolder(tmp_path)
    assert folder.adopt(space) == []
    stored = load_space(folder.space_file)
    assert (stored.ranges, stored.differences(space)) == (space.ranges, {})
    [params] = stored.sweep.start_from
    assert (stored.recipe_at(params).model.args["net"], len(params)) == (net, fixed_keys)


@pytest.mark.parametrize("comment", [VERSION_0_1_HEADER, STORED_SPACE_HEADER])
def test_a_space_that_a_release_stored_keeps_its_options_as_constants(comment, tmp_path):
    searching = load_space(BASE, [NET])
    written = {name: value for name, value in searching.to_dict().items() if not name.startswith("x-")}
    folder = SweepFolder(tmp_path)
    folder.space_file.write_text(to_yaml(written, comment))
    for _ in range(2):
        stored = load_space(folder.space_file)
        assert folder.adopt(stored) == []
        assert nets_of_the_grid(stored) == [{"kind": "mlp", "hidden": {"min": 4, "max": 16}}, {"kind": "conv"}]
    assert list(stored.differences(searching)) == [HIDDEN]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([f"{HIDDEN}.min=20"], f"{HIDDEN}: min, 20, is above max, 16"),
        ([f"{HIDDEN}.min=0.5", "sweep.sampler=grid"], f"{HIDDEN}: is continuous"),
        ([f"{HIDDEN}={{same_as: training.batch_size}}"], "stands within `values`"),
        ([f"model.args.other={{same_as: {HIDDEN}}}"], "follows a part of the range"),
        (["sweep.start_from=[{model.args.net: {kind: mlp, hidden: 99}}]"], "is outside"),
        ([f"sweep.start_from=[{{model.args.net: {{kind: conv}}, {HIDDEN}: 8}}]"], "needs another value"),
        (["training.clip={same_as: zz}", "zz={values: [1]}"], "follows 'zz', which is no key"),
        (["training.clip={same_as: model.zz}", "model.zz={values: [1]}"], "follows 'model.zz', which is no key"),
        (["training.clip={same_as: training.lr.min}", "training.lr={min: 1, max: 2}"], "follows a part of the range"),
        (["model.args.other={same_as: model.args}"], "of which it is a part"),
        (["model.layers={same_as: training.lr}", "training.lr={min: 1, max: 2}"], "which takes fractions"),
        (
            ["training.betas=[{same_as: model.width, times: 0.01}, {min: 2}]", "model.width={values: [8, 16]}"],
            "training.betas.1: is not a whole range",
        ),
    ],
)
def test_a_mistake_gets_a_message(overrides, message):
    with pytest.raises(ConfigError) as error:
        load_space(BASE, [NET, *overrides])
    assert message in str(error.value)
