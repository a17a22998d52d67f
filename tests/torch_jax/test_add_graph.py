"""A graph that PyTorch's own `add_graph` wrote."""

import pytest
import torch
from torch import nn
from torch.utils.tensorboard import SummaryWriter

import tb_opgraph
from tb_opgraph.cli import main
from tb_opgraph.drawing.build import build_hierarchy


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.head = nn.Linear(4, 2)
        self.scale = nn.Parameter(torch.ones(2))

    def forward(self, x):
        return self.head(self.features(x).mean((2, 3))) * self.scale


@pytest.fixture(scope="module")
def logdir(tmp_path_factory):
    folder = tmp_path_factory.mktemp("add_graph")
    with SummaryWriter(folder) as writer:
        writer.add_graph(Net(), torch.ones(2, 3, 8, 8))
    return folder


def test_it_is_called_pytorch_and_gets_no_advice_about_tensorflow(logdir):
    snapshot = tb_opgraph.load(logdir)
    assert snapshot.framework == "pytorch"
    assert [finding.code for finding in snapshot.findings] == ["pytorch_graph"]
    assert {op.phase for op in snapshot.ops} == {"forward"}


def test_its_layers_are_the_modules_and_not_their_weights_or_the_inputs(logdir):
    features = "Net/Sequential[features]"
    assert {op.layer for op in tb_opgraph.load(logdir).ops} == {
        None,
        "Net",
        f"{features}/Conv2d[0]",
        f"{features}/BatchNorm2d[1]",
        f"{features}/ReLU[2]",
        "Net/Linear[head]",
    }


def test_constants_and_lists_are_plumbing_through_which_edges_pass(tmp_path):
    class Joined(nn.Module):
        def forward(self, x):
            return torch.cat([x.relu(), x.tanh()], 1).sum((0, 1))

    with SummaryWriter(tmp_path) as writer:
        writer.add_graph(Joined(), torch.ones(2, 3))
    snapshot = tb_opgraph.load(tmp_path)
    assert {"prim::Constant", "prim::ListConstruct"} <= {op.type for op in snapshot.ops}
    boxes = {box.type: box for box in build_hierarchy(snapshot, "forward").root.walk() if box.op}
    assert set(boxes) == {"IO Node", "aten::relu", "aten::tanh", "aten::cat", "aten::sum"}
    sources = {link.source.type for link in boxes["aten::cat"].incoming}
    assert sources == {"aten::relu", "aten::tanh"}


def test_its_export_opens_with_the_same_kinds_of_op(logdir, tmp_path):
    main(["export", str(logdir), "-o", str(tmp_path / "graph.json")])
    live, stored = tb_opgraph.load(logdir), tb_opgraph.load(tmp_path / "graph.json")
    assert [op.kind for op in stored.ops] == [op.kind for op in live.ops]
    assert [op.kind for op in live.ops].count("matmul") == 2
