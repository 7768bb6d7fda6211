"""`follow`: make a Hugging Face `Trainer` train a schedule, and report its evaluations to a search."""

import weakref
from numbers import Real
from typing import Any

from torch.utils.data import DataLoader
from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from sortsweep.errors import BadInput
from sortsweep.integrations.pytorch import Transform, batch_size_of, require_max_steps
from sortsweep.run import Run
from sortsweep.schedule import Schedule

_NOT_SCORES = ("epoch", "_runtime", "_per_second", "_model_preparation_time")


def follow(
    trainer: Trainer,
    source: Run | Schedule,
    *,
    difficulty: Any = None,
    transform: Transform | None = None,
    batch_transform: Transform | None = None,
) -> None:
    """Make `trainer.train()` take one optimiser step for each step of a schedule. The rate curve stays the trainer's.

    Args:
        trainer: A trainer whose `max_steps` is the schedule's length.
        source: A schedule, or a run. For a run, the trainer evaluates at the end of each window and reports the scores.
        difficulty: One number for each training example, for the dial `share`. Larger is harder.
        transform: Is called as `transform(example, **dials)` with each dial but `share`, and returns the example.
        batch_transform: The same for a whole batch, after the data collator.
    """
    schedule = source.schedule if isinstance(source, Run) else source
    # A cycle would keep a finished trainer alive, and its model and persistent workers with it.
    trainer = weakref.proxy(trainer)

    def get_train_dataloader() -> DataLoader[Any]:
        args = trainer.args
        require_max_steps(args.max_steps, schedule)
        if args.ignore_data_skip:
            raise BadInput("ignore_data_skip would begin the curriculum again when the training resumes. Remove it")
        own_loader = trainer.__class__.get_train_dataloader(trainer)
        # This loader has the batches of all processes, and `prepare` deals them out in turn.
        loader = schedule.loader(
            own_loader,
            difficulty=difficulty,
            transform=transform,
            batch_transform=batch_transform,
            accumulation=trainer.get_total_train_batch_size(args) // batch_size_of(own_loader),
            place=(0, 1),
        )
        prepared = trainer.accelerator.prepare(loader)
        if len(prepared) != len(schedule) * args.gradient_accumulation_steps:
            raise BadInput("each process needs whole batches of the trainer's batch size. Turn `split_batches` off")
        return prepared

    if "get_train_dataloader" in vars(trainer):
        raise BadInput("this trainer already follows a schedule. Make a new trainer for each training")
    trainer.get_train_dataloader = get_train_dataloader
    if isinstance(source, Run):
        trainer.add_callback(_Reporter(trainer, source))


class _Reporter(TrainerCallback):
    """Tells a run how far the training has come, and its scores at the end of each window."""

    def __init__(self, trainer: Trainer, run: Run) -> None:
        self._trainer = trainer
        self._run = run
        self._ends = {window.first_step + window.steps for window in run.schedule.windows}

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        # A training that resumes after its last step takes no more, and still owes its final scores.
        if state.global_step == args.max_steps and self._trainer.eval_dataset is not None:
            self._trainer.evaluate()

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        self._run.note_step(self._run.schedule[state.global_step])

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any) -> None:
        if state.global_step in self._ends and self._trainer.eval_dataset is not None:
            control.should_evaluate = True

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **given: Any) -> None:
        # An evaluation after the training may be of the test set, which a search must not see.
        if self._trainer.is_in_train and state.global_step in self._ends:
            scores = {
                name: value
                for name, value in given["metrics"].items()
                if isinstance(value, Real) and not name.endswith(_NOT_SCORES)
            }
            self._run.report(scores, step=state.global_step - 1)
