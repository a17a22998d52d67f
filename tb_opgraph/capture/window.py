"""One capture: which steps are watched, timed and clocked, and when the log is written.

    step       0       ...  skip - 1   skip ...      then, if need be   then      then, if need be
               watched      watched    timed         watched            clocked   timed again

The graph comes from the last warm-up step, so that watching slows no timed one. The first step is
watched too, in case the loop ends early. The clock comes last, as a short loop needs it least.
"""

import atexit
import contextlib
import dataclasses
import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from tb_opgraph.capture import log_files
from tb_opgraph.capture.batch_shapes import shapes_of
from tb_opgraph.capture.choice import AnyFramework, Choice
from tb_opgraph.capture.clock import Clock
from tb_opgraph.capture.common_notes import with_common_notes
from tb_opgraph.capture.loader_queue import queued_batches
from tb_opgraph.capture.looks import Look, Looks
from tb_opgraph.capture.options import Options
from tb_opgraph.capture.protocol import Ending, Observed, Training, WatchedStep
from tb_opgraph.capture.report import Report
from tb_opgraph.capture.timer import Timer
from tb_opgraph.model.wording import counted

# The profiler only slows a step. So timed steps that take under this share of a clocked one did not
# wait for their input as the later ones do.
_TOO_FAST = 0.9


class Window:
    """Is told where steps begin and end. No method raises."""

    def __init__(
        self,
        options: Options,
        training: Training,
        is_logged: Callable[[WatchedStep], bool] = lambda _: False,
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
        self._report = Report(options.folder)
        self._choice = Choice(options.framework, training, self._report)
        self._looks = Looks(self._choice, self._report)
        # These two wait for the choice of a framework.
        self._timer: Timer | None = None
        self._clock: Clock | None = None
        self._worker: int | None = None
        self._session: str | None = None
        self._step = 0
        self._wants_look = False
        self._seen: dict[str, WatchedStep] = {}
        self._late_looks = max(options.steps, 1)
        self._has_looked_late = False
        self._is_looking_late = False
        self._has_timed_again = False
        # For a loop that is left in a way that nothing reports.
        atexit.register(self.close)
        try:
            options.folder.check()
        except OSError as error:
            self._report.warn(f"nothing is logged, as the folder cannot be written: {error}")
            self._finish()

    @property
    def fingerprints(self) -> set[int]:
        return self._looks.fingerprints

    @property
    def is_timing(self) -> bool:
        return self.in_step and self._timer is not None and not self._timer.is_done

    @property
    def _running_clock(self) -> Clock | None:
        return None if self._has_timed_again else self._clock

    def begin_step(self) -> None:
        if self.is_done:
            return
        self.in_step = True
        skip = self._options.skip
        self._prepare()
        is_warm = self._step >= skip
        is_late = is_warm and (self._timer is None or self._timer.is_done)
        self._wants_look = self._step in (0, skip - 1) or (is_late and self._is_looking_late)
        if clock := self._running_clock:
            with self._report.attempting("clock the steps"):
                clock.begin_step()
        elif self._timer is not None and is_warm and not is_late:
            self._timer.begin_step(self._step)

    def begin_work(self) -> None:
        """What runs from here on belongs in the step's graph. A Keras callback's ops do not."""
        self.in_work = True
        if self._wants_look:
            self._looks.start()

    def end_work(self) -> None:
        self.in_work = False
        self._seen |= self._looks.stop()

    def begin_fetch(self) -> None:
        self._looks.set_fetching(True)
        if clock := self._running_clock:
            clock.begin_fetch()
        elif self._timer is not None:
            self._timer.begin_fetch()

    def end_fetch(self, batch: object = None) -> None:
        if clock := self._running_clock:
            clock.end_fetch()
            return
        if self._timer is not None:
            self._timer.end_fetch()
        shapes = shapes_of(batch)
        self._looks.set_fetching(False)
        self._looks.note_batch(shapes)
        if self._timer is not None:
            self._timer.note_batch(shapes)

    def span(self, name: str, /, **stats: int | str) -> AbstractContextManager[object]:
        """Marks the block, if the step is timed. For any thread."""
        return self._timer.span(name, **stats) if self._timer else contextlib.nullcontext()

    def end_step(self, *, is_last: bool = False) -> None:
        """`is_last` says that something else follows, such as validation."""
        if self.is_done:
            return
        self._end_step("last" if is_last else "whole")
        best = self._looks.best
        is_repeat = self._step == 0 and best is not None and self._is_logged(best.step)
        if is_repeat or (best is None and self._looks.is_refused):
            self._stop()
            return
        self._step += 1
        self._prepare()
        if self._step >= self._options.skip and (self._timer is None or self._timer.is_done):
            self._after_timing()

    def cancel_step(self) -> None:
        """The step that began found no batch, so it is none."""
        if self.in_step and not self.is_done:
            self._end_step("cancelled")

    def end_timing(self) -> None:
        """Between two steps: the profiler must not run on."""
        if self._timer is not None and not self._timer.is_done:
            self._timer.give_up()
            if self._timer.is_done:
                self._after_timing()

    def close(self, error: BaseException | None = None) -> None:
        """Stops all that runs, and writes what there is."""
        if self.is_done:
            return
        self._stop()
        if (framework := self._choice.framework) is not None:
            self._write(framework, error)
        if self._looks.best is None:
            self._report.warn(
                "no step of the loop ran a TensorFlow op, nor one of PyTorch or JAX, so there is "
                "no graph"
            )

    def _prepare(self) -> None:
        if self._choice.name is None:
            self._choice.open_candidates()
            if self._step >= self._options.skip:
                self._choice.choose_if_alone()
        framework = self._choice.framework
        if framework is None or self._timer is not None:
            return
        self._timer = Timer(framework, self._options.steps, self._report)
        with self._report.attempting("find the other workers", framework.title):
            self._worker = framework.worker()
            if self._worker is not None:
                self._session = log_files.shared_session(self._options.folder)

    def _end_step(self, ending: Ending) -> None:
        self.in_step = self._wants_look = False
        self.end_work()
        seen, self._seen = self._seen, {}
        # A step that was broken off may lack its end, so it serves only for want of another.
        if ending != "cancelled" and (ending != "broken" or self._looks.best is None):
            self._keep(seen, is_urgent=ending == "broken" or self._step + 1 >= self._options.skip)
        if clock := self._running_clock:
            with self._report.attempting("clock the steps"):
                clock.end_step(ending)
        elif self._timer is not None and ending != "broken":
            self._timer.end_step(ending, self._looks.best.step.work if self._looks.best else 0)

    def _keep(self, seen: dict[str, WatchedStep], *, is_urgent: bool) -> None:
        if self._choice.name is None:
            self._choice.choose_by(seen, is_urgent=is_urgent or len(self._choice.candidates) == 1)
        if self._choice.name in seen:
            self._looks.keep(seen[self._choice.name], self._step)

    def _after_timing(self) -> None:
        """Looks at further steps until one is typical, then clocks some, then writes."""
        framework, timer = self._choice.framework, self._timer
        is_collecting = timer is not None and timer.is_collecting
        if self._clock is None:
            is_settled = self._has_looked_late if is_collecting else self._saw_typical_step()
            can_look = self._late_looks > 0 and self._looks.can_watch
            self._is_looking_late = can_look and not is_settled
            if self._is_looking_late:
                self._late_looks -= 1
                self._has_looked_late = framework is not None
        if self._is_looking_late or is_collecting:
            return
        if framework is None or timer is None or timer.timing is None:
            self.close()
        elif self._clock is None:
            self._clock = Clock(framework, self._options.steps, self._queued_batches())
        elif self._clock.is_done:
            if self._should_time_again(timer, self._clock):
                self._has_timed_again = True
                timer.begin_again()
            else:
                self.close()

    def _queued_batches(self) -> int:
        with self._report.attempting("find the length of the loader's queue"):
            return queued_batches(self._training.data)
        return 0

    def _should_time_again(self, timer: Timer, clock: Clock) -> bool:
        """Not for one of several workers, whose profiles must be of the same steps."""
        if self._has_timed_again or self._worker is not None or not clock.queued:
            return False
        return timer.step_us < _TOO_FAST * statistics.median(clock.steps_us or [0])

    def _saw_typical_step(self) -> bool:
        framework, best = self._choice.framework, self._looks.best
        if framework is None or best is None or self._looks.has_short_batch:
            return False
        observed = self._observed(best)
        # What still sets up after the timed steps does so every time.
        if best.step.has_set_up and not observed.is_late:
            return False
        with self._report.attempting("record the graph", framework.title):
            return framework.is_typical(observed)
        return True

    def _observed(self, best: Look, error: BaseException | None = None) -> Observed[Any, Any]:
        timer = self._timer
        return Observed(
            best.step,
            best.batch,
            is_late=self._has_looked_late,
            steps=tuple(self._looks.steps),
            timing=timer.timing if timer else None,
            timed_batches=[batch for step in timer.batches for batch in step] if timer else (),
            error=error,
        )

    def _stop(self) -> None:
        self._end_step("broken" if self.in_step else "cancelled")
        if self._timer is not None:
            self._timer.stop()
        self._finish()

    def _finish(self) -> None:
        self.is_done = True
        atexit.unregister(self.close)
        self._choice.close()

    def _write(self, framework: AnyFramework, error: BaseException | None) -> None:
        folder, best = self._options.folder, self._looks.best
        timing = self._timer.timing if self._timer else None
        logged, session = [], None
        if timing is not None:
            with self._report.attempting("write the timing", framework.title):
                name = self._session or log_files.new_session(folder)
                data = timing.serialize()
                log_files.write_profile(folder, name, self._worker, timing.suffix, data)
                session, self.timed_steps = name, timing.step_count
                logged.append(counted(self.timed_steps, "timed step"))
        if best is not None:
            with self._report.attempting("log all of the graph", framework.title):
                observed = self._observed(best, error)
                description = framework.describe(observed)
                notes = dataclasses.replace(
                    with_common_notes(description.notes, self._training, observed, self._clock),
                    framework=str(self._choice.name),
                    profile=session,
                    worker=self._worker,
                )
                graph, ops = description.graph_def, description.op_count
                self.event_file = log_files.write_events(folder, graph, notes, best.number)
                logged.insert(0, f"a graph of {counted(ops, 'op')}" if ops else "a graph")
                if description.failure is not None:
                    raise description.failure
        if logged:
            self._report.announce(" and ".join(logged) + self._shortfall())

    def _shortfall(self) -> str:
        options = self._options
        if not self.timed_steps and options.steps and self._step <= options.skip:
            return f", without timing: the loop ended within the warm-up (skip={options.skip})"
        return ""
