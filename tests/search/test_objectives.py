"""The objective decides everywhere, for a task with named dials. The study is real, and the scores are made up."""

import math

import pytest
from support import TINY, Heard, tiny

from sortsweep.config import schedule
from sortsweep.config.loading import load_recipe, load_space
from sortsweep.config.objective import Objective
from sortsweep.runner.status import sweep_status
from sortsweep.search import analysis, baselines, ranking
from sortsweep.search.confirmation import Comparison
from sortsweep.search.job_queue import JobQueue
from sortsweep.search.proposers import ListProposer, SearchProposer
from sortsweep.search.study import Study, read_trials
from sortsweep.search.sweep_folder import SweepFolder
from sortsweep.search.trial import Job, Proposal, Trial
from sortsweep.store.windows import WindowResult
from sortsweep.trainer.model import build_model
from sortsweep.trainer.preflight import build_problem
from sortsweep.trainer.saved import save_model
from sortsweep.utils import files

CODE = {"factory": "code.py:build", "source": "build = None"}
DIGITS = {
    "task": {**CODE, "dials": {"digits": {"easy": 1, "target": 6}}},
    "model": CODE,
    "curriculum": {"windows": 4, "total_steps": 400},
}
SHARE = {"task.dials": {"share": {"easy": 0.25, "target": 1}}}


def run_queue(queue, scores_of):
    """Finish every job. `scores_of(job)` gives the scores of all its windows, or None if it diverges."""
    for job in iter(queue.next_job, None):
        scores = scores_of(job)
        if scores is None:
            queue.finish(job, "failed", reason="diverged", diverged=True)
        steps = 0
        for number, window in enumerate(job.plan, start=1):
            if job.state != "running":
                break
            steps += window.steps
            metrics = {**scores, "parameters": 1, "flops": steps}
            result = WindowResult(number, "", window.dials, 1, window.steps, steps, metrics, scores, 0, 0, False)
            queue.window_done(job, result, tests=[scores])


def search(path, overrides, scores_of, **options):
    """Run a sweep, and return its folder and what it said."""
    space = load_space(DIGITS, overrides)
    folder = SweepFolder(path)
    folder.adopt(space)
    listener = Heard()
    with Study.create(path, "digits", space.sweep.objectives) as study:
        proposer = SearchProposer(space, study, **options)
        run_queue(JobQueue(study, proposer, space.sweep, listener, lambda job: None), scores_of)
    return folder, listener.text


def confirm(folder, scores_of, top=1):
    objectives = folder.space.sweep.objectives
    with Study.create(folder.confirmation_folder, "confirm", objectives) as study:

        def run(proposals, label):
            queue = JobQueue(study, ListProposer(proposals, study), folder.space.sweep, Heard(), lambda job: None)
            run_queue(queue, scores_of)
            return [next(job for job in study.jobs.values() if job.proposal == proposal) for proposal in proposals]

        confirmation = Comparison(folder.space, read_trials(folder.path), run, seeds=3).confirm(folder.name, top)
    files.write_json(folder.confirmation_file, confirmation)
    return confirmation


def layers_from(losses):
    return {"model.args.layers": {"values": list(range(len(losses)))}}


def test_a_task_with_only_a_loss_is_ranked_pruned_and_reported_by_it(tmp_path):
    losses = [0.2, 0.3, 0.25, 5.0, 0.1]
    starts = [{"model.args.layers": layers} for layers in range(5)]
    overrides = layers_from(losses) | {"sweep": {"pruning": "median", "start_from": starts}}
    folder, said = search(tmp_path, overrides, lambda job: {"loss": losses[job.recipe.model.args["layers"]]})
    status = sweep_status(folder)
    assert status["objectives"] == ["min:loss"]
    assert status["ranking"] == [4, 0, 2, 1]
    assert status["trials"][3]["state"] == "pruned"
    assert "trial 4: loss 0.1000" in said
    assert status["summary"]["schedule"].startswith(
        "digits = 1 for 100 steps, then 3 for 100, then 4 for 100, then 6 for 100"
    )
    assert status["summary"]["score"].startswith("Validation loss 0.1000")
    assert "accuracy" not in str(status)


def test_the_verdict_is_about_the_objective_and_not_about_the_accuracy(tmp_path):
    def scores_of(job):
        loss = 0.18 if job.uses_curriculum else 0.5
        best_rate = 1e-3 if job.uses_curriculum else 1.25e-4
        loss += abs(math.log(job.recipe.training.lr / best_rate)) / 10
        return {"loss": loss + job.recipe.seed % 1000 / 1000, "accuracy": 0.9}

    folder, _ = search(tmp_path, {}, scores_of)
    confirmation = confirm(folder, scores_of)
    winner, control, even_steps = confirmation["candidates"]
    assert confirmation["objective"] == "min:loss"
    assert winner["scores"] == pytest.approx([0.18, 0.181, 0.182])
    assert winner["accuracies"] == [0.9] * 3
    assert control["recipe"]["training"]["lr"] == 1.25e-4  # The first rates to be tried are all higher.
    assert "better control may exist" not in " ".join(confirmation["verdicts"])
    assert even_steps["name"] == "even steps"
    verdict = sweep_status(folder)["summary"]["verdict"]
    assert verdict.startswith("The curriculum wins. Test loss 0.1810 with a curriculum, against 0.5010 without one.")


def test_a_control_whose_best_rate_is_never_found_is_called_out(tmp_path):
    def scores_of(job):
        return {"loss": job.recipe.training.lr}

    folder, _ = search(tmp_path, {}, scores_of)
    assert "a better control may exist" in " ".join(confirm(folder, scores_of)["verdicts"])


def test_a_seed_that_diverges_counts_as_the_worst_score(tmp_path):
    def scores_of(job):
        if not job.uses_curriculum:
            return None if job.recipe.seed == 1001 else {"loss": 0.5}
        return {"loss": 0.7 if job.name.startswith("even steps") else 0.1}

    folder, _ = search(tmp_path, {}, scores_of)
    control = confirm(folder, scores_of)["candidates"][1]
    assert control["scores"] == [0.5, 0.7, 0.5]
    assert control["diverged"] == 1


def test_a_trial_with_a_diverged_seed_has_no_score_and_ranks_last():
    recipe, _ = load_recipe(DIGITS)

    def job(number, loss):
        metrics = {"loss": loss, "parameters": 1, "flops": 1}
        window = WindowResult(1, "", {"digits": 6}, 1, 1, 1, metrics, {}, 0, 0, False)
        return Job(number, Proposal(recipe), "complete", windows=[window])

    unsteady = Trial([job(0, 0.1), Job(-1, Proposal(recipe, repeats=0), "failed", diverged=True)])
    steady = Trial([job(1, 0.9)])
    assert Objective("min:loss").read(unsteady.metrics) is None
    assert ranking.rank_trials([unsteady, steady], ["min:loss"]) == [steady, unsteady]


@pytest.mark.parametrize(
    ("order", "others"), [("easy_first", ["hard_first", "random"]), ("random", ["easy_first", "hard_first"])]
)
def test_a_dataset_is_also_compared_with_its_other_orders(order, others):
    winner, _ = load_recipe(DIGITS, SHARE | {"curriculum.order": order})
    _, *reordered = baselines.plain_curricula(winner).values()
    assert [recipe.curriculum.order for recipe in reordered] == others
    assert all(schedule.resolve(recipe) == schedule.resolve(winner) for recipe in reordered)


def test_a_point_that_cannot_be_built_costs_no_trial(tmp_path):
    overrides = layers_from(range(8)) | {"sweep.trials": 4}
    folder, _ = search(
        tmp_path, overrides, lambda job: {"loss": 1.0}, can_build=lambda recipe: recipe.model.args["layers"] % 2 == 0
    )
    assert sorted(trial.recipe.model.args["layers"] for trial in folder.trials()) == [0, 2, 4, 6]


def test_a_range_within_a_choice_counts_only_for_the_trials_that_took_its_option(tmp_path):
    options = [{"kind": "mlp", "hidden": {"min": 4, "max": 6}}, {"kind": "conv"}]
    folder, _ = search(tmp_path, {"model.args.net": {"values": options}}, lambda job: {"loss": 1.0})
    trials = folder.trials()
    counted = [trial for trial in trials if analysis.has_effect(folder.space, trial, "model.args.net.values.0.hidden")]
    assert len(trials) == 4
    assert sorted(trial.summary()["params"]["model.args.net"]["hidden"] for trial in counted) == [4, 5, 6]


@pytest.mark.parametrize("objective", ["accuracy", ["accuracy", "flops"]])
def test_every_trial_keeps_to_the_flops_budget_of_its_own_model(tmp_path, objective):
    source = {
        "sweep": {"sampler": "auto", "trials": 9, "objective": objective},
        "model": {"width": {"values": [8, 32]}, "layers": 1},
        "training": {"batch_size": 8, "sequences": 8, "lr": {"min": 1e-3, "max": 1e-2}},
        "curriculum": {"windows": 3, "total_flops": 1e9},
    }
    space = load_space(source)

    def scores_of(job):
        return {"accuracy": job.recipe.model.width / 100}

    with Study.create(tmp_path, "flops", space.sweep.objectives) as study:
        run_queue(JobQueue(study, SearchProposer(space, study), space.sweep, Heard(), lambda job: None), scores_of)
        trials = list(study.trials.values())
    assert len(trials) == 9
    assert {trial.recipe.model.width for trial in trials} == {8, 32}
    assert all(0.99e9 < trial.recipe.preset.training_flops() <= 1e9 for trial in trials)


def test_a_width_that_the_initial_weights_do_not_fit_costs_no_trial(tmp_path):
    save_model(tmp_path / "init.safetensors", build_model(tiny()), tiny())
    searched = {"model.width": {"values": [8, 16]}, "training.lr": {"min": 1e-3, "max": 1e-2}}
    space = load_space(TINY, searched | {"model.init": tmp_path / "init.safetensors", "sweep.trials": 6})
    with Study.create(tmp_path, "init", space.sweep.objectives) as study:
        proposer = SearchProposer(space, study, can_build=lambda recipe: build_problem(recipe) is None)
        run_queue(JobQueue(study, proposer, space.sweep, Heard(), lambda job: None), lambda job: {"accuracy": 0.5})
        assert [trial.recipe.model.width for trial in study.trials.values()] == [8] * 6
