"""Makes steps of the items that `record` hands out. A step is one update with its micro-batches."""

import threading
from collections.abc import Callable, Hashable

from tb_opgraph.capture import signals
from tb_opgraph.capture.drivers.inputs import InputFunctions
from tb_opgraph.capture.notes.batch_shapes import shapes_of
from tb_opgraph.capture.run.capture import Capture
from tb_opgraph.capture.signals import Work

# A step that has this many items more than four earlier ones may never get its update.
_MANY_ITEMS = 64


class LoopSteps(signals.Listener):
    """Until an update is seen, as in inference it never is, each item is a step."""

    def __init__(self, capture: Capture, begin_anew: Callable[[], Capture]) -> None:
        self.capture, self.messages = capture, capture.window.run.messages
        self._begin_anew = begin_anew
        self._inputs = InputFunctions(capture)
        self._thread = threading.get_ident()
        self._items = self._items_in_step = self._usual_items = 0
        self._has_updated = self._updates = False
        self._is_fetching = self._is_loading = False
        # The items are batches, and no mere numbers, for which the loop's body fetches one.
        self._has_batches = self._has_loader = False
        self._stop_listening = signals.listen(self)

    def begin_item(self) -> None:
        capture, self._is_fetching = self.capture, True
        if not capture.in_step:
            capture.begin_step()
            capture.begin_work(is_fetching=True)
        capture.begin_fetch()

    def hand_out(self, item: object) -> None:
        capture, self._is_fetching = self.capture, False
        capture.end_fetch(item)
        if capture.is_in_window and not self._items_in_step:
            self._has_batches = bool(shapes_of(item))
            self._want_forward(not self._has_batches)
            if self._items and not self._has_batches and not self._has_loader:
                self._inputs.begin_step()

    def end_item(self) -> None:
        self._items, self._items_in_step = self._items + 1, self._items_in_step + 1
        has_updated, self._has_updated = self._has_updated, False
        if self._items == 1:
            signals.update_hooks()  # The loop's body may have imported its framework.
        if self._updates and not has_updated:
            if self._items_in_step == 4 * self._usual_items + _MANY_ITEMS:
                self._inputs.stop()
                self.capture.leave_window()
            return
        self._usual_items, self._items_in_step = self._items_in_step, 0
        if self.capture.is_in_window:
            self._inputs.end_step()
        elif self.wants_forward:
            self._want_forward(False)
        # JAX's first update shows only in the second call.
        if has_updated and not self._updates and self._items > 2:
            self.capture.discard()
            self.capture, self._usual_items = self._begin_anew(), self._items
            self._inputs = InputFunctions(self.capture)
        else:
            self.capture.end_step()
        self._updates |= has_updated

    def stop(self) -> None:
        self._inputs.stop()
        self._stop_listening()

    def on_work(self, work: Work, key: Hashable, arguments: object) -> None:
        self._has_updated |= work == Work.UPDATE
        self._inputs.note_work(arguments)

    def on_fetch(self, loader: object, starts_epoch: bool) -> None:
        if threading.get_ident() != self._thread:
            return
        if self._is_fetching or not self._has_batches:
            self.capture.note_loader(loader)
        if not (self._is_fetching or self._has_batches or self._inputs.is_fetching):
            self._has_loader = self._is_loading = True
            self._inputs.stop()
            self.capture.begin_fetch()

    def on_batch(self, batch: object) -> None:
        if self._is_loading and threading.get_ident() == self._thread:
            self._is_loading = False
            self.capture.end_fetch(batch)

    def _want_forward(self, is_wanted: bool) -> None:
        if is_wanted != self.wants_forward:
            self.wants_forward = is_wanted
            signals.update_hooks()
