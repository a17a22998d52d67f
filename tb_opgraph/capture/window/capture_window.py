"""One capture: which steps are recorded, profiled or left unprofiled, and when the log is written.

    step       0   ...   skip - 1   skip ...   then, if need be   then         then, if need be
            recorded     recorded   profiled   recorded           unprofiled   profiled again

The graph comes from the last warm-up step, so that recording slows no timed one. The first step is
recorded too, in case the loop ends early. A short loop needs the unprofiled steps least.
"""

import atexit
import contextlib
import dataclasses
import os
import statistics
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from tb_opgraph.capture.notes.batch_shapes import shapes_of
from tb_opgraph.capture.notes.common import with_common_notes
from tb_opgraph.capture.notes.loaders import queued_batches
from tb_opgraph.capture.options import Options
from tb_opgraph.capture.output import log_files
from tb_opgraph.capture.output.messages import Messages
from tb_opgraph.capture.protocol import MANY_OPS, Ending, Observed, RecordedStep, Training
from tb_opgraph.capture.window.detection import AnyFramework, FrameworkDetector
from tb_opgraph.capture.window.interrupts import uninterrupted
from tb_opgraph.capture.window.profiled_steps import DEFAULT_STEPS, PATIENCE, ProfiledSteps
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
        self.fingerprints: set[int] = set()
        self._process = os.getpid()
        self._writer: threading.Thread | None = None
        self._steps = DEFAULT_STEPS if options.steps is None else options.steps
        self._skip = options.skip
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
        self._late_tries = max(self._steps, 1)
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
    def is_timing(self) -> bool:
        return self.in_step and self._profiled is not None and not self._profiled.is_done

    @property
    def _running_unprofiled(self) -> UnprofiledSteps | None:
        return None if self._has_timed_again else self._unprofiled

    def begin_step(self) -> None:
        if self._is_active():
            with uninterrupted():
                self._begin_step()

    def _is_active(self) -> bool:
        """A forked child has a copy of the capture, and neither stops nor writes it."""
        self.is_done |= os.getpid() != self._process
        return not self.is_done

    def _begin_step(self) -> None:
        self.in_step = True
        self._prepare()
        skip = self._skip
        is_warm = self._step >= skip
        is_late = is_warm and (self._profiled is None or self._profiled.is_done)
        self._wants_graph = self._step in (0, skip - 1) or (is_late and self._is_recording_late)
        if unprofiled := self._running_unprofiled:
            with self._messages.attempting("time the steps"):
                unprofiled.begin_step()
        elif self._profiled is not None and is_warm and not is_late:
            self._profiled.begin_step(self._step, self._recorded.work)

    def begin_work(self, *, is_fetching: bool = False) -> None:
        """What runs from here on belongs in the step's graph. A Keras callback's ops do not."""
        self.in_work = True
        if self._wants_graph:
            with uninterrupted():
                self._recorded.start(is_fetching=is_fetching)

    def end_work(self) -> None:
        self.in_work = False
        with uninterrupted():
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
        if self._is_active():
            with uninterrupted():
                self._end_step("last" if is_last else "whole")
                self._go_on()

    def _go_on(self) -> None:
        best = self._recorded.best
        is_repeat = self._step == 0 and best is not None and self._is_logged(best.step)
        if is_repeat or (best is None and self._recorded.is_refused):
            self._stop()
            self._release()
            return
        self._step += 1
        self._prepare()
        if self._step >= self._skip and (self._profiled is None or self._profiled.is_done):
            self._after_timing()

    def cancel_step(self) -> None:
        """The step that began found no batch, so it is none."""
        if self.in_step and self._is_active():
            with uninterrupted():
                self._end_step("cancelled")

    def end_timing(self) -> None:
        """Between two steps: the profiler must not run on."""
        if self._profiled is not None and not self._profiled.is_done:
            self._profiled.give_up()
            if self._profiled.is_done:
                self._after_timing()

    def close(self, error: BaseException | None = None) -> None:
        """Stops all that runs, and returns once what there is has been written."""
        with uninterrupted():
            if self._is_active():
                self._conclude(error)
            if self._writer is not None and os.getpid() == self._process:
                self._writer.join()

    def _conclude(self, error: BaseException | None = None, *, may_go_on: bool = False) -> None:
        self._stop()
        framework, profiled = self._detector.framework, self._profiled
        if self._recorded.best is None and not (profiled and profiled.timing):
            self._messages.warn(self._why_nothing())
        elif framework and may_go_on and framework.describes_in_any_thread and self._is_large:
            self._writer = threading.Thread(target=self._write, args=[framework], name="tb-opgraph")
            self._writer.start()
        elif framework:
            self._write(framework, error)

    def _why_nothing(self) -> str:
        if self._recorded.busy_steps:
            return "nothing is logged, as another profiler was running all the while"
        nothing = "no step of the loop ran a TensorFlow op, nor one of PyTorch or JAX"
        return next(iter(self._detector.unsupported), f"{nothing}, so there is no graph")

    @property
    def _is_large(self) -> bool:
        return self._recorded.work * DEFAULT_STEPS > MANY_OPS // 2

    def _release(self) -> None:
        """The loop keeps the window, and recorded steps are large."""
        self._recorded = RecordedSteps({}, self._messages)
        self._profiled = self._unprofiled = None

    def _prepare(self) -> None:
        if self._detector.name is None:
            self._detector.open_candidates()
            if self._step >= self._skip:
                self._detector.choose_if_alone()
        framework = self._detector.framework
        if framework is None or self._profiled is not None:
            return
        self._skip = max(self._skip, framework.min_skip)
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
            self._keep(seen, is_urgent=ending == "broken" or self._step + 1 >= self._skip)
        if unprofiled := self._running_unprofiled:
            with self._messages.attempting("time the steps"):
                unprofiled.end_step(ending)
        elif self._profiled is not None and ending != "broken":
            self._profiled.end_step(ending)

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
            best = self._recorded.best
            has_graph = best is not None and (self._has_recorded_late or not best.step.has_set_up)
            is_settled = has_graph if is_collecting else self._saw_typical_step()
            spare = min(self._recorded.busy_steps, PATIENCE)
            can_record = self._late_tries + spare > 0 and self._recorded.can_record
            self._is_recording_late = can_record and not is_settled
            if self._is_recording_late:
                self._late_tries -= 1
                self._has_recorded_late = framework is not None
        if self._is_recording_late or is_collecting:
            return
        if framework is None or profiled is None or profiled.timing is None:
            self._conclude(may_go_on=True)
        elif self._unprofiled is None:
            self._unprofiled = UnprofiledSteps(framework, self._steps, self._queued_batches())
        elif self._unprofiled.is_done:
            if self._should_time_again(profiled, self._unprofiled):
                self._has_timed_again = True
                profiled.begin_again()
            else:
                self._conclude(may_go_on=True)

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

    def _write(self, framework: AnyFramework, error: BaseException | None = None) -> None:
        folder, best = self._options.folder, self._recorded.best
        timing = self._profiled.timing if self._profiled else None
        logged, session, untimed = [], None, None
        if timing is not None and best is not None and not timing.has_kernels:
            with self._messages.attempting("find the step's device", framework.title):
                untimed = framework.accelerator(best.step)
        if untimed is not None and self._profiled is not None:
            self._messages.warn(
                f"the profiler recorded nothing of the {untimed} device that the step runs on, "
                "so its ops have no times"
            )
            timing = self._profiled.timing = None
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
                    untimed_accelerator=untimed,
                )
                graph, ops = description.graph_def, description.op_count
                self.event_file = log_files.write_events(folder, graph, notes, best.number)
                logged.insert(0, f"a graph of {counted(ops, 'op')}" if ops else "a graph")
                if description.failure is not None:
                    raise description.failure
        if logged:
            self._messages.announce(" and ".join(logged) + self._shortfall())
        do_vary = timing is not None and timing.do_steps_vary
        batches = {tuple(each) for each in self._profiled.batches} if self._profiled else ()
        self.fingerprints = self._recorded.fingerprints(do_steps_vary=do_vary or len(batches) > 1)
        self._release()

    def _shortfall(self) -> str:
        if not self.timed_steps and self._steps and self._step <= self._skip:
            return f", without timing: the loop ended within the warm-up (skip={self._skip})"
        return ""
