"""A trainer that is given `record` or `Callback` would train otherwise, and is told of `watch`."""

import os

import pytest
import torch
from torch.utils.data import DataLoader

import tb_opgraph

os.environ.setdefault("KERAS_BACKEND", "jax")
names_watch = pytest.raises(TypeError, match=r"tb_opgraph\.watch")


def lightning_fit(loader, **options):
    lightning = pytest.importorskip("lightning")

    class Net(lightning.LightningModule):
        def training_step(self, x, _):
            pytest.fail("a step ran")

        def configure_optimizers(self):
            return torch.optim.SGD([torch.ones(1, requires_grad=True)])

    quiet = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}
    lightning.Trainer(max_epochs=1, **quiet, **options).fit(Net(), loader)


def hugging_face_train(folder, wrap=lambda loader: loader, **options):
    transformers = pytest.importorskip("transformers")

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return wrap(super().get_train_dataloader())

        def training_step(self, *_):
            pytest.fail("a step ran")

    arguments = transformers.TrainingArguments(folder, use_cpu=True, report_to="none")
    rows = [{"input": torch.ones(1)}] * 4
    Trainer(torch.nn.Linear(1, 1), arguments, train_dataset=rows, **options).train()


def test_a_wrapped_loader(tmp_path):
    def wrap(loader):
        return tb_opgraph.record(loader, tmp_path)

    with names_watch:
        lightning_fit(wrap(DataLoader(range(4))))
    with names_watch:
        hugging_face_train(tmp_path, wrap)
    with names_watch:
        pytest.importorskip("accelerate").Accelerator().prepare(wrap(DataLoader(range(4))))


def test_the_keras_callback(tmp_path):
    with names_watch:
        lightning_fit(DataLoader(range(4)), callbacks=[tb_opgraph.Callback(tmp_path)])
    with names_watch:
        hugging_face_train(tmp_path, callbacks=[tb_opgraph.Callback(tmp_path)])
