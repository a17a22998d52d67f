"""PyTorch steps with one cause in their compute. Each is built as it is, or with a printed fix."""

import torch
from torch import nn
from torch.nn import functional

from tests.support.fixes import apply, blocks_of


def training(model, x, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 1e-4)

    def step():
        optimizer.zero_grad()
        model(x).float().mean().backward()
        optimizer.step()

    return step


class Formula(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def written_gelu(x):
    return 0.5 * x * (1 + torch.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def written_norm(x):
    centred = x - x.mean(-1, keepdim=True)
    return centred * torch.rsqrt((centred * centred).mean(-1, keepdim=True) + 1e-5) * 1.1 + 0.1


def chains(fix, function=written_gelu, width=64, rows=8192):
    pairs = ((nn.Linear(width, width), Formula(function)) for _ in range(3))
    model = nn.Sequential(*(layer for pair in pairs for layer in pair))
    return training(apply(fix, model=model)["model"] if fix else model, torch.randn(rows, width))


def attention(fix, length=512, size=16, dropout=0.0):
    fused = fix and compile(blocks_of(fix)[0], "fix", "exec")

    def attend(x):
        query, key, value = x.unflatten(-1, (3, 4, size)).permute(2, 0, 3, 1, 4)
        if not fused:
            scores = (query @ key.transpose(-1, -2) / size**0.5).softmax(-1)
            return functional.dropout(scores, dropout) @ value
        exec(fused, names := {"query": query, "key": key, "value": value})
        return names["mixed"]

    model = nn.Sequential(nn.Linear(32, 12 * size), Formula(attend))
    return training(model, torch.randn(4, length, 32))


def updates(fix, kind=torch.optim.AdamW, batch=4):
    model = nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(4)))
    optimizer = kind(model.parameters(), 1e-4)
    if fix:
        apply(fix, optimizer=optimizer)
    return training(model, torch.randn(batch, 1024), optimizer)


def transposed_images(fix):
    def permute(*axes):
        return Formula(lambda x: x.permute(axes) if fix else x.permute(axes).contiguous())

    def block():
        return nn.Conv2d(64, 64, 1), permute(0, 2, 3, 1), nn.LayerNorm(64), permute(0, 3, 1, 2)

    model = nn.Sequential(*block(), *block(), nn.Conv2d(64, 8, 1))
    names = {"model": model, "x": torch.randn(4, 64, 64, 64)}
    names = apply(fix, **names) if fix else names
    return training(names["model"], names["x"])


def frozen_backbone(fix, first=nn.Identity):
    layers = (each for _ in range(3) for each in (nn.Conv2d(32, 32, 3, padding=1), nn.ReLU()))
    backbone = nn.Sequential(first(), *layers, nn.AdaptiveAvgPool2d(4), nn.Flatten())
    head, x = nn.Linear(512, 10), torch.randn(16, 32, 32, 32)
    if not fix:
        return training(nn.Sequential(backbone.requires_grad_(False), head), x)
    names = apply(fix, backbone=backbone, loader=[(x, torch.zeros(16))], device="cpu")
    return training(head, names["dataset"][:][0])
