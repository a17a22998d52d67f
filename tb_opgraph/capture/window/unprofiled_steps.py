"""Times steps by wall-clock time, while nothing profiles or records them."""

import math
import statistics
import time

from tb_opgraph.capture.protocol import Ending
from tb_opgraph.capture.window.detection import AnyFramework

# Fewer steps give no trustworthy median, and the log must not wait much longer for them.
_MIN_STEPS = 5
_MAX_SECONDS = 10.0
# A device was behind if the wait for it is more than this share of a run of steps.
_LAG = 0.1
# A full queue runs empty within this many times its length, if a quarter of a step waits for it.
_DRAINING = 3
# Steps come in bursts if their median is off their mean by more than this share.
_BURSTY = 0.1


class UnprofiledSteps:
    def __init__(self, framework: AnyFramework, steps: int, queued: int = 0) -> None:
        """`queued` is how many batches the loader can hold ready."""
        self.queued = queued
        self._steps_us: list[float] = []
        self._fetches_us: list[float] = []
        self._framework = framework
        # In whole rounds of the loader's workers.
        self._kept = math.ceil(max(steps, _MIN_STEPS) / (queued or 1)) * (queued or 1)
        self._steps_left = _DRAINING * queued + self._kept
        self._seconds_left = _MAX_SECONDS
        # The steps since the devices were last idle, and their fetches, in seconds.
        self._run: list[tuple[float, float]] = []
        self._was_profiled = False
        self._step_began = self._fetch_began = self._fetching = 0.0

    @property
    def is_done(self) -> bool:
        return self._steps_left <= 0 or self._seconds_left <= 0

    @property
    def steps_us(self) -> list[float]:
        """Workers that finish together make one step wait for all. Steps then get their mean."""
        steps = self._steps_us[-self._kept :]
        if self.queued > 1 and len(steps) > 2:
            # One stall alone can be chance.
            second_slowest = sorted(steps)[-2]
            mean = statistics.mean(min(step, second_slowest) for step in steps)
            if abs(mean - statistics.median(steps)) > _BURSTY * mean:
                return [round(statistics.mean(steps), 1)] * len(steps)
        return steps

    @property
    def fetches_us(self) -> list[float]:
        return self._fetches_us[-self._kept :]

    def begin_step(self) -> None:
        self._was_profiled = True  # If one of the next two fails, the step is left out.
        if not self._run:
            self._framework.wait()
        self._was_profiled = self._framework.is_profiling()
        self._fetching, self._step_began = 0.0, time.perf_counter()

    def begin_fetch(self) -> None:
        self._fetch_began = time.perf_counter()

    def end_fetch(self) -> None:
        self._fetching += time.perf_counter() - self._fetch_began

    def end_step(self, ending: Ending) -> None:
        seconds = time.perf_counter() - self._step_began
        is_clean = ending == "cancelled"
        if ending in ("whole", "last"):
            self._steps_left -= 1
            self._seconds_left -= seconds
            if is_clean := not (self._was_profiled or self._framework.is_profiling()):
                self._run.append((seconds, self._fetching))
        if self._run and (ending != "whole" or self.is_done or not is_clean):
            self._end_run(is_clean=is_clean)

    def _end_run(self, *, is_clean: bool) -> None:
        """A host that runs ahead of its device shows steps that are too short.

        They then get the mean of the whole run, up to the moment when the device caught up.
        Unless it `is_clean`, some of that wait is for a step that is left out.
        """
        run, self._run = self._run, []
        began = time.perf_counter()
        self._framework.wait()
        waited, steps = time.perf_counter() - began, [seconds for seconds, _ in run]
        if waited > _LAG * sum(steps):
            if not is_clean:
                return
            steps = [(sum(steps) + waited) / len(steps)] * len(steps)
        self._steps_us += map(_as_us, steps)
        self._fetches_us += (_as_us(fetch) for _, fetch in run)


def _as_us(seconds: float) -> float:
    return round(seconds * 1e6, 1)
