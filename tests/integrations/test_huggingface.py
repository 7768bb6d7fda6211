"""A real Hugging Face `Trainer` trains exactly the schedule that it follows."""

import multiprocessing

import pytest
import torch
from integrations import scripts
from integrations.scripts import BOTH, DIFFICULTY, LENGTH, LENGTHS, RATES, SHARE, Model, Updates, examples, search

from sortsweep import Schedule
from sortsweep.errors import BadInput, SortsweepError
from sortsweep.loop import Paused

pytest.importorskip("accelerate")
transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.thorough
from sortsweep.integrations.huggingface import follow  # noqa: E402

QUIET = {"use_cpu": True, "disable_tqdm": True, "per_device_train_batch_size": 2}
WORKERS = {"dataloader_num_workers": 2, "dataloader_persistent_workers": True, "dataloader_prefetch_factor": 4}


def trainer_in(folder, train_set=None, eval_set=None, **settings):
    settings = {"max_steps": 12, "learning_rate": scripts.PEAK} | QUIET | settings
    arguments = transformers.TrainingArguments(folder, **settings)
    return transformers.Trainer(Model(), arguments, train_dataset=train_set or examples(), eval_dataset=eval_set)


def documented_search(folder, watcher=None, model=None, **settings):
    def train(run):
        scripts.documented("train_with_trainer")(run, model or Model(), examples(), examples(), **QUIET, **settings)

    return search(train, LENGTH, folder, watcher)


def test_with_accumulation_and_workers_the_curriculum_runs_once_and_windows_close_behind_the_training(tmp_path):
    with Updates() as updates:
        watcher = documented_search(
            tmp_path, gradient_accumulation_steps=2, eval_strategy="steps", eval_steps=3, **WORKERS
        )
    assert updates.lengths == LENGTHS
    assert updates.rates == pytest.approx(RATES)
    assert sorted(index for step in updates.examples for index in step) == list(range(48))
    assert watcher.updates_by_window == [2, 4, 6, 8, 10, 12]
    losses = watcher.scores("eval_loss")
    assert losses == sorted(set(losses), reverse=True)
    assert watcher.windows[-1].metrics.keys() == {"eval_loss", "flops", "parameters"}


def test_a_transformers_model(tmp_path):
    config = transformers.GPT2Config(
        vocab_size=48, n_positions=8, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0
    )
    model = transformers.GPT2LMHeadModel(config)
    lengths = []
    model.transformer.wte.register_forward_pre_hook(
        lambda wte, inputs: lengths.append((wte.training, inputs[0].shape[1]))
    )
    watcher = documented_search(tmp_path, model=model)
    assert [length for training, length in lengths if training] == LENGTHS
    assert {length for training, length in lengths if not training} == {8}
    assert all(watcher.scores("eval_loss"))


@pytest.mark.parametrize("start", [5, 6, 12])
def test_a_resumed_search_goes_on_where_it_was_and_ends_with_the_same_score(start, tmp_path):
    settings = {"gradient_accumulation_steps": 2, "save_steps": start} | WORKERS
    with Updates() as whole:
        first = documented_search(tmp_path, **settings)
    with Updates() as rest:
        second = documented_search(tmp_path, checkpoint=str(tmp_path / f"checkpoint-{start}"), **settings)
    assert (rest.lengths, rest.examples, rest.rates) == (LENGTHS[start:], whole.examples[start:], whole.rates[start:])
    assert second.scores("eval_loss")[-1] == pytest.approx(first.scores("eval_loss")[-1])


def test_a_schedule_paces_the_dataset_and_changes_batches(tmp_path):
    trainer = trainer_in(tmp_path, gradient_accumulation_steps=3)
    follow(trainer, Schedule.load(BOTH), difficulty=DIFFICULTY, batch_transform=scripts.crop_batch)
    with Updates() as updates:
        trainer.train()
    assert (updates.examples, updates.lengths) == (scripts.paced(BOTH, 6), LENGTHS)
    assert {index for step in updates.examples[:4] for index in step} == set(range(36, 48))


def test_pruning_stops_the_training(tmp_path):
    class Pruner(scripts.Watcher):
        def report(self, window, tests=()):
            if window.number == 2:
                raise Paused

    with Updates() as updates, pytest.raises(Paused):
        documented_search(tmp_path, Pruner(), **WORKERS)
    assert updates.lengths == LENGTHS[:4]


def test_each_validation_set_is_reported_and_a_later_evaluation_is_not(tmp_path):
    def train(run):
        trainer = trainer_in(tmp_path, eval_set={"few": examples()[:4], "all": examples()}, learning_rate=run.lr)
        follow(trainer, run, difficulty=DIFFICULTY)
        trainer.train()
        trainer.evaluate(examples(), metric_key_prefix="test")

    scores = search(train, SHARE, tmp_path).windows[-1].metrics
    assert scores.keys() == {"eval_few_loss", "eval_all_loss", "flops", "parameters"}


def test_without_a_validation_set_the_script_reports_for_itself(tmp_path):
    def train(run):
        trainer = trainer_in(tmp_path, learning_rate=run.lr)
        follow(trainer, run, difficulty=DIFFICULTY)
        trainer.train()
        run.report({"reward": 3})

    assert search(train, SHARE, tmp_path).scores("reward") == [None, None, 3]


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(examples())


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"max_steps": -1}, "max_steps is -1, but the schedule has 12"),
        ({"max_steps": 6}, "max_steps is 6"),
        ({"ignore_data_skip": True}, "ignore_data_skip"),
        ({"train_sampling_strategy": "group_by_length"}, "no sampler or grouping"),
        ({"train_set": Stream()}, "a dataset with a length"),
    ],
)
def test_a_trainer_that_would_train_another_curriculum_is_refused(settings, cause, tmp_path):
    trainer = trainer_in(tmp_path, **settings)
    follow(trainer, Schedule.load(SHARE), difficulty=DIFFICULTY)
    with pytest.raises(BadInput, match=cause):
        trainer.train()


def test_a_finished_search_leaves_no_workers(tmp_path):
    before = set(multiprocessing.active_children())
    documented_search(tmp_path, **WORKERS)
    assert set(multiprocessing.active_children()) <= before


def test_a_subclass_keeps_its_own_collate_function(tmp_path):
    class Halving(transformers.Trainer):
        def get_train_dataloader(self):
            self.data_collator = lambda batch: scripts.crop_batch(torch.utils.data.default_collate(batch), 4)
            return super().get_train_dataloader()

    trainer = Halving(Model(), trainer_in(tmp_path).args, train_dataset=examples())
    follow(trainer, Schedule.load(SHARE), difficulty=DIFFICULTY)
    with Updates() as updates:
        trainer.train()
    assert (updates.examples, updates.lengths) == (scripts.paced(SHARE, 2), [4] * 12)


def test_a_trainer_follows_only_one_schedule(tmp_path):
    trainer = trainer_in(tmp_path)
    follow(trainer, Schedule.load(SHARE), difficulty=DIFFICULTY)
    with pytest.raises(BadInput, match="already follows"):
        follow(trainer, Schedule.load(SHARE), difficulty=DIFFICULTY)


def test_a_bare_sampler_is_not_run_twice_under_accumulation(tmp_path):
    trainer = trainer_in(tmp_path, gradient_accumulation_steps=2)
    loader = torch.utils.data.DataLoader(examples(), 2, sampler=Schedule.load(SHARE).sampler(DIFFICULTY, 2))
    trainer.get_train_dataloader = lambda: trainer.accelerator.prepare(loader)
    with pytest.raises(BadInput, match="begin the curriculum again"):
        trainer.train()


@pytest.mark.slow
def test_two_processes_share_each_step_in_order_and_resume(tmp_path):
    scripts.check_two_processes(*scripts.two_processes("trainer", None, tmp_path), "eval_loss", start=0)
    resumed = scripts.two_processes("trainer", tmp_path / "checkpoint-5", tmp_path)
    scripts.check_two_processes(*resumed, "eval_loss", start=5)


@pytest.mark.slow
def test_two_processes_that_split_their_batches_are_refused(tmp_path, capsys):
    with pytest.raises(SortsweepError, match="ended with status 1"):
        scripts.two_processes("splitting-trainer", None, tmp_path)
    assert "Turn `split_batches` off" in capsys.readouterr().out
