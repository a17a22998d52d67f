"""`watch` finds the steps of loops that know nothing of it."""

import collections
import functools
import gc
import itertools
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import tb_opgraph
from tb_opgraph.capture import signals
from tb_opgraph.capture.pytorch import private
from tb_opgraph.capture.run import observer
from tb_opgraph.capture.run.requests import REQUEST_FILE
from tb_opgraph.logdir import Logdir
from tb_opgraph.tables.derived import layers_of
from tests.support.training import notes_of
from tests.torch_jax import pytorch_models as models
from tests.torch_jax.pytorch_models import codes

pytestmark = pytest.mark.filterwarnings("error:tb-opgraph")
STEPS, NAP_S = 3, 0.05
HEAD_FLOPS = 2 * 32 * 16 * 4


@pytest.fixture
def watched(tmp_path):
    def run(train, **options):
        torch.compiler.reset()
        gc.collect()  # An earlier test's optimizer would be waited for.
        with tb_opgraph.watch(tmp_path, **{"steps": STEPS} | options):
            train()
        assert (signals.listeners, signals.problems, private.is_profiling()) == ([], [], False)
        assert private.has_compiled_code() or vars(nn.Module)["_compiled_call_impl"] is None
        return tb_opgraph.load(tmp_path)

    return run


def update(model, optimizer, x):
    optimizer.zero_grad()
    models.loss_of(model, x).backward()
    optimizer.step()


def head_flops(snapshot, phase="forward"):
    return layers_of(snapshot)["head"].phases[phase].flops


def message_of(snapshot, code):
    return next(each.message for each in snapshot.findings if each.code == code)


@pytest.mark.parametrize("name", ["residual", "convolutions", "attention"])
def test_training_is_the_same_bit_for_bit(watched, name):
    states = []
    snapshot = watched(lambda: states.append(models.train(models.MODELS[name])))
    assert all(map(torch.equal, states[0], models.train(models.MODELS[name])))
    assert [step.name for step in snapshot.steps] == ["step 2", "step 3", "step 4"]
    assert {(op.origin, op.timing.count) for op in snapshot.ops if op.flops} == {("graph", STEPS)}
    assert snapshot.history.step_numbers == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(("count", "timed"), [(2, 0), (3, 1), (6, 3)])
def test_a_training_that_ends_within_the_window(watched, count, timed):
    def train():
        models.train(models.residual, steps=count)
        nn.Linear(3, 3)(torch.ones(3)).sin()

    snapshot = watched(train)
    assert snapshot.profiled_steps == timed
    assert "aten::sin" not in {op.type for op in snapshot.ops}
    assert head_flops(snapshot, "backward") == 2 * HEAD_FLOPS


@pytest.mark.parametrize("has_loader", [True, False])
def test_micro_batches_are_one_step(watched, has_loader):
    def train():
        model, x = models.residual()
        optimizer = torch.optim.Adam(model.parameters())
        for number, batch in enumerate(DataLoader(x.repeat(21, 1), 32) if has_loader else [x] * 21):
            models.loss_of(model, batch).backward()
            if number % 3 == 2:
                optimizer.step(), optimizer.zero_grad()

    snapshot = watched(train)
    assert (snapshot.examples_per_step, head_flops(snapshot)) == (3 * 32, 3 * HEAD_FLOPS)


@pytest.mark.parametrize("has_loader", [True, False])
def test_updates_that_take_turns_are_one_step(watched, has_loader):
    generator, critic = (type(name, (nn.Sequential,), {})(nn.Linear(4, 4)) for name in "GD")
    optimizers = [torch.optim.SGD(model.parameters(), 0.1) for model in (critic, generator)]
    rows = torch.ones(64, 4)

    def train():
        for real in DataLoader(rows, 8) if has_loader else rows.split(8):
            for optimizer in optimizers:
                optimizer.zero_grad()
                (critic(generator(torch.randn(8, 4))) - critic(real)).mean().backward()
                optimizer.step()

    snapshot = watched(train)
    updates = [op for op in snapshot.ops if op.phase == "optimizer" and op.type == "aten::add_"]
    assert {(op.layer, op.timing.count) for op in updates} == {("G/0", STEPS), ("D/0", STEPS)}
    assert snapshot.examples_per_step in ([8] if has_loader else [8, None])
    assert snapshot.history.step_numbers[-1] == 7


@pytest.mark.parametrize("has_loader", [True, False])
@pytest.mark.parametrize("turns", [2, 5, 14])
def test_a_critics_several_updates_are_in_one_step_with_the_generators(watched, has_loader, turns):
    generator, critic = (type(name, (nn.Sequential,), {})(nn.Linear(4, 4)) for name in "GD")
    of_critic, of_generator = (torch.optim.SGD(m.parameters(), 0.1) for m in (critic, generator))
    rows = torch.ones(96, 4)

    def train():
        for real in DataLoader(rows, 8) if has_loader else rows.split(8):
            for optimizer in [of_critic] * turns + [of_generator]:
                optimizer.zero_grad()
                (critic(generator(torch.randn(8, 4))) - critic(real)).mean().backward()
                optimizer.step()

    snapshot = watched(train, steps=5)
    runs = collections.Counter()
    for op in snapshot.ops:
        if op.phase == "optimizer" and op.type == "aten::add_":
            runs[op.layer] += op.timing.count
    # Each has a weight and a bias.
    assert runs == {"G/0": 2 * 5, "D/0": 2 * 5 * turns}


def test_a_validation_within_an_epoch_that_stops_at_a_count_is_in_no_step(watched):
    def train():
        model, x = models.residual()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for number, batch in enumerate(DataLoader(x.repeat(12, 1), 32), 1):
            update(model, optimizer, batch)
            if number % 3 == 0:
                for batch in itertools.islice(DataLoader(x, 8), 2):
                    model(batch).sin()
                    time.sleep(2 * NAP_S)

    snapshot = watched(train)
    assert (snapshot.examples_per_step, head_flops(snapshot)) == (32, HEAD_FLOPS)
    assert "aten::sin" not in {op.type for op in snapshot.ops}
    assert sum(us > 4e6 * NAP_S for us in snapshot.history.pause_us) == 3


def test_validation_is_in_no_profiled_step_and_in_the_step_time(watched, tmp_path):
    def train():
        model, x = models.residual()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(5):
            for batch in DataLoader(x.repeat(3, 1), 32):
                update(model, optimizer, batch)
            for batch in DataLoader(x, 16):
                model(batch).sin()
                time.sleep(2 * NAP_S)

    snapshot = watched(train)
    assert (snapshot.examples_per_step, head_flops(snapshot)) == (32, HEAD_FLOPS)
    assert "aten::sin" not in {op.type for op in snapshot.ops}
    assert sum(us > 4e6 * NAP_S for us in snapshot.history.pause_us) == 4
    assert snapshot.step_us > 4e6 * NAP_S * 4 / 15
    assert "Every 3 steps" in message_of(snapshot, "periodic_stall")
    assert notes_of(tmp_path).setup.loader.type == "DataLoader"


def test_an_evaluation_before_and_after_the_training_is_not_taken_for_it(watched):
    def train():
        model, x = models.residual()
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for phase in "evaluate", "train", "evaluate":
            for number in range(4 if phase == "train" else 300):
                update(model, optimizer, x) if phase == "train" else model(x[:2])
                assert number < 299 or not private.is_profiling()

    snapshot = watched(train)
    assert (snapshot.profiled_steps, head_flops(snapshot, "backward")) == (2, 2 * HEAD_FLOPS)


@pytest.mark.parametrize("has_loader", [True, False])
def test_each_pass_of_inference_is_a_step(watched, has_loader):
    model, x = models.residual()

    @torch.no_grad()
    def infer():
        for batch in DataLoader(x.repeat(9, 1), 32) if has_loader else [x] * 9:
            model(batch).argmax()

    snapshot = watched(infer)
    assert (snapshot.profiled_steps, snapshot.examples_per_step) == (STEPS, 32)
    assert head_flops(snapshot) == HEAD_FLOPS


def test_weights_that_are_updated_by_hand(watched):
    model, x = models.residual()

    def train():
        for _ in range(9):
            models.loss_of(model, x).backward()
            for weight in model.parameters():
                weight.data -= 0.1 * weight.grad

    snapshot = watched(train)
    updates = {(op.phase, op.timing.count) for op in snapshot.ops if op.type == "aten::sub_"}
    assert updates == {("optimizer", STEPS)}


def test_what_follows_the_update_is_not_taken_for_the_forward_pass(watched):
    (model, x), (average, _) = models.residual(), models.residual()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def train():
        for _ in range(7):
            update(model, optimizer, x)
            for kept, weight in zip(average.parameters(), model.parameters(), strict=True):
                kept.data.lerp_(weight.data, 0.1)

    assert {op.phase for op in watched(train).ops if op.type == "aten::lerp_"} == {"other"}


@pytest.mark.parametrize("compiles", ["model", "function", "optimizer"])
def test_nothing_is_compiled_more_often(watched, compiles):
    graphs = []

    def compiled(function):
        return torch.compile(function, backend=lambda graph, _: graphs.append(graph) or graph)

    def train():
        torch.compiler.reset()
        model, x = models.residual()
        model.first.register_forward_hook(lambda *_: None)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        loss = functools.partial(models.loss_of, compiled(model) if compiles == "model" else model)
        loss = compiled(loss) if compiles == "function" else loss
        step = compiled(lambda: optimizer.step()) if compiles == "optimizer" else optimizer.step
        for _ in range(14):
            loss(x).backward(), step(), optimizer.zero_grad()

    train()
    plain = len(graphs)
    assert watched(train).profiled_steps == STEPS
    assert len(graphs) == 2 * plain


@pytest.mark.parametrize("compiles", ["update", "step"])
def test_no_compiled_call_sees_two_sessions_of_the_profiler(watched, monkeypatch, compiles):
    """As it returned, its span would write into the first session's freed memory."""
    model, x = models.residual()
    optimizer, events = torch.optim.SGD(model.parameters(), 0.1), []
    for name, event in (("__enter__", "start"), ("__exit__", "stop")):
        real = getattr(torch.autograd.profiler.profile, name)
        noted = functools.partialmethod(
            lambda p, f, e, *a: events.append(e) or f(p, *a), real, event
        )
        monkeypatch.setattr(torch.autograd.profiler.profile, name, noted)

    def learn():
        models.loss_of(model, x).backward()

    def step():
        if compiles == "step":
            learn()
        optimizer.step()

    def train():
        compiled = torch.compile(step, backend="eager")
        for _ in range(16):
            if compiles == "update":
                learn()
            events.append("(")
            compiled()
            events.append(")")

    snapshot = watched(train)
    assert snapshot.profiled_steps == STEPS and any(op.origin == "graph" for op in snapshot.ops)
    assert events.count("start") >= 2
    assert "( stop start" not in " ".join(events)


@pytest.mark.parametrize("driver", ["watch", "record"])
def test_python_that_makes_the_batch_is_input_and_other_python_is_named(watched, tmp_path, driver):
    model, x = models.residual()
    optimizer, data = torch.optim.SGD(model.parameters(), 0.1), x.repeat(9, 1)

    def get_batch(data):
        time.sleep(NAP_S)
        return data[torch.randint(len(data), (32,))], "text"

    def log_metrics(logits):
        time.sleep(NAP_S)
        return logits.argmax(1)

    def train(wrap=iter):
        for _ in wrap(range(8)):
            logits = model(get_batch(data)[0])
            logits.sum().backward(), optimizer.step(), log_metrics(logits)

    if driver == "record":
        train(models.recording(tmp_path))
    snapshot = watched(train) if driver == "watch" else tb_opgraph.load(tmp_path)
    assert "get_batch (test_watch.py:" in message_of(snapshot, "input_bound")
    assert "log_metrics (test_watch.py:" in message_of(snapshot, "host_bound")
    assert snapshot.examples_per_step == 32
    assert "shapes_varied" not in codes(snapshot)


def test_a_running_job_is_profiled_on_request(watched, tmp_path, monkeypatch):
    monkeypatch.setattr(observer, "_LOCAL_INTERVAL_S", 0.02)
    monkeypatch.setattr(observer, "_LONGEST_S", 0.02)
    model, x = models.residual()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def train():
        for number in range(5000):
            update(model, optimizer, x)
            if number == 15:
                (tmp_path / REQUEST_FILE).touch()
            if len(list(tmp_path.glob("events*"))) == 2:
                break

    whole = watched(train)
    names = [each.name for each in Logdir.at(str(tmp_path)).listing(".").snapshots]
    later, first = (tb_opgraph.load(tmp_path, snapshot=name) for name in names[1:])
    assert whole.name == names[0] == f"whole run + {first.name}"
    assert first.steps[0].name == "step 2" != later.steps[0].name
    assert len(whole.unprofiled_steps_us) > len(later.unprofiled_steps_us) == 5
    assert not (tmp_path / REQUEST_FILE).exists()


def test_record_in_a_watched_script_takes_over(watched, tmp_path):
    watched(lambda: models.train(models.residual, models.recording(tmp_path)))
    assert (len(list(tmp_path.glob("events*"))), notes_of(tmp_path).made_by) == (1, "record")


def test_the_epochs_of_record_are_one_history(tmp_path):
    model, x = models.residual()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        for batch in tb_opgraph.record([x] * 12, tmp_path, steps=2):
            update(model, optimizer, batch), time.sleep(NAP_S / 5)
        time.sleep(NAP_S)
    history = tb_opgraph.load(tmp_path).history
    assert history.step_numbers == list(range(36))
    assert np.flatnonzero(np.array(history.pause_us) > 1e6 * NAP_S).tolist() == [12, 24]


def jax_loss(weights, x):
    with jax.named_scope("head"):
        return jnp.tanh(x @ weights["w"] + weights["b"]).var()


def descend(weights, gradients):
    return jax.tree.map(lambda w, g: w - 0.1 * g, weights, gradients)


def fused(weights, x):
    return descend(weights, jax.grad(jax_loss)(weights, x))


def jax_products(snapshot):
    return max(op.timing.count for op in snapshot.ops if op.kind == "matmul" and op.timing)


@pytest.mark.parametrize(
    "kind", ["jit", "donating", "ahead of time", "printing", "not compiled", "accumulating"]
)
def test_loops_of_jax(watched, kind):
    weights, x = {"w": jnp.ones((8, 4)), "b": jnp.ones(4)}, np.ones((16, 8), "f")
    gradients = jax.jit(jax.grad(jax_loss))

    def accumulating(weights, x):
        parts = [gradients(weights, x) for _ in range(3)]
        return descend(weights, jax.tree.map(lambda *each: sum(each), *parts))

    def printing(weights, x):
        jax.debug.callback(lambda: None)
        return fused(weights, x)

    def get_batch():
        time.sleep(NAP_S)
        return x

    def train():
        step = {
            "donating": jax.jit(fused, donate_argnums=0),
            "ahead of time": jax.jit(fused).lower(weights, x).compile(),
            "printing": jax.jit(printing),
            "not compiled": fused,
            "accumulating": accumulating,
        }.get(kind, jax.jit(fused))
        current = jax.tree.map(jnp.copy, weights)
        for _ in range(9):
            current = step(current, get_batch())

    snapshot = watched(train)
    assert (snapshot.framework, snapshot.profiled_steps) == ("jax", STEPS)
    assert snapshot.step_us > 1e6 * NAP_S * 0.9
    assert "get_batch" in message_of(snapshot, "input_bound")
    if kind != "not compiled":
        assert jax_products(snapshot) == STEPS * (3 if kind == "accumulating" else 1)


def test_steps_of_jax_last_until_their_results_are_ready(watched):
    @jax.jit
    def step(weights):
        x = jax.lax.fori_loop(0, 6, lambda _, x: jnp.sin(x @ x), jnp.ones((300, 300)) * weights[0])
        return weights - jax.grad(lambda w: (w * x.sum()).var())(weights)

    ends = []

    def train():
        weights = step(step(jnp.ones(4))).block_until_ready()
        for number in range(26):
            weights = step(weights)
            if number in (13, 25):
                ends.append(weights.block_until_ready() is None or time.perf_counter())

    step_us = watched(train).history.step_us[-12:]
    assert sum(step_us) == pytest.approx((ends[1] - ends[0]) * 1e6, rel=0.25)
    assert np.median(step_us) > np.mean(step_us) / 4
