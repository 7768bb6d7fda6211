"""A real Lightning `Trainer` trains exactly the schedule that it follows."""

import pytest
import torch
from integrations import scripts
from integrations.scripts import DIFFICULTY, LENGTH, LENGTHS, RATES, SHARE, Updates, examples, lightning_module, search
from torch.utils.data import DataLoader

from sortsweep import Schedule
from sortsweep.errors import BadInput
from sortsweep.loop import Paused

lightning = pytest.importorskip("lightning.pytorch")
pytestmark = pytest.mark.thorough
from sortsweep.integrations.lightning import Curriculum  # noqa: E402

QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def prefetching():
    return DataLoader(examples(), 2, shuffle=True, num_workers=2, persistent_workers=True, prefetch_factor=4)


def trainer_with(*callbacks, **settings):
    saves = any(isinstance(callback, lightning.callbacks.ModelCheckpoint) for callback in callbacks)
    return lightning.Trainer(
        callbacks=list(callbacks), enable_checkpointing=saves, **{"max_steps": 12} | QUIET | settings
    )


def documented_search(folder, watcher=None, **settings):
    def train(run):
        loaders = prefetching(), DataLoader(examples(), 16)
        scripts.documented("train_with_lightning")(run, lightning_module, *loaders, DIFFICULTY, **QUIET, **settings)

    return search(train, SHARE, folder, watcher)


def length_search(folder, saver, checkpoint=None, **settings):
    def train(run):
        curriculum = Curriculum(run, transform=scripts.crop)
        trainer = trainer_with(curriculum, saver, **{"accumulate_grad_batches": 2} | settings)
        loaders = curriculum.loader(prefetching()), DataLoader(examples(), 16)
        trainer.fit(lightning_module(run.lr), *loaders, ckpt_path=checkpoint)

    return search(train, LENGTH, folder)


def saver_in(folder, **when):
    return lightning.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, **when)


@pytest.mark.parametrize("settings", [{}, {"val_check_interval": 5}, {"check_val_every_n_epoch": 3, "max_epochs": 9}])
def test_accumulation_gives_every_update_and_the_whole_curve_and_windows_close_behind_them(settings, tmp_path):
    with Updates() as updates:
        watcher = documented_search(tmp_path, accumulate_grad_batches=2, **settings)
    assert updates.examples == scripts.paced(SHARE, 4)
    assert updates.rates == pytest.approx(RATES)
    assert watcher.updates_by_window == [3, 7, 12]
    losses = watcher.scores("val_loss")
    assert losses == sorted(set(losses), reverse=True)


@pytest.mark.parametrize(
    ("start", "when"),
    [
        (5, {"every_n_train_steps": 1}),
        (6, {"every_n_train_steps": 1}),
        (12, {"every_n_train_steps": 1}),
        (6, {"save_on_train_epoch_end": False}),
        (12, {}),
    ],
)
def test_a_resumed_search_goes_on_where_it_was_and_ends_with_the_same_score(start, when, tmp_path):
    with Updates() as whole:
        first = length_search(tmp_path, saver_in(tmp_path, **when))
    with Updates() as rest:
        second = length_search(tmp_path, saver_in(tmp_path / "again", **when), tmp_path / f"step={start}.ckpt")
    assert whole.lengths == LENGTHS
    assert (rest.lengths, rest.examples, rest.rates) == (LENGTHS[start:], whole.examples[start:], whole.rates[start:])
    later = min(start // 2, 5)
    assert second.scores("val_loss")[later:] == pytest.approx(first.scores("val_loss")[later:])
    assert not (tmp_path / "again/step=0.ckpt").exists()


def test_a_checkpoint_from_the_middle_of_an_update_resumes_there(tmp_path):
    with Updates() as whole:
        length_search(tmp_path, saver_in(tmp_path, save_on_train_epoch_end=False), val_check_interval=11)
    with Updates() as rest:
        length_search(tmp_path, saver_in(tmp_path / "again"), tmp_path / "step=5.ckpt")
    assert rest.lengths == LENGTHS[5:]
    assert rest.examples == [whole.examples[5][2:], *whole.examples[6:]]


def test_resuming_with_other_accumulation_is_refused(tmp_path):
    length_search(tmp_path, saver_in(tmp_path, every_n_train_steps=5))
    with pytest.raises(BadInput, match="at step 10, but the trainer has made 5"):
        length_search(tmp_path, saver_in(tmp_path / "again"), tmp_path / "step=5.ckpt", accumulate_grad_batches=1)


def test_a_data_module_follows_a_schedule():
    curriculum = Curriculum(Schedule.load(LENGTH), batch_transform=scripts.crop_batch)

    class Data(lightning.LightningDataModule):
        def train_dataloader(self):
            return curriculum.loader(prefetching())

    with Updates() as updates:
        trainer_with(curriculum).fit(lightning_module(), datamodule=Data())
    assert updates.lengths == LENGTHS


def test_pruning_stops_the_training(tmp_path):
    class Pruner(scripts.Watcher):
        def report(self, window, tests=()):
            raise Paused

    with Updates() as updates, pytest.raises(Paused):
        documented_search(tmp_path, Pruner())
    assert len(updates.rates) == 3


def test_a_later_validation_is_not_reported(tmp_path):
    def train(run):
        curriculum = Curriculum(run, difficulty=DIFFICULTY)
        trainer = trainer_with(curriculum)
        module = lightning_module(run.lr)
        trainer.fit(module, curriculum.loader(DataLoader(examples(), 2)), DataLoader(examples(), 16))
        torch.nn.init.constant_(module.model.embedding.weight, torch.nan)
        trainer.validate(module, DataLoader(examples(), 16), verbose=False)

    assert all(search(train, SHARE, tmp_path).scores("val_loss"))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"max_steps": -1}, "max_steps is -1, but the schedule has 12"),
        ({"limit_train_batches": 0.5}, "limit_train_batches"),
        ({"val_check_interval": {"minutes": 5}}, "in batches, not time"),
    ],
)
def test_a_trainer_that_would_train_another_curriculum_is_refused(settings, cause, tmp_path):
    with pytest.raises(BadInput, match=cause):
        length_search(tmp_path, saver_in(tmp_path), **settings)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ("no callback", "callbacks=\\[curriculum\\]"),
        ("own loader", "curriculum.loader"),
        ("epoch", '"interval": "step"'),
    ],
)
def test_a_missing_piece_is_named(mistake, cause):
    curriculum = Curriculum(Schedule.load(SHARE), difficulty=DIFFICULTY)
    trainer = trainer_with() if mistake == "no callback" else trainer_with(curriculum)
    loader = DataLoader(examples(), 2)
    module = lightning_module(interval="epoch" if mistake == "epoch" else "step")
    with pytest.raises(BadInput, match=cause):
        trainer.fit(module, loader if mistake == "own loader" else curriculum.loader(loader))


def test_two_optimisers_are_refused():
    class Adversaries(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.automatic_optimization = False
            self.parts = torch.nn.ModuleList([scripts.Model(), scripts.Model()])

        def training_step(self, batch):
            for optimizer in self.optimizers():
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.SGD(part.parameters()) for part in self.parts]

    curriculum = Curriculum(Schedule.load(SHARE), difficulty=DIFFICULTY)
    with pytest.raises(BadInput, match="Use one optimiser"):
        trainer_with(curriculum).fit(Adversaries(), curriculum.loader(DataLoader(examples(), 2)))


@pytest.mark.slow
def test_two_processes_share_each_step_in_order_and_resume(tmp_path):
    scripts.check_two_processes(*scripts.two_processes("lightning", None, tmp_path), "val_loss", start=0)
    resumed = scripts.two_processes("lightning", tmp_path / "step=5.ckpt", tmp_path)
    scripts.check_two_processes(*resumed, "val_loss", start=5)
