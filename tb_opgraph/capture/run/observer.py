"""The thread beside the training: it samples the stack, writes the history and takes requests."""

import contextlib
import math
import queue
import threading
import time

from tb_opgraph.analysis.history import find_slowdown
from tb_opgraph.capture.output import log_files
from tb_opgraph.capture.output.messages import Messages
from tb_opgraph.capture.output.run_folder import RunFolder
from tb_opgraph.capture.run.requests import ProfileRequests
from tb_opgraph.capture.run.sampler import StackSampler
from tb_opgraph.capture.run.step_log import StepLog
from tb_opgraph.capture.run.threads import HiddenThread
from tb_opgraph.model.history import History

# How often the folder is looked into, and the history is written at most.
_LOCAL_INTERVAL_S, _REMOTE_INTERVAL_S = 1.0, 30.0
# A long history is written less often, to take only this share of the time, but within this long.
_SHARE_FOR_WRITING, _LONGEST_S = 0.002, 5.0
# A run is searched for a slowdown again once it is this many times as long.
_LONGER_RUN = 1.02


class RunObserver:
    def __init__(self, folder: RunFolder, log: StepLog, sampler: StackSampler) -> None:
        self.history_file = log_files.history_name()
        # The step from which on a profile is asked for.
        self.requested_step: int | None = None
        # Once the loop is left, when to stop waiting for it to begin again.
        self.ends_at = math.inf
        self._folder, self._log, self._sampler = folder, log, sampler
        self._messages = Messages(folder)
        self._requests: ProfileRequests | None = None
        self._interval_s = _REMOTE_INTERVAL_S if folder.is_remote else _LOCAL_INTERVAL_S
        self._written_steps = self._judged_steps = self._polled_step = 0
        self._has_slowed_down = False
        self._writing, self._woken = threading.Lock(), queue.SimpleQueue[None]()
        self._thread = HiddenThread(self._observe)

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive

    def begin_writing(self, worker: int | None) -> None:
        """Once the run has a log that the history belongs to."""
        if self._requests is None:
            self._requests = ProfileRequests(self._folder, worker)

    def wake(self) -> None:
        """The sampler wants to be called more often."""
        self._woken.put(None)

    def restart(self) -> None:
        self.ends_at = math.inf
        if not self._thread.is_alive:
            self._thread = HiddenThread(self._observe)

    def stop(self) -> None:
        self.ends_at = 0.0
        self._woken.put(None)
        self._thread.join()

    def write(self) -> History | None:
        """None if there is nothing new."""
        with self._writing, self._messages.attempting("write the history"):
            history = self._log.history()
            if self._requests is not None and sum(history.steps) > self._written_steps:
                self._written_steps = sum(history.steps)
                log_files.write_history(self._folder, self.history_file, history)
                return history
        return None

    def _observe(self) -> None:
        due = write_due = time.perf_counter() + self._interval_s
        while time.perf_counter() < self.ends_at:
            with contextlib.suppress(queue.Empty):
                self._woken.get(timeout=self._sampler.interval_s)
            with self._messages.attempting("sample the stack"):
                self._sampler.sample()
            if (now := time.perf_counter()) < due or self._sampler.details is not None:
                continue
            due, is_slower = now + self._interval_s, False
            if now >= write_due:
                began, history = time.thread_time(), self.write()
                is_slower = history is not None and self._has_just_slowed_down(history)
                write_due = now + min((time.thread_time() - began) / _SHARE_FOR_WRITING, _LONGEST_S)
            with self._messages.attempting("look for a request to profile"):
                self._take_request(is_wanted=is_slower)

    def _has_just_slowed_down(self, history: History) -> bool:
        if self._has_slowed_down or self._written_steps < self._judged_steps * _LONGER_RUN:
            return False
        self._judged_steps = self._written_steps
        with self._messages.attempting("look for a slowdown"):
            self._has_slowed_down = find_slowdown(history) is not None
        return self._has_slowed_down

    def _take_request(self, *, is_wanted: bool) -> None:
        earlier, self._polled_step = self._polled_step, self._log.step
        if self._requests is not None:
            # As many steps as pass while each rank looks twice.
            margin = 2 + 2 * (self._polled_step - earlier)
            step = self._requests.requested_step(self._polled_step, margin, is_wanted=is_wanted)
            self.requested_step = self.requested_step if step is None else step
