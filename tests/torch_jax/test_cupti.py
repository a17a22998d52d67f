"""Detaching CUPTI, with Kineto's part played by a thread that waits for the next CUDA call."""

import os
import threading
from types import SimpleNamespace

import pytest
import torch

from tb_opgraph.capture.pytorch import cupti, devices


@pytest.fixture
def stop_profiler(monkeypatch):
    called = threading.Event()
    monkeypatch.delenv("TEARDOWN_CUPTI", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "12.10")
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: SimpleNamespace(query=called.set))
    monkeypatch.setattr(devices, "used_devices", lambda _: [0])

    def stop():
        teardown = threading.Thread(target=called.wait, daemon=True)
        with cupti.detaching():
            if os.environ.get("TEARDOWN_CUPTI") == "1":
                teardown.start()
        return "detaching" if teardown.is_alive() else "detached" if teardown.ident else "attached"

    return stop


def test_it_is_gone_when_the_stop_returns(stop_profiler):
    assert (stop_profiler(), os.environ.get("TEARDOWN_CUPTI")) == ("detached", None)


@pytest.mark.parametrize(
    "prevent",
    [
        lambda patch: patch.setenv("TEARDOWN_CUPTI", "0"),
        lambda patch: patch.setattr(torch.version, "cuda", "12.4"),
        lambda patch: patch.setattr(torch.version, "cuda", None),
        lambda patch: patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True),
    ],
    ids=["the user says no", "an old CUDA", "ROCm", "inside a CUDA graph"],
)
def test_it_stays_where_detaching_is_not_safe(stop_profiler, monkeypatch, prevent):
    prevent(monkeypatch)
    assert stop_profiler() == "attached"
