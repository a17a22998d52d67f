"""A PyTorch loop, with no TensorFlow: `python demo/torch_loop.py`, `tensorboard --logdir logs`."""

from collections import OrderedDict

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import tb_opgraph

model = nn.Sequential(
    OrderedDict(
        stem=nn.Sequential(nn.Conv2d(1, 16, 3), nn.BatchNorm2d(16), nn.ReLU()),
        flat=nn.Flatten(),
        hidden=nn.Sequential(nn.Linear(16 * 26 * 26, 128), nn.ReLU()),
        head=nn.Linear(128, 10),
    )
)
optimizer = torch.optim.Adam(model.parameters())
loader = DataLoader(TensorDataset(torch.rand(1024, 1, 28, 28), torch.randint(10, (1024,))), 32)

for images, labels in tb_opgraph.record(loader, "logs/torch_loop"):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
