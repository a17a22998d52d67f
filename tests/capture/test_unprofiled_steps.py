import pytest

from tb_opgraph.capture.window import unprofiled_steps


class Device:
    """A framework whose device may run behind the host, in a time that only the test moves."""

    def __init__(self):
        self.now = self.idle_at = 0.0

    def run(self, host, device):
        self.now += host
        self.idle_at = max(self.idle_at, self.now - host) + device

    def wait(self):
        self.now = max(self.now, self.idle_at)

    def is_profiling(self):
        return False


def clocked_ms(monkeypatch, steps, queued=0):
    device = Device()
    monkeypatch.setattr(unprofiled_steps.time, "perf_counter", lambda: device.now)
    device.run(0, 99)
    timer = unprofiled_steps.UnprofiledSteps(device, 5, queued)
    for host_ms, device_ms, ending in steps:
        if not timer.is_done:
            timer.begin_step()
            device.run(host_ms / 1000, device_ms / 1000)
            timer.end_step(ending)
    return [round(us / 1000) for us in timer.steps_us]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([(ms, 1, "whole") for ms in range(2, 9)], [2, 3, 4, 5, 6]),
        ([(1, 20, "whole")] * 9, [20] * 5),
        ([(1, 20, "whole"), (1, 30, "last"), (1, 40, "whole"), (0, 0, "cancelled")], [25, 25, 40]),
        ([(2, 1, "whole"), (9, 1, "broken")], [2]),
        ([(1, 20, "whole"), (1, 20, "broken")], []),
        ([(6000, 0, "whole")] * 9, [6000] * 2),
    ],
    ids=["in order", "device behind", "epochs", "broken", "broken and behind", "long steps"],
)
def test_clocked_steps(monkeypatch, steps, expected):
    assert clocked_ms(monkeypatch, steps) == expected


@pytest.mark.parametrize(
    ("steps_ms", "expected"),
    [
        ([5] * 6 + [40] * 9, [40] * 6),
        ([5, 5] + [10, 10, 100] * 9, [40] * 6),
        ([10] * 9 + [90] + [10] * 9, [10, 10, 10, 90, 10, 10]),
    ],
    ids=["the queue runs empty", "workers finish together", "one stall"],
)
def test_clocked_steps_behind_a_queue(monkeypatch, steps_ms, expected):
    assert clocked_ms(monkeypatch, [(ms, 0, "whole") for ms in steps_ms], queued=2) == expected
