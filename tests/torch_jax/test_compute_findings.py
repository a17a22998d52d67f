"""Causes in the compute of real PyTorch steps on a CPU, and steps that only look like them."""

from functools import partial

import pytest
import torch
from torch import nn

import tb_opgraph
from tb_opgraph.tables.layers import layer_table
from tb_opgraph.tables.search import Search
from tests.support import compute_steps as steps
from tests.support.fixes import finding_of


@pytest.fixture(autouse=True)
def _one_thread():
    """Threads that wait for each other on a busy machine would decide the ops' times."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def captured(folder, step):
    for _ in tb_opgraph.record(range(12), folder, steps=3):
        step()
    return tb_opgraph.load(folder)


@pytest.mark.parametrize(
    ("code", "step_with"),
    [
        ("unfused_attention", partial(steps.attention, size=8)),
        ("unfused_optimizer", steps.updates),
        ("layout_conversions", steps.transposed_images),
        ("frozen_prefix", steps.frozen_backbone),
    ],
)
def test_a_cause_is_found_and_its_printed_fix_removes_it(tmp_path, code, step_with):
    finding = finding_of(captured(tmp_path / "slow", step_with(None)), code)
    assert bool(finding.saves_us) == (code != "layout_conversions")
    assert finding_of(captured(tmp_path / "fixed", step_with(finding.fix)), code) is None


def test_a_formula_that_is_written_out_is_a_chain(tmp_path):
    snapshot = captured(tmp_path, steps.chains(None, width=16, rows=1 << 15))
    types = {snapshot.ops_by_name[name].type for name in finding_of(snapshot, "unfused_ops").ops}
    assert "aten::mul" in types
    assert not types & {"aten::mm", "aten::addmm"}


def test_a_cpu_has_no_fused_attention_with_dropout(tmp_path):
    snapshot = captured(tmp_path, steps.attention(None, length=256, dropout=0.1))
    assert finding_of(snapshot, "unfused_attention") is None


def test_a_backbone_behind_augmentation_is_not_to_be_cached(tmp_path):
    noisy = partial(steps.Formula, lambda x: x + torch.randn_like(x))
    assert not finding_of(captured(tmp_path, steps.frozen_backbone(None, noisy)), "frozen_prefix")


def test_a_generator_that_is_trained_in_the_next_pass_is_not_frozen(tmp_path):
    generator, critic, x = nn.Linear(1024, 1024), nn.Linear(1024, 1), torch.randn(256, 1024)

    def step():
        with torch.no_grad():
            fake = generator(x)
        critic(fake).mean().backward()
        critic(generator(x)).mean().backward()

    assert finding_of(captured(tmp_path, step), "frozen_prefix") is None


def test_a_moving_average_of_the_model_is_not_frozen(tmp_path):
    model, teacher, x = nn.Linear(512, 512), nn.Linear(512, 512), torch.randn(512, 512)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)
    teacher.requires_grad_(False)

    def step():
        (teacher(x) - model(x)).square().mean().backward()
        optimizer.step()
        teacher.weight.lerp_(model.weight.detach(), 0.01)

    assert finding_of(captured(tmp_path, step), "frozen_prefix") is None


class Gated(nn.Module):
    def __init__(self):
        super().__init__()
        self.gate, self.up, self.down = nn.Linear(8, 16), nn.Linear(8, 16), nn.Linear(16, 8)

    def forward(self, x):
        return self.down(self.gate(x).relu() * self.up(x))


def test_compiled_matmuls_are_in_the_layers_of_their_weights(tmp_path):
    model, x = (
        torch.compile(nn.Sequential(Gated(), Gated())),
        torch.randn(24, 8, requires_grad=True),
    )
    snapshot = captured(tmp_path / "capture", steps.training(model, x))
    assert snapshot.joined_share > 0.9
    layers = tb_opgraph.table(snapshot, "layers")
    flops = {
        name: each
        for name, each in zip(layers["name"], layers["flops"], strict=True)
        if "/" in name
    }
    assert flops == {
        f"{n}/{part}": 3 * 2 * 24 * 8 * 16 for n in "01" for part in ("gate", "up", "down")
    }

    with torch.profiler.profile() as profiler:
        model(x).sum().backward()
    profiler.export_chrome_trace(str(tmp_path / "host.pt.trace.json"))
    table = layer_table(tb_opgraph.load(tmp_path / "host.pt.trace.json"), Search())
    assert "torch.compile" in table["lacking"]["message"]
