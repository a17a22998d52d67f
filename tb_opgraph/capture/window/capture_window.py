"""One capture: which steps are recorded, profiled or left unprofiled, and when the log is written.

    step       0   ...   skip - 1   skip ...   then, if need be   then         then, if need be
            recorded     recorded   profiled   recorded           unprofiled   profiled again

The graph comes from the last warm-up step, so that recording slows no timed one. The first step is
recorded too, in case the loop ends early. A short loop needs the unprofiled steps least.
"""

import atexit
import contextlib
import dataclasses
import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from tb_opgraph.capture.notes.batch_shapes import shapes_of
from tb_opgraph.capture.notes.common import with_common_notes
from tb_opgraph.capture.notes.loader_queue import queued_batches
from tb_opgraph.capture.options import Options
from tb_opgraph.capture.output import log_files
from tb_opgraph.capture.output.messages import Messages
from tb_opgraph.capture.protocol import Ending, Observed, RecordedStep, Training
from tb_opgraph.capture.window.detection import AnyFramework, FrameworkDetector
from tb_opgraph.capture.window.profiled_steps import ProfiledSteps
from tb_opgraph.capture.window.recorded_steps import KeptStep, RecordedSteps
from tb_opgraph.capture.window.unprofiled_steps import UnprofiledSteps
from tb_opgraph.model.wording import counted

# The profiler only slows a step. So profiled steps that take under this share of an unprofiled one
# did not wait for their input as the later ones do.
_TOO_FAST = 0.9


class CaptureWindow:
    """Is told where steps begin and end. No method raises."""

    def __init__(
        self,
        options: Options,
        training: Training,
        is_logged: Callable[[RecordedStep], bool] = lambda _: False,
    ) -> None:
        """`is_logged` may end the capture after its first step, with nothing written."""
        self.is_done = False
        self.in_step = self.in_work = False
        # Once they are written.
        self.event_file: str | None = None
        self.timed_steps = 0
        self._options = options
        self._training = dataclasses.replace(training, frames=())
        self._is_logged = is_logged
        self._messages = Messages(options.folder)
        self._detector = FrameworkDetector(options.framework, training, self._messages)
        self._recorded = RecordedSteps(self._detector.candidates, self._messages)
        # These two wait for the choice of a framework.
        self._profiled: ProfiledSteps | None = None
        self._unprofiled: UnprofiledSteps | None = None
        self._worker: int | None = None
        self._session: str | None = None
        self._step = 0
        self._wants_graph = False
        self._seen: dict[str, RecordedStep] = {}
        self._late_tries = max(options.steps, 1)
        self._has_recorded_late = False
        self._is_recording_late = False
        self._has_timed_again = False
        # For a loop that is left in a way that nothing reports.
        atexit.register(self.close)
        try:
            options.folder.check()
        except OSError as error:
            self._messages.warn(f"nothing is logged, as the folder cannot be written: {error}")
            self._finish()

    @property
    def fingerprints(self) -> set[int]:
        return self._recorded.fingerprints

    @property
    def is_timing(self) -> bool:
        return self.in_step and self._profiled is not None and not self._profiled.is_done

    @property
    def _running_unprofiled(self) -> UnprofiledSteps | None:
        return None if self._has_timed_again else self._unprofiled

    def begin_step(self) -> None:
        if self.is_done:
            return
        self.in_step = True
        skip = self._options.skip
        self._prepare()
        is_warm = self._step >= skip
        is_late = is_warm and (self._profiled is None or self._profiled.is_done)
        self._wants_graph = self._step in (0, skip - 1) or (is_late and self._is_recording_late)
        if unprofiled := self._running_unprofiled:
            with self._messages.attempting("time the steps"):
                unprofiled.begin_step()
        elif self._profiled is not None and is_warm and not is_late:
            self._profiled.begin_step(self._step)

    def begin_work(self) -> None:
        """What runs from here on belongs in the step's graph. A Keras callback's ops do not."""
        self.in_work = True
        if self._wants_graph:
            self._recorded.start()

    def end_work(self) -> None:
        self.in_work = False
        self._seen |= self._recorded.stop()

    def begin_fetch(self) -> None:
        self._recorded.set_fetching(True)
        if unprofiled := self._running_unprofiled:
            unprofiled.begin_fetch()
        elif self._profiled is not None:
            self._profiled.begin_fetch()

    def end_fetch(self, batch: object = None) -> None:
        if unprofiled := self._running_unprofiled:
            unprofiled.end_fetch()
            return
        if self._profiled is not None:
            self._profiled.end_fetch()
        shapes = shapes_of(batch)
        self._recorded.set_fetching(False)
        self._recorded.note_batch(shapes)
        if self._profiled is not None:
            self._profiled.note_batch(shapes)

    def span(self, name: str, /, **stats: int | str) -> AbstractContextManager[object]:
        """Marks the block, if the step is timed. For any thread."""
        return self._profiled.span(name, **stats) if self._profiled else contextlib.nullcontext()

    def end_step(self, *, is_last: bool = False) -> None:
        """`is_last` says that something else follows, such as validation."""
        if self.is_done:
            return
        self._end_step("last" if is_last else "whole")
        best = self._recorded.best
        is_repeat = self._step == 0 and best is not None and self._is_logged(best.step)
        if is_repeat or (best is None and self._recorded.is_refused):
            self._stop()
            return
        self._step += 1
        self._prepare()
        if self._step >= self._options.skip and (self._profiled is None or self._profiled.is_done):
            self._after_timing()

    def cancel_step(self) -> None:
        """The step that began found no batch, so it is none."""
        if self.in_step and not self.is_done:
            self._end_step("cancelled")

    def end_timing(self) -> None:
        """Between two steps: the profiler must not run on."""
        if self._profiled is not None and not self._profiled.is_done:
            self._profiled.give_up()
            if self._profiled.is_done:
                self._after_timing()

    def close(self, error: BaseException | None = None) -> None:
        """Stops all that runs, and writes what there is."""
        if self.is_done:
            return
        self._stop()
        if (framework := self._detector.framework) is not None:
            self._write(framework, error)
        if self._recorded.best is None:
            self._messages.warn(
                "no step of the loop ran a TensorFlow op, nor one of PyTorch or JAX, so there is "
                "no graph"
            )

    def _prepare(self) -> None:
        if self._detector.name is None:
            self._detector.open_candidates()
            if self._step >= self._options.skip:
                self._detector.choose_if_alone()
        framework = self._detector.framework
        if framework is None or self._profiled is not None:
            return
        self._profiled = ProfiledSteps(framework, self._options.steps, self._messages)
        with self._messages.attempting("find the other workers", framework.title):
            self._worker = framework.worker()
            if self._worker is not None:
                self._session = log_files.shared_session(self._options.folder)

    def _end_step(self, ending: Ending) -> None:
        self.in_step = self._wants_graph = False
        self.end_work()
        seen, self._seen = self._seen, {}
        # A step that was broken off may lack its end, so it serves only for want of another.
        if ending != "cancelled" and (ending != "broken" or self._recorded.best is None):
            self._keep(seen, is_urgent=ending == "broken" or self._step + 1 >= self._options.skip)
        if unprofiled := self._running_unprofiled:
            with self._messages.attempting("time the steps"):
                unprofiled.end_step(ending)
        elif self._profiled is not None and ending != "broken":
            self._profiled.end_step(ending, self._recorded.work)

    def _keep(self, seen: dict[str, RecordedStep], *, is_urgent: bool) -> None:
        if self._detector.name is None:
            self._detector.choose_by(seen, is_urgent=is_urgent)
        if self._detector.name in seen:
            self._recorded.keep(seen[self._detector.name], self._step)

    def _after_timing(self) -> None:
        """Records further steps until one is typical, then times some unprofiled, then writes."""
        framework, profiled = self._detector.framework, self._profiled
        is_collecting = profiled is not None and profiled.is_collecting
        if self._unprofiled is None:
            is_settled = self._has_recorded_late if is_collecting else self._saw_typical_step()
            can_record = self._late_tries > 0 and self._recorded.can_record
            self._is_recording_late = can_record and not is_settled
            if self._is_recording_late:
                self._late_tries -= 1
                self._has_recorded_late = framework is not None
        if self._is_recording_late or is_collecting:
            return
        if framework is None or profiled is None or profiled.timing is None:
            self.close()
        elif self._unprofiled is None:
            self._unprofiled = UnprofiledSteps(
                framework, self._options.steps, self._queued_batches()
            )
        elif self._unprofiled.is_done:
            if self._should_time_again(profiled, self._unprofiled):
                self._has_timed_again = True
                profiled.begin_again()
            else:
                self.close()

    def _queued_batches(self) -> int:
        with self._messages.attempting("find the length of the loader's queue"):
            return queued_batches(self._training.data)
        return 0

    def _should_time_again(self, profiled: ProfiledSteps, unprofiled: UnprofiledSteps) -> bool:
        """Not for one of several workers, whose profiles must be of the same steps."""
        if self._has_timed_again or self._worker is not None or not unprofiled.queued:
            return False
        return profiled.step_us < _TOO_FAST * statistics.median(unprofiled.steps_us or [0])

    def _saw_typical_step(self) -> bool:
        framework, best = self._detector.framework, self._recorded.best
        if framework is None or best is None or self._recorded.has_short_batch:
            return False
        observed = self._observed(best)
        # What still sets up after the timed steps does so every time.
        if best.step.has_set_up and not observed.is_late:
            return False
        with self._messages.attempting("record the graph", framework.title):
            return framework.is_typical(observed)
        return True

    def _observed(self, best: KeptStep, error: BaseException | None = None) -> Observed[Any, Any]:
        profiled, is_late = self._profiled, self._has_recorded_late
        timing, batches = (profiled.timing, profiled.batches) if profiled else (None, ())
        steps, fetched = tuple(self._recorded.steps), [each for step in batches for each in step]
        return Observed(best.step, best.batch, is_late, steps, timing, fetched, error)

    def _stop(self) -> None:
        self._end_step("broken" if self.in_step else "cancelled")
        if self._profiled is not None:
            self._profiled.stop()
        self._finish()

    def _finish(self) -> None:
        self.is_done = True
        atexit.unregister(self.close)
        self._detector.close()

    def _write(self, framework: AnyFramework, error: BaseException | None) -> None:
        folder, best = self._options.folder, self._recorded.best
        timing = self._profiled.timing if self._profiled else None
        logged, session = [], None
        if timing is not None:
            with self._messages.attempting("write the timing", framework.title):
                name = self._session or log_files.new_session(folder)
                data = timing.serialize()
                log_files.write_profile(folder, name, self._worker, timing.suffix, data)
                session, self.timed_steps = name, timing.step_count
                logged.append(counted(self.timed_steps, "timed step"))
        if best is not None:
            with self._messages.attempting("log all of the graph", framework.title):
                observed = self._observed(best, error)
                description = framework.describe(observed)
                notes = dataclasses.replace(
                    with_common_notes(
                        description.notes, self._training, observed, self._unprofiled
                    ),
                    framework=str(self._detector.name),
                    profile=session,
                    worker=self._worker,
                )
                graph, ops = description.graph_def, description.op_count
                self.event_file = log_files.write_events(folder, graph, notes, best.number)
                logged.insert(0, f"a graph of {counted(ops, 'op')}" if ops else "a graph")
                if description.failure is not None:
                    raise description.failure
        if logged:
            self._messages.announce(" and ".join(logged) + self._shortfall())

    def _shortfall(self) -> str:
        options = self._options
        if not self.timed_steps and options.steps and self._step <= options.skip:
            return f", without timing: the loop ended within the warm-up (skip={options.skip})"
        return ""
