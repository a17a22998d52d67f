"""Layers, weights, the batch and memory of real PyTorch models, beside PyTorch's own figures."""

import collections
import copy
import sys

import pytest
import torch
import transformers
from torch import nn
from torch.nn import functional

import tb_opgraph
from tb_opgraph.tables.derived import layers_of
from tests.torch_jax import pytorch_models as models
from tests.torch_jax.pytorch_models import codes
from tests.torch_jax.test_pytorch_safety import run_script

pytestmark = pytest.mark.filterwarnings("error:tb-opgraph")


def capture(logdir, model, batch, loss, after=lambda: None, **options):
    optimizer = torch.optim.Adam((p for p in model.parameters() if p.requires_grad), **options)
    for each in tb_opgraph.record([batch] * 4, logdir, steps=1):
        optimizer.zero_grad()
        loss(model, each).backward()
        optimizer.step()
        after()
    return tb_opgraph.load(logdir)


SIZES = {"vocab_size": 48, "hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
LANGUAGE_MODELS = {
    "LlamaForCausalLM": {"num_key_value_heads": 1},
    "BertForMaskedLM": {"max_position_embeddings": 8},
    "MixtralForCausalLM": {"num_key_value_heads": 1, "num_local_experts": 2},
}


@pytest.mark.parametrize("name", LANGUAGE_MODELS)
def test_the_layers_of_transformers_are_their_modules(tmp_path, name):
    kind = getattr(transformers, name)
    model = kind(kind.config_class(num_hidden_layers=1, **SIZES, **LANGUAGE_MODELS[name]))
    tokens = torch.randint(48, (3, 8))
    snapshot = capture(tmp_path, model, tokens, lambda model, x: model(x, labels=x).loss)
    layers = layers_of(snapshot)
    assert layers.keys() <= {path.replace(".", "/") for path, _ in model.named_modules()}
    assert (layers[""].parameters, snapshot.examples_per_step) == (model.num_parameters(), 3)


def wide():
    return nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 32))


def contrastive(model, x):
    z = model(x)
    return functional.cross_entropy(z @ z.T, torch.arange(len(z)))


def two_views(model, x):
    z = torch.cat([model(x), model(-x)])
    return (z @ z.T).logsumexp(1).mean()


def distances(model, x):
    z = model(x)
    return (z[:, None] - z[None]).square().sum(-1).mean()


def correlation_of_features(model, x):
    return (model(x).T @ model(-x)).square().mean()


@pytest.mark.parametrize(
    ("loss", "small"),
    [
        # With 32, the weights, the activations and the similarities all have one shape.
        (models.loss_of, 32),
        (contrastive, 12),
        (contrastive, 32),
        (two_views, 12),
        (distances, 12),
        (correlation_of_features, 12),
    ],
)
def test_the_batch_that_fits_is_the_one_that_takes_that_memory(tmp_path, loss, small):
    first, second = (
        capture(tmp_path / str(batch), wide(), torch.ones(batch, 32), loss).memory[0]
        for batch in (small, 400)
    )
    # What else this process holds can change between the two.
    peak = second.peak_bytes - second.older_bytes + first.older_bytes
    assert first.largest_batch(peak) == pytest.approx(400, rel=0.1)
    is_linear = loss in (models.loss_of, correlation_of_features)
    assert (first.bytes_per_example is not None) == is_linear
    assert any("square of the batch" in each for each in first.caveats) != is_linear


def test_a_length_that_equals_the_batch_makes_no_square(tmp_path):
    def loss(model, x):
        places = torch.arange(8)
        scores = (z := model(x)) @ z.mT
        return scores.masked_fill(places[:, None] < places, 0).softmax(-1).square().mean()

    (memory,) = capture(tmp_path, wide(), torch.ones(8, 8, 32), loss).memory
    assert memory.bytes_per_example and not any(each.bytes_per_pair for each in memory.growth)


def test_activations_that_have_a_weights_shape_still_grow(tmp_path):
    small, large = (
        capture(tmp_path / str(n), wide(), torch.ones(n, 8, 32), models.loss_of).memory[0]
        for n in (4, 5)
    )
    assert small.bytes_per_example == pytest.approx(large.bytes_per_example, rel=0.02)


def test_results_of_kernels_that_no_op_shows_still_grow(tmp_path):
    """As those of torch.compile's C++ kernels, the result comes from nowhere."""

    def loss(model, x):
        return model(
            torch.frombuffer(bytearray(len(x) * 3 * 128), dtype=x.dtype).view(-1, 32)
        ).sum()

    small, large = (
        capture(tmp_path / str(n), wide(), torch.ones(n, 1), loss).memory[0] for n in (5, 400)
    )
    peak = large.peak_bytes - large.older_bytes + small.older_bytes
    assert small.largest_batch(peak) == pytest.approx(400, rel=0.1)


def test_a_plain_trace_shows_what_grows_with_the_square_too(tmp_path):
    model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.Flatten())
    for batch in (24, 400):
        handler = torch.profiler.tensorboard_trace_handler(str(tmp_path / str(batch)))
        with torch.profiler.profile(
            record_shapes=True, profile_memory=True, on_trace_ready=handler
        ):
            contrastive(model, torch.ones(batch, 2, 8)).backward()
    small, large = (tb_opgraph.load(tmp_path / each).memory[0] for each in ("24", "400"))
    assert small.largest_batch(large.peak_bytes) == pytest.approx(400, rel=0.1)


@pytest.mark.parametrize("keep", [lambda m, x: m(x).detach(), lambda m, x: m(x).mean()])
def test_a_leak_is_in_the_peak_and_not_in_what_an_example_costs(tmp_path, keep):
    def memory(name, kept):
        model = nn.Sequential(nn.Linear(20, 300), nn.ReLU(), nn.Linear(300, 500))
        optimizer = torch.optim.SGD(model.parameters())
        for x in tb_opgraph.record([torch.ones(64, 20)] * 9, tmp_path / name, steps=5):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
            kept.append(keep(model, x))
        return tb_opgraph.load(tmp_path / name).memory[0]

    sound, leaking = memory("sound", collections.deque(maxlen=0)), memory("leaking", [])
    assert leaking.peak_bytes > sound.peak_bytes + 4 * 64 * 300 * 4
    assert leaking.bytes_per_example == pytest.approx(sound.bytes_per_example, rel=0.01)
    assert "never sees freed" in leaking.caveats[-1] and not sound.caveats


def test_no_batch_is_named_for_a_loss_over_all_triplets(tmp_path):
    def loss(model, x):
        apart = torch.cdist(z := model(x), z)
        return (apart[:, :, None] - apart[:, None]).relu().mean()

    (memory,) = capture(tmp_path, wide(), torch.randn(12, 32), loss).memory
    assert memory.largest_batch(1 << 30) is None
    assert any("cube of the batch" in each for each in memory.caveats)


class OwnRecurrence(nn.Module):
    def __init__(self):
        super().__init__()
        self.step = nn.Linear(8, 8)

    def forward(self, x):
        state = 0
        for each in x:
            state = self.step(each + state).tanh()
        return state


class OneByOne(OwnRecurrence):
    def forward(self, x):
        return sum(self.step(each) for each in x)


@pytest.mark.parametrize(
    ("build", "call", "examples"),
    [
        (lambda: nn.LSTM(8, 8), lambda model, x: model(x)[0], 4),
        (lambda: nn.TransformerEncoderLayer(8, 2, 8), lambda model, x: model(x), 4),
        (OwnRecurrence, lambda model, x: model(x), 4),
        (lambda: nn.GRU(8, 8), lambda model, x: model(x.transpose(0, 1))[0], 7),
        (lambda: nn.GRU(8, 8, batch_first=True), lambda model, x: model(x)[0], 7),
        (OneByOne, lambda model, x: model(x), 7),
    ],
)
@pytest.mark.parametrize("is_fetched", [True, False])
def test_the_batch_is_the_axis_that_the_model_takes_for_it(
    tmp_path, build, call, examples, is_fetched
):
    x = torch.ones(7, 4, 8)
    snapshot = capture(tmp_path, build(), x if is_fetched else 0, lambda m, _: call(m, x).sum())
    assert snapshot.examples_per_step == snapshot.memory[0].batch == examples


@pytest.mark.parametrize("kept_as", ["list", "module"])
def test_an_average_of_the_weights_is_in_the_peak_and_no_part_of_the_model(tmp_path, kept_as):
    model, x = nn.Sequential(nn.Linear(256, 256)), torch.ones(2, 256)
    before = capture(tmp_path / "before", model, x, models.loss_of).memory[0]
    twin = copy.deepcopy(model) if kept_as == "module" else None
    average = [*twin.parameters()] if twin else [p.detach().clone() for p in model.parameters()]

    @torch.no_grad()
    def update():
        for kept, weight in zip(average, model.parameters(), strict=True):
            kept.lerp_(weight, 0.1)

    snapshot = capture(tmp_path / "after", model, x, models.loss_of, update)
    (memory,) = snapshot.memory
    assert memory.peak_bytes - before.peak_bytes == pytest.approx(before.weights_bytes, rel=0.05)
    assert memory.weights_bytes == before.weights_bytes
    assert layers_of(snapshot).keys() == {"", "0"}
    assert "no_gradient" not in codes(snapshot)


def test_the_parts_of_a_foreach_update_are_in_their_layers(tmp_path):
    snapshot = capture(tmp_path, wide(), torch.ones(2, 32), models.loss_of, foreach=True)
    updates = [op for op in snapshot.ops if op.type == "aten::addcdiv_"]
    assert sorted(op.layer for op in updates) == ["0", "0", "2", "2"]
    assert {op.layer for op in snapshot.ops if op.type == "aten::_foreach_addcdiv_"} == {None}


@pytest.mark.parametrize("reentrant", [True, False])
def test_a_checkpoint_that_runs_again_unseen_keeps_its_layers(tmp_path, reentrant):
    """On a GPU the backward pass has a thread of its own, which no trace function follows."""

    def recomputed(is_seen):
        model, x = models.residual(reentrant)
        for _ in tb_opgraph.record(range(4), tmp_path / str(is_seen), steps=1):
            loss, tracing = models.loss_of(model, x), sys.gettrace()
            sys.settrace(tracing if is_seen else None)
            loss.backward()
            sys.settrace(tracing)
        ops = tb_opgraph.load(tmp_path / str(is_seen)).ops
        types = ("aten::linear", "aten::addmm", "aten::relu", "aten::dropout")
        ops = [op for op in ops if op.phase == "backward" and op.origin == "graph"]
        return [(op.type, op.layer) for op in ops if op.type in types]

    assert {("aten::linear", "second/up"), ("aten::relu", "second")} < {*(seen := recomputed(True))}
    assert recomputed(False) == seen


SHARDED = """
    import sys, torch, tb_opgraph
    from torch.distributed import device_mesh, fsdp

    folder, rank = sys.argv[1], int(sys.argv[2])
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    mesh = device_mesh.init_device_mesh("cpu", (2,))

    def train(name, wrap):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(64, 33), torch.nn.Linear(33, 1))
        if name == "second":
            for module in (model[0], model):
                fsdp.fully_shard(module, mesh=mesh)
        else:
            model = fsdp.FullyShardedDataParallel(
                model, device_id=torch.device("cpu"), use_orig_params=True
            )
        optimizer = torch.optim.Adam(model.parameters())
        for x in wrap([torch.ones(2, 64) + rank] * 6):
            optimizer.zero_grad(), model(x).sum().backward(), optimizer.step()
        local = lambda tensor: tensor.to_local() if hasattr(tensor, "to_local") else tensor
        slots = [local(each) for state in optimizer.state.values() for each in state.values()]
        return [local(each).detach() for each in model.parameters()], slots

    for name in ("first", "second"):
        found = train(name, lambda batches: tb_opgraph.record(batches, f"{folder}/{name}", steps=2))
        assert all(map(torch.equal, found[0], train(name, iter)[0]))
        with open(f"{folder}/{name}{rank}", "w") as file:
            print(*(sum(each.nbytes for each in tensors) for tensors in found), file=file)
    torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface as Linux does")
def test_under_fsdp_each_rank_holds_its_shard_of_a_whole_model(tmp_path):
    ranks = [run_script(SHARDED, tmp_path, rank, GLOO_SOCKET_IFNAME="lo") for rank in (0, 1)]
    for process in ranks:
        errors = process.communicate()[1]
        assert process.returncode == 0 and "tb-opgraph" not in errors, errors
    for name, rank in ((name, rank) for name in ("first", "second") for rank in (0, 1)):
        snapshot = tb_opgraph.load(tmp_path / name, rank=rank)
        (memory,) = snapshot.memory
        right = [int(each) for each in (tmp_path / f"{name}{rank}").read_text().split()]
        assert [memory.weights_bytes, memory.optimizer_bytes] == right
        # As many examples as ranks, and the gathered weights do not grow with them.
        assert memory.bytes_per_example < 4 * 4 * (64 + 33)
        layers = layers_of(snapshot)
        assert (layers["0"].parameters, layers["1"].parameters) == (65 * 33, 34)
        assert layers["0"].phases["optimizer"].self_us > 0
        assert not codes(snapshot) & {"no_gradient", "unused_variable"}
