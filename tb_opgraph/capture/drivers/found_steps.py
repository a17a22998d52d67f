"""Finds the steps of a loop that nobody marked, once the work that ends each of them is known.

A step ends with that work. Where the loop has a loader it lasts until the next fetch, as it does
under `record`, so that it holds the logging and the other updates that follow:

    fetch forward backward fetch forward backward UPDATE log | fetch forward ...
"""

import sys
import threading
from collections.abc import Hashable

from tb_opgraph.capture.drivers.inputs import InputFunctions
from tb_opgraph.capture.drivers.trainers import trainer_of
from tb_opgraph.capture.drivers.turns import LoaderTurns, UpdateTurns
from tb_opgraph.capture.notes.sources import outwards
from tb_opgraph.capture.options import Options
from tb_opgraph.capture.protocol import Training
from tb_opgraph.capture.run.capture import Capture
from tb_opgraph.capture.signals import Work

# A step that calls a model this many times more than four earlier ones is an evaluation.
_MANY_PASSES = 50


class FoundSteps:
    def __init__(
        self, options: Options, work: Work, key: Hashable, *, has_start: bool, passes: int
    ) -> None:
        """It is made as a first step ends, which called a model `passes` times."""
        self.work, self.key = work, key
        self.thread = threading.get_ident()
        trainers = sorted(
            {name for each in outwards(sys._getframe()) if (name := trainer_of(each))}
        )
        training = Training(options.sources, made_by="watch", trainers=trainers)
        self.capture = Capture(options, training, first_step=1)
        self.is_loading = False
        self.updates, self._loaders = UpdateTurns(key), LoaderTurns()
        self._loader: object = None
        self._inputs = InputFunctions(self.capture)
        # This step began with a fetch or a forward pass, and so can the next one.
        self._has_start, self._may_wait, self._is_waiting = has_start, True, False
        self._has_loader = self._has_gradients = self._has_data_ended = False
        self._passes, self._usual_passes = passes, 0
        self._end_work()

    @property
    def is_fetching(self) -> bool:
        return self.is_loading or self._inputs.is_fetching

    def on_work(self, work: Work, key: Hashable, arguments: object) -> None:
        # Weights that are updated by hand are written between the gradients and the next pass.
        if work == Work.FORWARD and self.work == Work.GRADIENTS:
            self._start(is_fetch=False)
        self._inputs.note_work(arguments)
        self._has_gradients |= work > Work.FORWARD
        if (work, key) == (self.work, self.key):
            self._end_work()
            self._inputs.note_work(arguments)
        elif work == Work.FORWARD:
            self._passes += 1
            if self._passes == 4 * self._usual_passes + _MANY_PASSES:
                self._inputs.stop()
                self.capture.leave_window()

    def on_fetch(self, loader: object, starts_epoch: bool) -> None:
        if self.is_fetching:
            return
        capture, self._has_loader = self.capture, True
        is_back = self._loaders.leaves_an_epoch(loader, starts_epoch)
        is_between = starts_epoch or self._has_data_ended or is_back
        if capture.in_step and is_between and not (self._is_waiting or self._has_gradients):
            # All since the last step was the end of an epoch, or a validation.
            self._inputs.stop()
            capture.cancel_step()
            self._begin_step(is_fetch=True)
        self._start(is_fetch=True)
        self._inputs.stop()
        if capture.is_in_window:
            self._loader = loader
        self.is_loading = True
        capture.begin_fetch()

    def on_batch(self, batch: object) -> None:
        if self.is_loading:
            self.is_loading, self._has_data_ended = False, batch is None
            self.capture.end_fetch(batch)

    def close(self, error: BaseException | None, *, is_discarded: bool = False) -> None:
        """The step in progress holds the rest of the script, so it serves for want of any other."""
        self._inputs.stop()
        if is_discarded:
            self.capture.discard()
        elif self.capture.window.has_graph or not (error or self._is_waiting):
            self.capture.cancel_step()
        self.capture.close(error)

    def _end_work(self) -> None:
        # Several updates on one batch are a step each.
        self._may_wait &= not self._is_waiting
        self._is_waiting, self._has_start = self._has_start and self._may_wait, False
        # The last one before an update is the training's, and no validation's.
        self.capture.note_loader(self._loader)
        self._loader = None
        if not self._is_waiting:
            self._next_step(is_fetch=False)

    def _start(self, *, is_fetch: bool) -> None:
        self._has_start = True
        if self._is_waiting:
            self._is_waiting = False
            self._next_step(is_fetch=is_fetch)

    def _next_step(self, *, is_fetch: bool) -> None:
        capture = self.capture
        if capture.in_step:
            if capture.is_in_window:
                self._inputs.end_step()
            capture.end_step()
        self._usual_passes = self._passes
        self._begin_step(is_fetch=is_fetch)

    def _begin_step(self, *, is_fetch: bool) -> None:
        capture, self._has_gradients, self._passes = self.capture, False, 0
        capture.begin_step()
        if capture.is_in_window:
            capture.begin_work(is_fetching=is_fetch)
            if not self._has_loader:
                self._inputs.begin_step()
