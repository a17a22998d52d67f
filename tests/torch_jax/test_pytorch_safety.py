"""A capture of PyTorch changes nothing, stops nothing, and logs none of the user's data."""

import gc
import gzip
import os
import subprocess
import sys
import textwrap
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn, profiler

import tb_opgraph
from tb_opgraph.capture.pytorch import private, recorder
from tb_opgraph.tables.derived import layers_of
from tests.torch_jax import pytorch_models as models
from tests.torch_jax.pytorch_models import codes, recording

pytestmark = pytest.mark.filterwarnings("error:tb-opgraph")


@pytest.fixture(autouse=True)
def nothing_stays_behind():
    before = sys.gettrace(), sys.getprofile(), torch.autograd.profiler._enable_profiler
    yield
    assert (
        sys.gettrace(),
        sys.getprofile(),
        torch.autograd.profiler._enable_profiler,
    ) == before
    assert not private.is_profiling()


def small():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2)), torch.ones(3, 4)


def run_script(text, *arguments, **environment):
    command = [sys.executable, "-c", textwrap.dedent(text), *map(str, arguments)]
    return subprocess.Popen(
        command, env=os.environ | environment, text=True, stderr=subprocess.PIPE
    )


def test_it_prints_one_line_and_logs_no_data(tmp_path, capfd):
    model, x = small()
    for _ in tb_opgraph.record(range(6), tmp_path, steps=2, sources=False):
        with profiler.record_function('patient "Secret"\\\n'):
            (model(x) * 0.31415926).sum().backward()
    printed = capfd.readouterr()
    assert (printed.out.count("\n"), printed.err) == (1, "")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    logged = b"".join(
        gzip.decompress(p.read_bytes()) if p.suffix == ".gz" else p.read_bytes() for p in files
    )
    for text in (b"Secret", b"0.31415", b"test_pytorch_safety", b"tb-opgraph-"):
        assert text not in logged
    assert tb_opgraph.load(tmp_path).profiled_steps == 2


def test_it_keeps_no_tensor_and_no_model_alive(tmp_path):
    model, x = small()
    gc.disable()
    try:
        for _ in tb_opgraph.record(range(6), tmp_path, steps=2):
            result = model(x)
            result.sum().backward()
            seen, result = weakref.ref(result), None
            assert seen() is None
    finally:
        gc.enable()
    seen, model = weakref.ref(model), None
    gc.collect()
    assert seen() is None


@pytest.mark.parametrize(("fails_at", "timed"), [(1, 0), (4, 2)])
def test_an_exception_passes_and_leaves_the_whole_steps(tmp_path, fails_at, timed):
    model, x = small()
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        for step in tb_opgraph.record(range(9), tmp_path):
            model(x.T if step == fails_at else x).sum().backward()
    snapshot = tb_opgraph.load(tmp_path)
    assert snapshot.profiled_steps == timed
    assert any(op.phase == "backward" for op in snapshot.ops)


def test_a_step_that_runs_out_of_memory_names_the_layer(tmp_path):
    model = nn.Sequential(nn.Conv1d(1, 1, 1), nn.Upsample(scale_factor=2**50))
    with pytest.raises(RuntimeError, match="allocate"):
        for _ in tb_opgraph.record(range(9), tmp_path):
            model(torch.ones(1, 1, 4)).sum().backward()
    snapshot = tb_opgraph.load(tmp_path)
    (finding,) = [each for each in snapshot.findings if each.code == "out_of_memory"]
    assert snapshot.ops_by_name[finding.ops[0]].layer == "1"


@pytest.mark.filterwarnings("ignore:tb-opgraph. another profiler")
@pytest.mark.parametrize(("wait", "warmup"), [(0, 1), (1, 3), (3, 1)])
def test_the_users_profiler_goes_first(tmp_path, wait, warmup):
    model, x = small()
    schedule = profiler.schedule(wait=wait, warmup=warmup, active=2, repeat=1)
    handler = profiler.tensorboard_trace_handler(str(tmp_path / "own"))
    with profiler.profile(schedule=schedule, on_trace_ready=handler) as own:
        for _ in tb_opgraph.record(range(20), tmp_path / "capture", steps=4):
            model(x).sum().backward()
            own.step()
    for folder, steps in {"own": 2, "capture": 4}.items():
        snapshot = tb_opgraph.load(tmp_path / folder)
        assert [op.timing.count for op in snapshot.ops if op.type == "aten::relu"] == [steps]


def test_beside_a_debugger_there_are_layers_and_no_lines(tmp_path):
    before = sys.gettrace()
    sys.settrace(debugger := lambda *_: None)
    try:
        models.train(small, recording(tmp_path))
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(before)
    op = tb_opgraph.load(tmp_path).ops_by_name["0/linear"]
    assert (op.layer, op.source) == ("0", None)


@pytest.mark.parametrize("part", ["mark", "profiler_config"])
def test_a_change_in_pytorch_gives_one_warning(tmp_path, monkeypatch, part):
    monkeypatch.setattr(private, part, None)
    with pytest.warns(RuntimeWarning, match="could not record the graph with PyTorch") as warnings:
        state = models.train(small, recording(tmp_path))
    assert len(warnings) == 1
    assert all(map(torch.equal, state, models.train(small)))


def test_a_loop_over_epochs_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "MAX_OPS", 300)
    model, x = small()
    with pytest.warns(RuntimeWarning, match="around the loop over batches"):
        for _ in tb_opgraph.record(range(3), tmp_path):
            for _ in range(60):
                model(x)


def test_each_epoch_logs_nothing_more(tmp_path):
    model, x = small()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        for _ in tb_opgraph.record(range(8), tmp_path, steps=2):
            optimizer.zero_grad()
            model(x).sum().backward()
            optimizer.step()
    assert len(list(tmp_path.glob("events*"))) == 1


def collate_in_a_thread(rows):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: sum(torch.stack(rows).sin() for _ in range(50))).result()


def test_workers_that_are_forked_within_a_step_record_nothing(tmp_path):
    model, x = small()
    loader = torch.utils.data.DataLoader(
        x.repeat(20, 1), batch_size=3, num_workers=1, collate_fn=collate_in_a_thread
    )
    for _ in tb_opgraph.record(range(12), tmp_path, steps=2):
        model(next(iter(loader))).sum().backward()
    snapshot = tb_opgraph.load(tmp_path)
    assert [op.timing.count for op in snapshot.ops if op.type == "aten::relu"] == [2]
    assert not {"aten::stack", "aten::sin"} & {op.type for op in snapshot.ops}


def test_a_fork_handler_that_runs_before_ours_records_nothing(tmp_path):
    script = """
        import os, sys, torch

        def busy():
            for _ in range(200):
                one = 1
                two = 2

        os.register_at_fork(after_in_child=busy)
        import tb_opgraph

        model = torch.nn.Linear(4, 2)
        loader = torch.utils.data.DataLoader(torch.ones(6, 4), batch_size=3, num_workers=1)
        for _ in tb_opgraph.record(range(12), sys.argv[1], steps=2):
            model(next(iter(loader))).sum().backward()
        """
    assert "could not" not in run_script(script, tmp_path).communicate()[1]
    # A child that writes also flushes its copy of the parent's last ops, which are these.
    seeds = [op for op in tb_opgraph.load(tmp_path).ops if op.type == "aten::random_"]
    assert [op.timing and op.timing.count for op in seeds] == [2]


def test_compiled_blocks_are_compiled_no_more_often_and_keep_their_layers(tmp_path):
    compiled = []

    def backend(graph, inputs):
        compiled.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    def build():
        torch.compiler.reset()
        compiled.clear()
        model, x = models.residual()
        model.second = torch.compile(model.second, backend=backend, fullgraph=True)
        return model, x

    state = models.train(build)
    assert all(map(torch.equal, state, models.train(build, recording(tmp_path))))
    snapshot = tb_opgraph.load(tmp_path)
    layer = layers_of(snapshot)["second"]
    assert (len(compiled), layer.parameters) == (1, 2160)
    assert layer.phases["backward"].flops == 2 * layer.phases["forward"].flops == 8 * 32 * 16 * 64
    given = snapshot.ops_by_name["head/linear"].inputs[0]
    assert given == "second/CompiledFunction/native_layer_norm:0"
    assert "compiled_region" in codes(snapshot)
    assert not codes(snapshot) & {"no_gradient", "unused_variable", "recompiled"}


DISTRIBUTED = """
    import sys, torch, tb_opgraph
    from tests.torch_jax import pytorch_models as models

    folder, rank = sys.argv[1], int(sys.argv[2])
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)

    def build():
        model, x = models.residual()
        return torch.nn.parallel.DistributedDataParallel(model), x + rank

    recorded = models.train(build, models.recording(f"{folder}/logs"), steps=12)
    assert all(map(torch.equal, recorded, models.train(build, steps=12)))
    torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface as Linux does")
def test_the_ranks_of_ddp_are_one_snapshot(tmp_path):
    ranks = [run_script(DISTRIBUTED, tmp_path, rank, GLOO_SOCKET_IFNAME="lo") for rank in (0, 1)]
    for process in ranks:
        assert (process.communicate()[1], process.returncode) == ("", 0)
    snapshot = tb_opgraph.load(tmp_path / "logs")
    assert [rank.rank for rank in snapshot.ranks] == [0, 1]
    assert layers_of(snapshot)["head"].phases["forward"].flops == 2 * 32 * 16 * 4
    exchanges = [op for op in snapshot.ops if op.type == "gloo:all_reduce"]
    assert {(op.kind, op.phase, op.layer) for op in exchanges} == {("collective", "backward", None)}
    assert {(op.origin, op.timing.count) for op in snapshot.ops if op.flops} == {("graph", 3)}
    assert snapshot.examples_per_step == 64
    (reduced,) = snapshot.collectives
    weights = sum(weight.numel() for weight in models.residual()[0].parameters())
    assert (reduced.type, reduced.bytes) == ("all_reduce", 4 * weights)


STRAGGLING = """
    import sys, time, torch, tb_opgraph

    folder, rank = sys.argv[1], int(sys.argv[2])
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def collate(rows):
        time.sleep(0.1 * rank)
        return torch.stack(rows)

    loader = torch.utils.data.DataLoader(torch.ones(24, 8), 2, collate_fn=collate)
    for x in tb_opgraph.record(loader, f"{folder}/logs", steps=4):
        model(x).sum().backward()
        optimizer.step()
    torch.distributed.destroy_process_group()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="names the loopback interface as Linux does")
def test_the_rank_with_a_slow_loader_is_the_straggler(tmp_path):
    ranks = [run_script(STRAGGLING, tmp_path, rank, GLOO_SOCKET_IFNAME="lo") for rank in (0, 1)]
    assert [(process.communicate()[1], process.returncode) for process in ranks] == [("", 0)] * 2
    first = tb_opgraph.load(tmp_path / "logs").findings[0]
    assert (first.code, first.ranks) == ("straggler", (1,))
    assert "for its input" in first.message


KERAS = """
    import sys, keras, numpy, tb_opgraph
    from keras.layers import BatchNormalization, Dense, Dropout

    def fit(callbacks):
        keras.utils.set_random_seed(0)
        layers = [Dense(8, name="hidden"), BatchNormalization(name="norm"), Dropout(0.1)]
        model = keras.Sequential([keras.Input((4,)), *layers, Dense(2, name="head")], name="net")
        model.compile("adam", "mse", metrics=["mae"])
        x = numpy.random.rand(48, 4).astype("float32")
        model.fit(x, x[:, :2], 8, epochs=3, validation_split=0.5, verbose=0, callbacks=callbacks)
        return model.get_weights()

    assert all(map(numpy.array_equal, fit([]), fit([tb_opgraph.Callback(sys.argv[1], steps=4)])))
    assert "tensorflow" not in sys.modules
"""


def test_keras_on_pytorch_has_keras_names(tmp_path):
    process = run_script(KERAS, tmp_path, KERAS_BACKEND="torch")
    assert "tb-opgraph" not in process.communicate()[1]
    assert process.returncode == 0
    snapshot = tb_opgraph.load(tmp_path)
    layers = layers_of(snapshot)
    assert (layers["net/hidden"].parameters, layers["net/norm"].parameters) == (40, 32)
    assert {op.timing.count for op in snapshot.ops if op.flops} == {4}
    assert layers["net/head"].phases["backward"].flops == 2 * (2 * 8 * 8 * 2)
    assert {op.phase for op in snapshot.ops if op.type.startswith("aten::_foreach")} == {
        "optimizer"
    }
    assert layers["net/head"].phases["optimizer"].self_us > 0
    assert snapshot.memory[0].layers["net/hidden"].at_peak_bytes["optimizer"] == 2 * 4 * 40
    statuses = {variable.name: variable.status for variable in snapshot.variables}
    assert (statuses["net/head/kernel"], statuses["net/norm/moving_mean"]) == ("updated", "state")
    assert snapshot.examples_per_step == 8
    assert not codes(snapshot) & {"no_gradient", "unused_variable", "time_outside_graph"}
