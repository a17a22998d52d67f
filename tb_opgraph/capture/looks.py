"""Watches single steps, and keeps the one that is best to log."""

from collections import deque
from dataclasses import dataclass

from tb_opgraph.capture.batch_shapes import Batch, batch_size
from tb_opgraph.capture.choice import Choice
from tb_opgraph.capture.protocol import NoStepError, WatchedStep, Watcher
from tb_opgraph.capture.report import Report

# An eager step can hold much memory.
_KEPT_STEPS = 3


@dataclass(frozen=True, slots=True)
class Look:
    step: WatchedStep
    number: int
    batch: Batch

    @property
    def batch_size(self) -> int:
        """0 if it is not known."""
        return batch_size(self.batch) or self.step.batch_size

    def is_less_than(self, other: "Look") -> bool:
        kinds, others = self.step.kinds, other.step.kinds
        return kinds < others or (kinds == others and 0 < self.batch_size < other.batch_size)


class Looks:
    """No method raises."""

    def __init__(self, choice: Choice, report: Report) -> None:
        self.best: Look | None = None
        self.steps: deque[WatchedStep] = deque(maxlen=_KEPT_STEPS)
        # What was watched is no step of training, and the user was told so.
        self.is_refused = False
        self._choice = choice
        self._report = report
        self._watchers: dict[str, Watcher[WatchedStep]] = {}
        self._failed: set[str] = set()
        self._batch: Batch = ()
        self._first_batch_size = 0
        # Of each step that was kept: its fingerprints with and without shapes, and its batch.
        self._exact: set[int] = set()
        self._loose: set[int] = set()
        self._batches: set[tuple[Batch, int]] = set()

    @property
    def can_watch(self) -> bool:
        return not self._choice.candidates or not self._failed.issuperset(self._choice.candidates)

    @property
    def has_short_batch(self) -> bool:
        """As the one that ends an epoch is."""
        return self.best is not None and 0 < self.best.batch_size < self._first_batch_size

    @property
    def fingerprints(self) -> set[int]:
        """Of the steps that the log stands for. Where batches vary, new shapes are no new step."""
        do_vary = len(self._batches) > 1 or len(self._exact) > len(self._loose)
        return self._loose if do_vary else self._exact

    def start(self) -> None:
        for name, framework in self._choice.candidates.items():
            if name not in self._failed and name not in self._watchers:
                self._failed.add(name)
                with self._report.attempting("record the graph", framework.title):
                    self._watchers[name] = framework.watch()
                    self._failed.remove(name)

    def set_fetching(self, is_fetching: bool) -> None:
        for watcher in self._watchers.values():
            watcher.is_fetching = is_fetching

    def note_batch(self, batch: Batch) -> None:
        self._batch = batch

    def stop(self) -> dict[str, WatchedStep]:
        """What each framework saw. In reverse order, as their hooks may nest."""
        steps = {}
        while self._watchers:
            name, watcher = self._watchers.popitem()
            self._failed.add(name)
            with self._report.attempting("record the graph", self._choice.candidates[name].title):
                try:
                    if (step := watcher.stop()) is not None:
                        steps[name] = step
                    self._failed.remove(name)
                except NoStepError as error:
                    self._report.warn(str(error))
                    self.is_refused = True
        return steps

    def keep(self, step: WatchedStep, number: int) -> None:
        look, best = Look(step, number, self._batch), self.best
        with self._report.attempting("record the graph"):
            self._exact.add(step.fingerprint(shapes=True))
            self._loose.add(step.fingerprint(shapes=False))
            self._batches.add((look.batch, look.batch_size))
            self._first_batch_size = self._first_batch_size or look.batch_size
            self.steps.append(step)
            if best is None or best.step.has_set_up or not look.is_less_than(best):
                self.best = look
