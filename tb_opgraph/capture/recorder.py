"""One capture: which steps are watched, which are timed, and when the log is written."""

import atexit
import dataclasses
import operator
import os
from collections.abc import Callable
from dataclasses import dataclass

import tensorflow as tf

from tb_opgraph.capture.batches import Declared
from tb_opgraph.capture.log_files import write_graph, write_profile
from tb_opgraph.capture.report import Report
from tb_opgraph.capture.step_graph import build_step_graph
from tb_opgraph.capture.timer import Timer
from tb_opgraph.capture.trimming import TrimmedProfile, trim_profile
from tb_opgraph.capture.watcher import NoStepError, SeenStep, Shape, Watcher, kinds_of
from tb_opgraph.model.wording import counted

DEFAULT_SKIP = 2
DEFAULT_STEPS = 10
# For how many steps a busy profiler is waited for.
_PATIENCE = 20

Logdir = str | os.PathLike[str]


@dataclass(frozen=True, slots=True)
class Options:
    logdir: str
    skip: int = 0
    steps: int = 0
    sources: bool = True

    @classmethod
    def checked(cls, logdir: Logdir, skip: int, steps: int, sources: bool) -> "Options":
        """A mistake in the call is raised at once, before any training."""
        if not isinstance(logdir, str | os.PathLike):
            raise TypeError(f"logdir must be the path of a folder, not {type(logdir).__name__}")
        if not os.fspath(logdir):
            raise ValueError("logdir must be the path of a folder, not empty")
        return cls(os.fsdecode(logdir), _count("skip", skip), _count("steps", steps), sources)


def _count(name: str, value: int) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r}") from None
    if count < 0:
        raise ValueError(f"{name} must be 0 or more, not {count}")
    return count


def _is_less(step: SeenStep, other: SeenStep) -> bool:
    kinds, others = step.kinds, other.kinds
    return kinds < others or (kinds == others and 0 < step.batch_size < other.batch_size)


class Recorder:
    """Is told where steps begin and end. No method raises.

    The structure comes from the last warm-up step, so that watching does not slow a timed one.
    The first step is watched too, in case the loop ends early. If the step that was seen is not
    typical, steps after the timed ones are watched until one is.
    """

    def __init__(
        self,
        options: Options,
        is_logged: Callable[[SeenStep], bool] = lambda _: False,
        declared: Declared | None = None,
    ) -> None:
        """`is_logged` may end the capture after its first step, with nothing written."""
        self.is_done = False
        self.in_step = False
        # The step that the log shows, and the event file, once there are such.
        self.seen: SeenStep | None = None
        self.event_file: str | None = None
        self.timed_steps = 0
        # Of each step that was watched, with and without its shapes.
        self._fingerprints: set[int] = set()
        self._loose_fingerprints: set[int] = set()
        self._batches: set[tuple[Shape, ...]] = set()
        self._full_batch_size = 0
        self._options = options
        self._is_logged = is_logged
        self._declared = declared
        self._report = Report(options.logdir)
        self._watcher: Watcher | None = None
        self._timer: Timer | None = None
        self._profile: TrimmedProfile | None = None
        self._can_watch = True
        self._step = 0
        self._seen_at = 0
        self._steps_to_time = options.steps
        self._late_looks = max(options.steps, 1)
        # For a loop that is left in a way that nothing reports.
        atexit.register(self.close)

    @property
    def fingerprints(self) -> set[int]:
        """Of the steps that the log stands for. Where batches vary, new shapes are no new step."""
        exact, loose = self._fingerprints, self._loose_fingerprints
        return loose if len(self._batches) > 1 or len(exact) > len(loose) else exact

    def begin_step(self, *, fetching: bool = False) -> None:
        if self.is_done:
            return
        self.in_step = True
        is_warm = self._step >= self._options.skip
        if is_warm and self._steps_to_time:
            self._time_step()
        is_late = is_warm and not self._steps_to_time
        self._late_looks -= is_late
        if (is_late or self._step in (0, self._options.skip - 1)) and self._can_watch:
            self._can_watch = False
            with self._report.attempting("record the graph"):
                self._watcher = Watcher(sources=self._options.sources)
                self._watcher.is_fetching = fetching
                self._can_watch = True

    def end_fetching(self, item: object) -> None:
        if self._watcher is not None:
            self._watcher.note_batch(item)
            self._watcher.is_fetching = False

    def end_step(self) -> None:
        if self.is_done:
            return
        self.in_step = False
        self._stop_watching(keep=True)
        if self._step == 0 and self.seen is not None and self._is_logged(self.seen):
            self._abandon()
        if self.is_done:
            return
        if self._timer is not None:
            self._timer.end_marker()
            self._steps_to_time -= 1
            if not self._steps_to_time:
                self._stop_timing()
        self._step += 1
        is_timed = self._step >= self._options.skip and not self._steps_to_time
        if is_timed and (self._late_looks <= 0 or not self._can_watch or self._saw_typical_step()):
            self.close()

    def cancel_step(self) -> None:
        """The step that began found no batch, so it is none."""
        self.in_step = False
        self._stop_watching(keep=False)
        if self._timer is not None:
            self._timer.cancel_step()

    def begin_aside(self) -> None:
        """What runs between the last step and the next, such as validation, is not timed."""
        if self._timer is not None:
            self._timer.begin_aside()

    def end_timing(self) -> None:
        """Makes do with the steps that were timed so far, if there are any."""
        if self._timer is not None:
            self.close()

    def close(self) -> None:
        """Stops all that runs, and writes what there is."""
        if self.is_done:
            return
        # A step that was broken off may lack its end, so it serves only for want of another.
        self._stop_watching(keep=self.seen is None)
        self._stop_timing()
        self._finish()
        self._write()

    def _saw_typical_step(self) -> bool:
        """Not if a timed step did more, as every few do where gradients are accumulated.

        Nor if it had the short batch that ends an epoch.
        """
        if self.seen is None or self.seen.has_set_up:
            return False
        if 0 < self.seen.batch_size < self._full_batch_size:
            return False
        kinds = self.seen.kinds
        timed = self._profile.steps if self._profile else ()
        return not any(kinds_of(runs) > kinds for runs in timed)

    def _abandon(self) -> None:
        self._stop_timing()
        self._finish()
        self.seen = self._profile = None

    def _finish(self) -> None:
        self.is_done = True
        atexit.unregister(self.close)

    def _time_step(self) -> None:
        if self._timer is None:
            wanted, self._steps_to_time = self._steps_to_time, 0
            with self._report.attempting("start the profiler"):
                try:
                    self._timer = Timer(self._make_way)
                except tf.errors.AlreadyExistsError:
                    self._report.warn(
                        "another profiler is running. Steps are timed if it stops within "
                        f"{_PATIENCE} steps; otherwise the graph is logged without timing"
                    )
                    if self._step - self._options.skip >= _PATIENCE:
                        return
                self._steps_to_time = wanted
        if self._timer is not None:
            self._timer.begin_step(self._step)

    def _make_way(self) -> None:
        """The user's start of the profiler would else raise. The timing begins anew after it."""
        self._stop_timing()
        is_patient = self._step - self._options.skip < _PATIENCE
        self._steps_to_time = self._options.steps if is_patient else 0

    def _stop_watching(self, *, keep: bool) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher is not None:
            self._can_watch = False
            with self._report.attempting("record the graph"):
                try:
                    seen = watcher.stop()
                except NoStepError as error:
                    self._report.warn(str(error))
                    if self.seen is None:
                        self._abandon()
                    return
                self._can_watch = True
                if keep and seen.ops:
                    self._keep(seen)

    def _keep(self, seen: SeenStep) -> None:
        self._fingerprints.add(seen.fingerprint(shapes=True))
        self._loose_fingerprints.add(seen.fingerprint(shapes=False))
        self._batches.add(seen.batch)
        self._full_batch_size = self._full_batch_size or seen.batch_size
        if self.seen is None or self.seen.has_set_up or not _is_less(seen, self.seen):
            self.seen, self._seen_at = seen, self._step

    def _stop_timing(self) -> None:
        timer, self._timer = self._timer, None
        if timer is not None:
            with self._report.attempting("save the timing"):
                profile = trim_profile(timer.stop(in_step=self.in_step))
                if len(profile.steps) > (len(self._profile.steps) if self._profile else 0):
                    self._profile = profile

    def _write(self) -> None:
        logdir, profile = self._options.logdir, self._profile
        self._profile = None
        logged, session = [], None
        if profile is not None:
            with self._report.attempting("write the timing"):
                session = write_profile(logdir, profile.data)
                self.timed_steps = len(profile.steps)
                logged.append(counted(self.timed_steps, "timed step"))
        if self.seen is not None:
            with self._report.attempting("log the graph"):
                batch_bytes = profile.batch_bytes if profile else ()
                graph = build_step_graph(
                    self.seen, batch_bytes, self._declared, sources=self._options.sources
                )
                notes = dataclasses.replace(graph.notes, profile=session)
                self.event_file = write_graph(logdir, graph.graph_def, notes, self._seen_at)
                logged.insert(0, f"a graph of {counted(graph.op_count, 'op')}")
        else:
            self._report.warn("no step of the loop ran a TensorFlow op, so there is no graph")
        if logged:
            self._report.announce(" and ".join(logged) + self._shortfall(profile))

    def _shortfall(self, profile: TrimmedProfile | None) -> str:
        options = self._options
        if profile is None and options.steps and self._step <= options.skip:
            return f", without timing: the loop ended within the warm-up (skip={options.skip})"
        return ""
