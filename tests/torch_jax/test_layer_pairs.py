"""Which layers of two PyTorch models are taken for the same, where names and places mislead."""

import collections

import pytest
import torch
from torch import nn

import tb_opgraph


@pytest.fixture
def diff(tmp_path):
    def capture(name, model, optimizer=torch.optim.SGD):
        optimizer = optimizer(model.parameters())
        for x in tb_opgraph.record([torch.ones(2, 3, 8)] * 8, tmp_path / name, skip=1, steps=2):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()
        return tmp_path / name

    return lambda a, b, **of_b: tb_opgraph.compare(capture("a", a), capture("b", b, **of_b))


def partners(comparison):
    return {row.a: row.b for row in (*comparison.layers, *comparison.blocks) if row.a}


class Transformer(nn.Transformer):
    def __init__(self, encoders, decoders, **options):
        super().__init__(8, 2, encoders, decoders, 16, batch_first=True, **options)

    def forward(self, x):
        return super().forward(x, x)


def test_an_encoders_layers_are_not_taken_for_a_decoders(diff):
    comparison = diff(Transformer(3, 1), Transformer(1, 3))
    gone = ("encoder/layers/1", "encoder/layers/2")
    found = partners(comparison)
    assert found == {name: None if name.startswith(gone) else name for name in found}
    assert "multihead_attn" not in " ".join(comparison.causes)


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_norms_that_moved_keep_their_partners_and_their_shapes(diff):
    comparison = diff(Transformer(2, 2), Transformer(2, 2, norm_first=True))
    assert all(a == b for a, b in partners(comparison).items())
    rows = [row for row in comparison.ops if row.type == "aten::native_layer_norm_backward"]
    assert rows and not [c for row in rows for c in row.changes if c.aspect == "shape"]


def layers(activation=nn.ReLU):
    return [nn.Linear(8, 16), activation(), nn.Linear(16, 16), activation(), nn.Linear(16, 4)]


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
def test_layers_are_found_inside_a_new_container(diff, activation):
    first, *middle, last = layers(activation)
    comparison = diff(nn.Sequential(*layers()), nn.Sequential(first, nn.Sequential(*middle), last))
    assert partners(comparison) == {"0": "0", "1": "1/0", "2": "1/1", "3": "1/2", "4": "2"}
    assert "added" not in " ".join(comparison.causes)


def test_a_named_layer_keeps_its_partner_when_it_moves_and_grows(diff):
    def model(**layers):
        return nn.Sequential(collections.OrderedDict(layers))

    a = model(norm=nn.LayerNorm(8), up=nn.Linear(8, 16), act=nn.ReLU(), head=nn.Linear(16, 4))
    b = model(up=nn.Linear(8, 32), act=nn.ReLU(), norm=nn.LayerNorm(32), head=nn.Linear(32, 4))
    assert partners(diff(a, b)) == {name: name for name in ("norm", "up", "act", "head")}


def mlp(width):
    return nn.Sequential(nn.Linear(8, width), nn.ReLU(), nn.Linear(width, 4))


def test_a_matmul_has_changed_with_its_weight_although_its_result_has_not(diff):
    [row] = (r for r in diff(mlp(8), mlp(32)).ops if r.layer == "2" and r.type == "aten::addmm")
    assert [(change.a, change.b) for change in row.changes] == [([4, 8], [4, 32])]


def test_another_optimizer_is_named_by_its_state(diff):
    causes = diff(mlp(8), mlp(8), optimizer=torch.optim.Adam).causes
    assert "optimizer state per weight 0 → 2" in causes


class Images(nn.Module):
    def __init__(self):
        super().__init__()
        convolutions = nn.Conv2d(3, 4, 1), nn.Conv2d(4, 5, 2), nn.Conv2d(5, 6, 1, bias=False)
        body = [layer for each in convolutions for layer in (each, nn.ReLU())]
        self.net = nn.Sequential(*body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(6, 7))

    def forward(self, x):
        return self.net(x.view(2, 3, 2, 4))


def test_a_compiled_model_is_the_same_model_and_no_layer_gets_anothers_ops(diff, tmp_path):
    comparison = diff(Images(), torch.compile(Images()))
    assert comparison.causes[0] == "compiled by torch.compile"
    assert {(row.a == row.b, row.status) for row in comparison.layers} == {(True, "same")}
    assert {"net/0", "net/2", "net/8"} <= {row.a for row in comparison.layers}
    ops = tb_opgraph.load(tmp_path / "b").ops
    gradients = [op.layer for op in ops if op.type == "aten::convolution_backward"]
    assert gradients[0] in ("net/4", None) and gradients[1:] == ["net/2", "net/0"]


def test_one_wider_layer_changes_no_other_in_a_compiled_region(diff):
    def compiled(width):
        model = nn.Sequential(nn.Linear(8, 12), nn.LayerNorm(12), nn.Linear(12, width))
        return torch.compile(model, backend="aot_eager")

    changed = {row.b for row in diff(compiled(4), compiled(32)).layers if row.status != "same"}
    assert changed == {"2"}
