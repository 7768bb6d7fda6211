"""`Curriculum`: make a Lightning `Trainer` train a schedule, and report its validations to a search."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch.utils.data import DataLoader

from sortsweep.errors import BadInput
from sortsweep.integrations.pytorch import Transform, require_max_steps
from sortsweep.run import Run
from sortsweep.schedule import Schedule


class Curriculum(Callback):
    """Makes `trainer.fit` take one optimiser step for each step of a schedule. The rate curve stays the module's.

        curriculum = Curriculum(run, transform=crop)
        trainer = Trainer(max_steps=len(run.schedule), callbacks=[curriculum])
        trainer.fit(module, curriculum.loader(train_loader), validation_loader)

    Args:
        source: A schedule, or a run. For a run, the trainer validates at the end of each window and reports the scores.
        difficulty: One number for each training example, for the dial `share`. Larger is harder.
        transform: Is called as `transform(example, **dials)` with each dial but `share`, and returns the example.
        batch_transform: The same for a whole batch, after the collate function.
    """

    def __init__(
        self,
        source: Run | Schedule,
        *,
        difficulty: Any = None,
        transform: Transform | None = None,
        batch_transform: Transform | None = None,
    ) -> None:
        self.run = source if isinstance(source, Run) else None
        self.schedule = source.schedule if isinstance(source, Run) else source
        self.options = {"difficulty": difficulty, "transform": transform, "batch_transform": batch_transform}
        self._ends = {window.first_step + window.steps for window in self.schedule.windows}
        self._steps_to_report: int | None = None
        """The number of trained steps, while the validation at the end of a window is due."""

    def loader(self, loader: DataLoader[Any]) -> "_Loader":
        """Return the loader to train on, made from yours. Pass it to `fit`, or return it from `train_dataloader`."""
        return _Loader(self, loader)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            require_max_steps(trainer.max_steps, self.schedule)
            self.trainer = trainer
            # The whole schedule is one epoch, which would otherwise have no validation.
            trainer.check_val_every_n_epoch = 1

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self.run and trainer.training and checkpoint["global_step"] == len(self.schedule):
            self._steps_to_report = len(self.schedule)

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # A training that resumes after its last step takes no more, and still owes its final scores.
        if self._steps_to_report and trainer.enable_validation:
            trainer.validating = True
            trainer.fit_loop.epoch_loop.val_loop.run()
            trainer.training = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        loader = trainer.train_dataloader
        if not (isinstance(loader, _Loader) and loader.curriculum is self):
            raise BadInput("the trainer's loader does not follow the schedule. Train on `curriculum.loader(loader)`")
        if trainer.num_training_batches != len(loader):
            raise BadInput("limit_train_batches or overfit_batches would cut the curriculum short. Remove it")
        if pl_module.automatic_optimization and any(c.interval == "epoch" for c in trainer.lr_scheduler_configs):
            raise BadInput(
                "the whole schedule is one epoch, so a scheduler that steps by epoch would never change the rate. "
                'Give it "interval": "step"'
            )
        if self.run and trainer.val_check_batch is None:
            raise BadInput("a search validates at the end of each window. Give val_check_interval in batches, not time")
        self._own_interval = trainer.val_check_batch

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        number = batch_idx // trainer.accumulate_grad_batches
        if number != trainer.global_step:
            raise BadInput(
                f"the schedule is at step {number}, but the trainer has made {trainer.global_step} optimiser steps. "
                "Use one optimiser, and keep accumulate_grad_batches the same, also when resuming"
            )
        if self.run:
            self.run.note_step(self.schedule[number])

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        steps, pending_batches = divmod(batch_idx + 1, trainer.accumulate_grad_batches)
        is_due = self.run and steps in self._ends and not pending_batches
        self._steps_to_report = steps if is_due else None
        # Lightning validates when this divides the number of batches so far.
        trainer.val_check_batch = 1 if is_due else self._own_interval

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        steps, self._steps_to_report = self._steps_to_report, None
        if self.run and steps:
            self.run.report(trainer.callback_metrics, step=steps - 1)


class _Loader:
    """The schedule's batches for one process. It is no `DataLoader`, so Lightning gives it no shuffling sampler."""

    def __init__(self, curriculum: Curriculum, own_loader: DataLoader[Any]) -> None:
        self.curriculum = curriculum
        self.own_loader = own_loader
        self.worker_init_fn = own_loader.worker_init_fn
        """Lightning sets this after `seed_everything(workers=True)`."""

    def __len__(self) -> int:
        """Return the full length even on a resume, since Lightning counts the earlier batches too."""
        if not hasattr(self.curriculum, "trainer"):
            raise BadInput("the curriculum is not among the trainer's callbacks. Pass callbacks=[curriculum]")
        return len(self.curriculum.schedule) * self.curriculum.trainer.accumulate_grad_batches

    def __iter__(self) -> Iterator[Any]:
        # Lightning may call `iter` before it has restored a checkpoint. A generator waits for the first `next`.
        trainer = self.curriculum.trainer
        trained_batches = trainer.fit_loop.epoch_loop.batch_progress.current.ready
        start, pending_batches = divmod(trained_batches, trainer.accumulate_grad_batches)
        group = trainer.distributed_sampler_kwargs or {"rank": 0, "num_replicas": 1}
        loader = self.curriculum.schedule.loader(
            self.own_loader,
            accumulation=trainer.accumulate_grad_batches,
            start=start,
            place=(group["rank"], group["num_replicas"]),
            **self.curriculum.options,
        )
        loader.worker_init_fn = self.worker_init_fn
        yield from islice(loader, pending_batches, None)

    def state_dict(self) -> dict[str, Any]:
        """Return no state, since the trainer has it. Without this pair of methods, Lightning warns on a resume."""
        return {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Restore nothing."""
