"""What holds alike for a function and for a command."""

import pytest
from own_loops import DIALS, LENGTHS, follow, function, recipe, script

from sortsweep.errors import SortsweepError
from sortsweep.loop import Diverged, Misused

pytestmark = pytest.mark.parametrize("kind", [function, script])
STEPS = "for step in run.schedule:\n    length = step.dials['length']\n"
RATE = {"training": {"lr": 0.01}}


def test_each_window_gets_its_last_report(kind, tmp_path):
    source = f"{STEPS}    run.report({{'loss': step.number, 'length': length, 'flops': 10 * step.number}})"
    seen = follow(tmp_path, recipe(kind(tmp_path, source)))
    assert seen.losses == [1, 3, 5]
    assert [window.metrics["length"] for window in seen.windows] == LENGTHS[::2]
    assert [window.metrics["flops"] for window in seen.windows] == [10, 30, 50]


def test_one_report_at_the_end_is_enough(kind, tmp_path):
    seen = follow(tmp_path, recipe(kind(tmp_path, f"{STEPS}run.report({{'loss': 7}})")))
    assert seen.losses == [None, None, 7]


def test_a_loop_may_follow_the_windows_instead_of_the_steps(kind, tmp_path):
    source = """
        for window in run.schedule.windows:
            run.report({"loss": window.dials["length"]}, step=window.first_step + window.steps - 1)
    """
    assert follow(tmp_path, recipe(kind(tmp_path, source))).losses == LENGTHS[::2]


def test_a_look_at_the_last_step_does_not_end_the_schedule(kind, tmp_path):
    source = f"target = run.schedule[-1].dials['length']\n{STEPS}    run.report({{'loss': target - length}})"
    assert follow(tmp_path, recipe(kind(tmp_path, source))).losses == [14, 12, 0]


@pytest.mark.parametrize("wanted", [False, True])
def test_the_test_set_is_scored_only_when_it_is_wanted(kind, wanted, tmp_path):
    source = f"{STEPS}run.report({{'loss': run.wants_test}})\nrun.report_test({{'loss': 3}})"
    target = {"length": DIALS["length"]["target"]}
    seen = follow(tmp_path, recipe(kind(tmp_path, source)), test_dials=[target] if wanted else [])
    assert seen.losses[-1] == wanted
    assert seen.tests == ([{"dials": target, "loss": 3}] if wanted else [])


def test_the_rate_is_the_peak_and_is_none_unless_the_file_gives_one(kind, tmp_path):
    loop = kind(tmp_path, f"{STEPS}run.report({{'loss': run.lr or -1}})")
    assert follow(tmp_path, recipe(loop, **RATE)).losses[-1] == 0.01
    assert follow(tmp_path, recipe(loop)).losses[-1] == -1


@pytest.mark.parametrize(
    ("source", "sections", "message"),
    [
        ("for step in run.schedule: run.report({'loss': 1})", {}, r'never reads its dials.*step.dials\["length"\]'),
        (f"{STEPS}run.report({{'loss': 1}})", RATE, "never reads `run.lr`"),
        (STEPS, {}, "reported nothing"),
        (f"{STEPS}run.report({{'val_loss': 1}})", {}, "has no 'loss', only val_loss"),
        (f"{STEPS}    if step.number == 3: break\nrun.report({{'loss': 1}})", {}, "stopped before its schedule of 6"),
        (f"{STEPS}    if step.number == 4: run.report({{'loss': 1}})", {}, "did not report after its last step"),
        ("sys.exit(0)", {}, "reported nothing"),
    ],
    ids=["dials", "rate", "silent", "objective", "early", "no final score", "exit"],
)
def test_a_loop_that_breaks_a_rule_is_told_which(kind, source, sections, message, tmp_path):
    with pytest.raises(Misused, match=message):
        follow(tmp_path, recipe(kind(tmp_path, source), **sections))


def test_an_argument_that_the_loop_ignores_is_refused(kind, tmp_path):
    with pytest.raises(Misused, match=r"loop\.args"):
        follow(tmp_path, recipe(kind(tmp_path, f"{STEPS}run.report({{'loss': 1}})", args={"width": 3})))


def test_a_score_of_nan_is_a_divergence(kind, tmp_path):
    with pytest.raises(Diverged, match="window 1"):
        follow(tmp_path, recipe(kind(tmp_path, f"{STEPS}    run.report({{'loss': float('nan')}})")))


@pytest.mark.parametrize("source", ["raise ValueError('too wide')", "sys.exit('too wide')"])
def test_an_error_in_the_loop_fails_only_that_training_and_is_named(kind, source, tmp_path):
    with pytest.raises(SortsweepError, match="too wide") as caught:
        follow(tmp_path, recipe(kind(tmp_path, source)))
    assert not isinstance(caught.value, Misused)
