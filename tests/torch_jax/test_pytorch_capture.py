"""What a capture of PyTorch says, beside what PyTorch itself says."""

import functools
import linecache
import time

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import tb_opgraph
from tb_opgraph.tables.derived import layers_of
from tests.torch_jax import pytorch_models as models
from tests.torch_jax.pytorch_models import codes, recording

pytestmark = pytest.mark.filterwarnings("error:tb-opgraph")
each_model = pytest.mark.parametrize("name", models.MODELS)


def built(name):
    torch.manual_seed(0)
    return models.MODELS[name]()


@pytest.fixture(scope="module")
def captured(tmp_path_factory):
    @functools.cache
    def capture(name, steps=3):
        logdir = tmp_path_factory.mktemp("capture")
        state = models.train(models.MODELS[name], recording(logdir, steps=steps))
        return tb_opgraph.load(logdir), state

    return capture


@each_model
def test_training_is_the_same_bit_for_bit(captured, name):
    assert all(map(torch.equal, captured(name)[1], models.train(models.MODELS[name])))


@each_model
def test_every_timed_op_is_an_op_of_the_graph(captured, name):
    snapshot = captured(name)[0]
    assert (snapshot.framework, snapshot.profiled_steps) == ("pytorch", 3)
    # The op at which a checkpoint stops recomputing raises, and is in no graph.
    unmatched = {op.type for op in snapshot.ops if op.origin != "graph"}
    assert unmatched <= (
        {
            "aten::linear",
            "aten::addmm",
            "aten::t",
            "aten::transpose",
            "aten::as_strided",
            "aten::detach",
            "detach",
        }
        if name == "checkpoint"
        else set()
    )
    assert {op.timing.count for op in snapshot.ops if op.flops} == {3}
    assert snapshot.examples_per_step == len(built(name)[1])


@each_model
@pytest.mark.parametrize("steps", [3, 0])
def test_flops_are_those_of_pytorchs_counter(captured, name, steps):
    with FlopCounterMode(display=False) as counter:
        models.loss_of(*built(name)).backward()
    ops = captured(name, steps)[0].ops
    # The counter has no formula for the fused attention and LSTM of a CPU.
    ops = [op for op in ops if not any(word in op.type for word in ("_for_cpu", "mkldnn_rnn"))]
    assert sum(op.step_flops or 0 for op in ops) == counter.get_total_flops()


@each_model
def test_layers_go_by_attribute_and_have_their_parameters(captured, name):
    snapshot, (model, _) = captured(name)[0], built(name)
    layers = layers_of(snapshot)
    for path, module in model.named_modules():
        if count := sum(weight.numel() for weight in module.parameters()):
            layer = layers[path.replace(".", "/")]
            assert layer.parameters == count, path
            assert layer.phases["forward"].self_us > 0 < layer.phases["backward"].self_us, path
    for op in snapshot.ops:
        if op.flops and op.phase == "backward":
            forward = snapshot.ops_by_name[op.forward_op]
            assert (forward.phase, forward.layer) == ("forward", op.layer), op.name
    assert not codes(snapshot) & {"no_gradient", "unused_variable"}


@each_model
@pytest.mark.parametrize("steps", [3, 0])
def test_bytes_held_for_the_backward_pass_are_those_that_autograd_saves(captured, name, steps):
    (memory,), (model, x) = captured(name, steps)[0].deferred_memory(), built(name)
    assert memory.measured == bool(steps)
    # A reentrant checkpoint also keeps the generator's state, which only the allocator sees.
    state = torch.get_rng_state().nbytes if steps and "reentrant" in name else 0
    assert memory.held_for_backward_bytes == pytest.approx(
        models.saved_bytes(model, x) + state, rel=0.01 if steps else 0.1
    )
    assert memory.weights_bytes == sum(t.nbytes for t in (*model.parameters(), *model.buffers()))


def test_edges_sources_and_the_optimizers_ops(captured):
    ops = captured("residual")[0].ops_by_name
    assert ops["first/up/linear"].inputs == [
        "input/input:0",
        "first/up/weight:0",
        "first/up/bias:0",
    ]
    assert ops["second/add"].inputs == ["first/norm/layer_norm:0", "second/down/linear:0"]
    assert ops["second/add"].outputs[0].shape == (32, 16)
    assert "first/relu:0" in ops["backward/first/ReluBackward0"].inputs
    for name, text in {
        "first/relu": "torch.relu",
        "second/add": "x + self",
        "mean": ".mean()",
    }.items():
        assert text in linecache.getline(ops[name].source.file, ops[name].source.line)
    assert ops["backward/first/ReluBackward0"].source == ops["first/relu"].source
    updates = [op for op in ops.values() if op.type == "aten::addcdiv_"]
    assert len({op.variable for op in updates}) == len(updates) == 14
    assert {(op.phase, op.layer) for op in updates} == {
        ("optimizer", op.variable.rpartition("/")[0]) for op in updates
    }
    assert {op.phase for op in ops.values() if "norm" in op.type and "layer" not in op.type} == {
        "optimizer"
    }


def test_two_captures_of_one_training_have_the_same_structure(captured):
    def structure(ops):
        return [(op.name, op.phase, op.layer, op.variable, op.forward_op, op.inputs) for op in ops]

    for name in ("residual", "attention"):
        assert structure(captured(name)[0].ops) == structure(captured(name, 0)[0].ops)


def test_a_gradient_penalty_and_a_sparse_gradient(tmp_path):
    model = nn.Sequential(nn.Embedding(9, 4, sparse=True), nn.Linear(4, 4), nn.Tanh())
    for _ in tb_opgraph.record(range(4), tmp_path, skip=0, steps=2):
        rows = model[0](torch.arange(3))
        (slope,) = torch.autograd.grad(model[1:](rows).sum(), rows, create_graph=True)
        slope.square().sum().backward()
    snapshot = tb_opgraph.load(tmp_path)
    assert {op.layer for op in snapshot.ops if op.flops} == {"1"}
    assert snapshot.ops_by_name["0/embedding"].kind == "lookup"


def test_a_grouped_convolutions_gradients_each_have_the_forward_flops(tmp_path):
    def build():
        stack = nn.Conv2d(2, 8, 1), nn.Conv2d(8, 8, 3, groups=8)
        return nn.Sequential(*stack), torch.randn(2, 2, 6, 6)

    models.train(build, recording(tmp_path))
    phases = layers_of(tb_opgraph.load(tmp_path))["1"].phases
    products = 2 * 8 * 4 * 4 * 3 * 3
    assert (phases["forward"].flops, phases["backward"].flops) == (2 * products, 4 * products)


def test_parameters_without_a_gradient_are_named(tmp_path):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.used, self.cut, self.spare = (nn.Linear(4, 4, bias=False) for _ in range(3))

        def forward(self, x):
            return self.used(self.cut(x).detach())

    models.train(lambda: (Net(), torch.ones(2, 4)), recording(tmp_path))
    snapshot = tb_opgraph.load(tmp_path)
    weights = {v.name: v.status for v in snapshot.variables if v.parameters}
    assert weights == {
        "used/weight": "updated",
        "cut/weight": "no_gradient",
        "spare/weight": "state",
    }
    assert codes(snapshot) >= {"no_gradient", "unused_variable"}


def test_autocast_counts_each_product_once_in_its_own_type(tmp_path):
    def loss(model, x):
        with torch.autocast("cpu", torch.bfloat16):
            return models.loss_of(model, x)

    state = models.train(models.residual, recording(tmp_path), loss=loss)
    assert all(map(torch.equal, state, models.train(models.residual, loss=loss)))
    snapshot = tb_opgraph.load(tmp_path)
    assert layers_of(snapshot)["head"].phases["forward"].flops == 2 * 32 * 16 * 4
    assert {op.outputs[0].dtype for op in snapshot.ops if op.flops} == {"bfloat16"}


@pytest.mark.parametrize("first_update", [3, 0])
@pytest.mark.parametrize("has_batches", [True, False])
def test_a_step_is_one_update_with_its_micro_batches(tmp_path, first_update, has_batches):
    model, x = models.residual()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    items = [x] * 28 if has_batches else range(28)
    for number, _ in enumerate(tb_opgraph.record(items, tmp_path, steps=3)):
        models.loss_of(model, x).backward()
        if number % 4 == first_update:
            optimizer.step()
            optimizer.zero_grad()
    snapshot = tb_opgraph.load(tmp_path)
    updates = [op for op in snapshot.ops if op.phase == "optimizer" and op.type == "aten::add_"]
    assert {(op.origin, op.timing.count) for op in updates} == {("graph", 3)}
    assert layers_of(snapshot)["head"].phases["forward"].flops == 4 * (2 * 32 * 16 * 4)
    assert (snapshot.examples_per_step, snapshot.memory[0].batch) == (4 * 32, 32)
    assert "no_gradient" not in codes(snapshot)


def test_two_models_go_by_their_classes_and_a_manual_update_is_found(tmp_path):
    generator, critic = (type(name, (nn.Sequential,), {})(nn.Linear(4, 4)) for name in "GD")
    for _ in tb_opgraph.record(range(6), tmp_path, steps=3):
        for model in (critic, generator):
            critic(generator(torch.randn(8, 4))).mean().backward()
            for weight in model.parameters():
                weight.data -= 0.1 * weight.grad
    snapshot = tb_opgraph.load(tmp_path)
    assert {op.layer for op in snapshot.ops if op.flops} == {"G/0", "D/0"}
    assert {op.phase for op in snapshot.ops if op.type == "aten::sub_"} == {"optimizer"}
    assert {variable.status for variable in snapshot.variables} == {"updated"}


def test_a_loop_of_varying_length_keeps_its_layers(tmp_path):
    model = nn.ModuleDict({"cell": nn.RNNCell(4, 4), "head": nn.Linear(4, 2)})
    for step in tb_opgraph.record(range(7), tmp_path, steps=4):
        state = None
        for _ in range(8 + step % 3):
            state = model["cell"](torch.ones(2, 4), state)
        model["head"](state).sum().backward()
    layers = layers_of(tb_opgraph.load(tmp_path))
    assert layers["head"].phases["forward"].flops == 2 * 2 * 4 * 2
    assert layers["cell"].phases["forward"].flops == (10 + 8 + 9 + 10) * 2 * (2 * 2 * 4 * 4) // 4


def test_the_wait_for_a_loader_is_input(tmp_path):
    def collate(rows):
        time.sleep(0.2)
        return torch.stack(rows)

    model, x = models.residual()
    loader = torch.utils.data.DataLoader(x, batch_size=4, collate_fn=collate)
    for batch in tb_opgraph.record(loader, tmp_path, steps=2):
        models.loss_of(model, batch).backward()
    snapshot = tb_opgraph.load(tmp_path)
    assert snapshot.step_parts["input_wait"] >= 200_000
    assert (snapshot.examples_per_step, snapshot.joined_share) == (4, pytest.approx(1, abs=0.1))
