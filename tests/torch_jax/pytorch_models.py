"""Small models that each need something else of a capture, and what PyTorch itself says of them."""

from collections import OrderedDict

import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import tb_opgraph

# Idle threads spin, which on a busy machine takes longer than these models.
torch.set_num_threads(1)


class Block(nn.Module):
    def __init__(self, reentrant=None):
        super().__init__()
        self.up, self.down = nn.Linear(16, 64), nn.Linear(64, 16)
        self.drop, self.norm = nn.Dropout(0.1), nn.LayerNorm(16)
        self.reentrant = reentrant

    def inner(self, x):
        return self.down(self.drop(torch.relu(self.up(x))))

    def forward(self, x):
        if self.reentrant is None:
            return self.norm(x + self.inner(x))
        return self.norm(x + checkpoint(self.inner, x, use_reentrant=self.reentrant))


def residual(reentrant=None):
    stack = OrderedDict(first=Block(), second=Block(reentrant), head=nn.Linear(16, 4))
    return nn.Sequential(stack), torch.randn(32, 16)


def convolutions():
    stack = [nn.Conv2d(3, 8, 3, stride=2, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)]
    stack += [
        nn.ConvTranspose2d(8, 4, 2, stride=2),
        nn.MaxPool2d(2),
        nn.Conv2d(4, 4, 3, dilation=2),
    ]
    return nn.Sequential(*stack, nn.Flatten(), nn.Linear(64, 2)), torch.randn(6, 3, 16, 16)


def attention(dropout=0.1):
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout, batch_first=True)
    stack = nn.Embedding(50, 16), nn.TransformerEncoder(layer, 2), nn.Linear(16, 50)
    return nn.Sequential(*stack), torch.randint(50, (6, 12))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(8, 16, batch_first=True), nn.GRU(16, 16, batch_first=True)
        self.heads = nn.ModuleDict({"label": nn.Linear(16, 3)})

    def forward(self, x):
        return self.heads["label"](self.gru(self.lstm(x)[0])[0][:, -1])


class SharedAndFrozen(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared, self.frozen = nn.Linear(16, 16), nn.Linear(16, 16).requires_grad_(False)
        self.again, self.scale = self.shared, nn.Parameter(torch.ones(16))

    def forward(self, x):
        return self.again(functional.gelu(self.frozen(self.shared(x).relu_()))) * self.scale


MODELS = {
    "residual": residual,
    "convolutions": convolutions,
    "attention": attention,
    "fused attention": lambda: attention(dropout=0.0),
    "recurrent": lambda: (Recurrent(), torch.randn(6, 5, 8)),
    "shared and frozen": lambda: (SharedAndFrozen(), torch.randn(6, 5, 16)),
    "checkpoint": lambda: residual(reentrant=False),
    "reentrant checkpoint": lambda: residual(reentrant=True),
}


def loss_of(model, x):
    return model(x).square().mean()


def train(build, wrap=lambda steps: steps, steps=7, loss=loss_of):
    """Returns all that the training changes."""
    torch.manual_seed(0)
    model, x = build()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in wrap(range(steps)):
        optimizer.zero_grad()
        loss(model, x).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    return [*model.state_dict().values(), torch.get_rng_state()]


def saved_bytes(model, x):
    """What autograd keeps for the backward pass, without the weights and the batch."""
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        loss_of(model, x)
    outside = {t.untyped_storage().data_ptr() for t in (x, *model.parameters(), *model.buffers())}
    sizes = {t.untyped_storage().data_ptr(): t.untyped_storage().nbytes() for t in saved}
    return sum(size for address, size in sizes.items() if address not in outside)


def recording(logdir, **options):
    return lambda steps: tb_opgraph.record(steps, logdir, **{"steps": 3} | options)


def codes(snapshot):
    return {finding.code for finding in snapshot.findings}
