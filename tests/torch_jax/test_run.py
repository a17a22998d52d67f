"""`tb-opgraph run` on scripts that know nothing of it, with the real trainers."""

import os
import signal
import socket
import subprocess
import sys
import textwrap

import pytest

import tb_opgraph

ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "GLOO_SOCKET_IFNAME": "lo", "MASTER_ADDR": "127.0.0.1"}
RUN = "-m", "tb_opgraph", "run", "--steps", "3"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")


def start(folder, *command, **environment):
    return subprocess.Popen(
        [sys.executable, *command],
        cwd=folder,
        env=os.environ | ENVIRONMENT | {"OMP_NUM_THREADS": "1"} | environment,
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def write(folder, source):
    (folder / "train.py").write_text(textwrap.dedent(source))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def same_weights(folder, source):
    """The script prints its weights. Returns the snapshot of the run that was captured."""
    write(folder, source)
    both = [start(folder, *each, "train.py", MASTER_PORT=free_port()) for each in ((), RUN)]
    (plain, errors), (watched, told) = (process.communicate() for process in both)
    assert [process.returncode for process in both] == [0, 0], errors + told
    weights = [
        sorted(line for line in text.splitlines() if line.startswith("weights"))
        for text in (plain, watched)
    ]
    assert weights[0] == weights[1] != []
    assert "To view: tensorboard --logdir logs/train" in told and "RuntimeWarning" not in told
    snapshot = tb_opgraph.load(folder / "logs")
    assert snapshot.profiled_steps == 3
    assert any(op.phase == "backward" and op.timing for op in snapshot.ops)
    return snapshot


def test_hugging_faces_trainer(tmp_path):
    source = """
        import time, torch, transformers
        class Rows(list):
            def __getitem__(self, index):
                time.sleep(0.01)
                return super().__getitem__(index)
        transformers.set_seed(0)
        config = transformers.GPT2Config(vocab_size=32, n_embd=16, n_layer=1, n_head=2)
        rows = [dict.fromkeys(("input_ids", "labels"), torch.full((8,), n)) for n in range(24)]
        options = transformers.TrainingArguments(
            "out", per_device_train_batch_size=2, gradient_accumulation_steps=3, use_cpu=True,
            save_strategy="no", eval_strategy="epoch", report_to="none", disable_tqdm=True,
        )
        model = transformers.GPT2LMHeadModel(config)
        transformers.Trainer(model, options, train_dataset=Rows(rows), eval_dataset=rows).train()
        print("weights", model.lm_head.weight.tolist())
    """
    snapshot = same_weights(tmp_path, source)
    assert (snapshot.examples_per_step, snapshot.joined_share) == (6, pytest.approx(1, abs=0.05))
    assert sum(snapshot.history.steps) == 3 * 4 - 1
    [slow] = [each for each in snapshot.findings if each.code == "input_bound"]
    assert "TrainingArguments dataloader_num_workers=8" in slow.fix


@on_linux
def test_two_ranks_of_lightning(tmp_path):
    source = """
        import lightning, time, torch
        lightning.seed_everything(0)
        class Net(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.head = torch.nn.Linear(8, 1)
            def training_step(self, x, _): return self.head(x).square().mean()
            def validation_step(self, x, _): self.head(x)
            def configure_optimizers(self): return torch.optim.Adam(self.parameters())
        loaders = [torch.utils.data.DataLoader(torch.randn(32, 8), 4, n == 0) for n in range(2)]
        quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
        trainer = lightning.Trainer(accelerator="cpu", devices=2, max_epochs=4, **quiet)
        trainer.fit(model := Net(), *loaders)
        print(f"weights {trainer.global_rank} {model.head.weight.tolist()}\\n", end="", flush=True)
        time.sleep(0.5)  # PyTorch aborts if a thread of gloo frees a tensor while Python exits.
    """
    snapshot = same_weights(tmp_path, source)
    assert ([rank.rank for rank in snapshot.ranks], snapshot.examples_per_step) == ([0, 1], 8)


def test_flax(tmp_path):
    source = """
        import numpy as np, optax
        from flax import nnx
        model = nnx.Linear(8, 4, rngs=nnx.Rngs(0))
        optimizer = nnx.Optimizer(model, optax.adam(1e-3), wrt=nnx.Param)
        @nnx.jit
        def step(model, optimizer, x):
            optimizer.update(model, nnx.grad(lambda model: (model(x) ** 2).mean())(model))
        def batches():
            random = np.random.default_rng(0)
            yield from (random.random((16, 8), "f") for _ in range(12))
        for x in batches():
            step(model, optimizer, x)
        print("weights", model.kernel[...].tolist())
    """
    assert same_weights(tmp_path, source).examples_per_step == 16


SAME_PROGRAM = """
    import gc, os, sys, threading
    print(__name__, __spec__ and __spec__.name, sys.argv, sys.path, sys.flags, gc.isenabled())
    print(threading.active_count(), os.environ.get("OPENBLAS_NUM_THREADS"), "numpy" in sys.modules)
    import helper
    helper.end()
"""


@pytest.mark.parametrize("program", [["train.py"], ["-m", "train"]])
@pytest.mark.parametrize("ending", ["sys.exit(7)", "1 / 0"])
def test_it_is_the_same_program(tmp_path, program, ending):
    write(tmp_path, SAME_PROGRAM)
    (tmp_path / "helper.py").write_text(f"import sys\ndef end(): {ending}")
    arguments = *program, "--steps", "x", "--s", "-m", "--", "-h"
    plain, watched = (start(tmp_path, "-u", *each, *arguments) for each in ((), RUN))
    (plain_out, plain_error), (out, error) = plain.communicate(), watched.communicate()
    assert (watched.returncode, out) == (plain.returncode, plain_out)
    assert error.startswith(plain_error)
    assert "no step was found: this process imported neither PyTorch" in error
    assert not (tmp_path / "logs").exists()


def test_the_environments_own_sitecustomize_still_runs(tmp_path):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text("NAME = 'theirs'")
    write(tmp_path, "import sys; print(sys.modules['sitecustomize'].NAME)")
    process = start(tmp_path, *RUN, "train.py", PYTHONPATH=f"{site}{os.pathsep}{os.getcwd()}")
    assert process.communicate()[0] == "theirs\n"


def test_a_killed_job_keeps_its_history(tmp_path):
    source = """
        import glob, itertools, os, signal, time, torch
        model = torch.nn.Linear(4, 1)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for number in itertools.count():
            model(torch.ones(2, 4)).sum().backward(), optimizer.step(), time.sleep(0.01)
            if glob.glob("logs/train/history*"):
                print(number, flush=True)
                os.kill(os.getpid(), signal.SIGKILL)
    """
    write(tmp_path, source)
    process = start(tmp_path, *RUN, "train.py")
    steps = int(process.communicate()[0])
    assert process.returncode == -signal.SIGKILL
    assert 9 <= sum(tb_opgraph.load(tmp_path / "logs").history.steps) <= steps
