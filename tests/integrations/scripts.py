"""Tiny training scripts that note what each update was made of. As a program, this runs one of them under a sweep."""

import json
import os
import re
import sys
from functools import partial
from pathlib import Path

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook

import sortsweep
from sortsweep.config.loading import load_recipe
from sortsweep.loop import Assignment, Observer
from sortsweep.loops.command import CommandLoop
from sortsweep.loops.follower import OwnLoop
from sortsweep.store.windows import MemoryStore

EXAMPLES = 48
DIFFICULTY = [-index for index in range(EXAMPLES)]
PEAK = 0.012
LENGTHS = [2] * 2 + [3] * 2 + [4] * 2 + [5] * 2 + [6] * 2 + [7] * 2
LENGTH = {
    "loop": {"command": ["python"]},
    "task": {"dials": {"length": {"easy": 2, "target": 7}}},
    "training": {"lr": PEAK},
    "curriculum": {"dials": {"length": [2, 3, 4, 5, 6, 7]}, "steps": [2] * 6},
}
SHARE = LENGTH | {
    "task": {"dials": {"share": {"easy": 0.25, "target": 1}}},
    "curriculum": {"dials": {"share": [0.25, 0.5, 1]}, "steps": [3, 4, 5]},
}
BOTH = LENGTH | {
    "task": {"dials": LENGTH["task"]["dials"] | SHARE["task"]["dials"]},
    "curriculum": {
        "dials": LENGTH["curriculum"]["dials"] | {"share": [0.25, 0.25, 0.5, 0.5, 1, 1]},
        "steps": [2] * 6,
    },
}
RATES = [PEAK * (1 - step / 12) for step in range(12)]
"""The scripts' own curve, which is linear."""


def documented(name):
    """Return the function of this name from the code of docs/using-a-schedule.md."""
    page = (Path(__file__).parents[2] / "docs/using-a-schedule.md").read_text()
    [code] = [block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if f"def {name}(" in block]
    namespace = {}
    exec(code, namespace)
    return namespace[name]


def examples():
    """An example's tokens are its index, so a model's inputs show which examples it got."""
    return [{"input_ids": torch.full((8,), index), "labels": torch.full((8,), index)} for index in range(EXAMPLES)]


def crop(example, length):
    return {name: tokens[:length] for name, tokens in example.items()}


def crop_batch(batch, length):
    return {name: tokens[:, :length] for name, tokens in batch.items()}


def paced(recipe, batch_size):
    """Return each step's examples, as one process without accumulation takes them."""
    indices = list(sortsweep.Schedule.load(recipe).sampler(DIFFICULTY, batch_size))
    return torch.tensor(indices).view(-1, batch_size).tolist()


class Updates:
    """Notes the rate, the examples and the lengths of each optimiser update of a `Model`."""

    current = None

    def __enter__(self):
        self.rates, self.examples, self.lengths, self.batches = [], [], [], []
        self.hook = register_optimizer_step_pre_hook(lambda optimizer, *_: self.note_rate(optimizer))
        self.after = register_optimizer_step_post_hook(lambda *_: self.note_batches())
        Updates.current = self
        return self

    def __exit__(self, *_):
        self.hook.remove()
        self.after.remove()
        Updates.current = None

    def note_rate(self, optimizer):
        self.rates.append(optimizer.param_groups[0]["lr"])

    def note_batches(self):
        [length] = {batch.shape[1] for batch in self.batches}
        self.lengths.append(length)
        self.examples.append([index for batch in self.batches for index in batch[:, 0].tolist()])
        self.batches = []


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding.from_pretrained(torch.zeros(EXAMPLES, EXAMPLES), freeze=False)

    def forward(self, input_ids, labels):
        if self.training and Updates.current:
            Updates.current.batches.append(input_ids)
        return {"loss": torch.nn.functional.cross_entropy(self.embedding(input_ids).mT, labels)}


class Watcher(Observer):
    """Keeps each window, with the number of updates that were made when it arrived."""

    def __init__(self):
        self.windows = []
        self.updates_by_window = []

    def report(self, window, tests=()):
        self.windows.append(window)
        self.updates_by_window.append(len(Updates.current.rates) if Updates.current else None)

    def scores(self, name):
        return [window.metrics.get(name) for window in self.windows]


def search(train, recipe, folder, watcher=None):
    """Train `train(run)` as one trial of a search, in this process. Return what the search hears."""

    class InProcess(OwnLoop):
        def train(self, follower, device, events):
            run = sortsweep.Run(self.recipe, folder, device, False, events)
            run.on_event = follower.poll
            train(run)

    return _trial(InProcess, recipe, folder, watcher or Watcher())


def search_command(command, recipe, folder):
    return _trial(CommandLoop, recipe | {"loop": {"command": command, "folder": str(folder)}}, folder, Watcher())


def _trial(loop, recipe, folder, watcher):
    loop(load_recipe(recipe)[0], Assignment("cpu", 1, "test", "", folder), MemoryStore(), watcher).run()
    return watcher


def two_processes(library, checkpoint, folder):
    """Search with `library` on two processes. Return what the search hears, and each rank's updates."""
    launcher = ["torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1"] if "trainer" in library else ["python"]
    watcher = search_command([*launcher, __file__, library, str(checkpoint)], BOTH, folder)
    return watcher, [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(2)]


def trainer_on_two_processes(run, checkpoint, **settings):
    from transformers import Trainer, TrainingArguments

    from sortsweep.integrations.huggingface import follow

    arguments = TrainingArguments(
        run.folder,
        max_steps=len(run.schedule),
        learning_rate=run.lr,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        dataloader_num_workers=1,
        dataloader_persistent_workers=True,
        save_steps=5,
        use_cpu=True,
        ddp_backend="gloo",
        **settings,
    )
    trainer = Trainer(Model(), arguments, train_dataset=examples(), eval_dataset=examples())
    follow(trainer, run, difficulty=DIFFICULTY, transform=crop)
    trainer.train(resume_from_checkpoint=checkpoint)


def lightning_module(lr=PEAK, interval="step"):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def validation_step(self, batch):
            self.log("val_loss", self.model(**batch)["loss"], sync_dist=True)

        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), lr)
            # This makes Lightning start its loader before it has restored a checkpoint.
            steps = self.trainer.estimated_stepping_batches
            scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
            return [optimizer], [{"scheduler": scheduler, "interval": interval}]

    return Module()


def lightning_on_two_processes(run, checkpoint):
    from lightning.pytorch import Trainer, callbacks

    from sortsweep.integrations.lightning import Curriculum

    curriculum = Curriculum(run, difficulty=DIFFICULTY, transform=crop)
    saver = callbacks.ModelCheckpoint(run.folder, "{step}", every_n_train_steps=5, save_top_k=-1)
    trainer = Trainer(
        max_steps=len(run.schedule),
        accumulate_grad_batches=2,
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        callbacks=[curriculum, saver],
        logger=False,
    )
    loader = torch.utils.data.DataLoader(examples(), 2, shuffle=True, num_workers=1, persistent_workers=True)
    validation = torch.utils.data.DataLoader(examples(), 8)
    trainer.fit(lightning_module(run.lr), curriculum.loader(loader), validation, ckpt_path=checkpoint)


def check_two_processes(watcher, ranks, score, start):
    """Assert that two ranks, each with two batches of 2 a step, have trained BOTH from the step `start`."""
    steps = paced(BOTH, 8)[start:]
    assert ranks[0]["examples"] == [step[0:2] + step[4:6] for step in steps]
    assert ranks[1]["examples"] == [step[2:4] + step[6:8] for step in steps]
    for rank in ranks:
        assert rank["sampled"][4 * start :] == [index for step in rank["examples"] for index in step]
        assert rank["lengths"] == LENGTHS[start:]
        torch.testing.assert_close(rank["rates"], RATES[start:])
    assert [loss is not None for loss in watcher.scores(score)] == [end > start for end in range(2, 13, 2)]


if __name__ == "__main__":
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo0" if sys.platform == "darwin" else "lo")
    library, checkpoint = sys.argv[1:]
    run = sortsweep.current_run()
    train = {
        "trainer": trainer_on_two_processes,
        "splitting-trainer": partial(trainer_on_two_processes, accelerator_config={"split_batches": True}),
        "lightning": lightning_on_two_processes,
    }[library]
    with Updates() as updates:
        train(run, None if checkpoint == "None" else checkpoint)
    noted = {name: getattr(updates, name) for name in ("rates", "examples", "lengths")}
    noted["sampled"] = list(sortsweep.Schedule.load(BOTH).sampler(DIFFICULTY, 2, accumulation=2))
    (run.folder / f"rank-{torch.distributed.get_rank()}.json").write_text(json.dumps(noted))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
