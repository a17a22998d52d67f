"""`watch`, for training code that is left as it is.

It is imported before the user's script, and so imports neither NumPy nor a framework: the script
may yet set how many threads they start.
"""

import atexit
import multiprocessing.util
import os
import sys
import threading
from collections import Counter
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import wrapt

from tb_opgraph.capture import signals
from tb_opgraph.capture.hooks import Undo, undo_all
from tb_opgraph.capture.options import DEFAULT_SKIP, Logdir, Options
from tb_opgraph.capture.output.messages import Messages
from tb_opgraph.capture.signals import Work

if TYPE_CHECKING:
    from tb_opgraph.capture.drivers.found_steps import FoundSteps

# How often the same work must be seen to count as the loop's. A trainer first checks two batches.
_REPEATS = {Work.FORWARD: 3, Work.GRADIENTS: 2, Work.UPDATE: 1}
# Where there is an optimizer, this many gradients are taken for the micro-batches of its update.
_MOST_MICRO_BATCHES = 1024
# Other work that repeats this often, while the steps' own does not come, is another training.
_TAKEOVER = 32
# A search over hyperparameters trains hundreds of models.
_MOST_CAPTURES = 5

_watches: list["Watch"] = []


def watch(
    logdir: Logdir, *, skip: int = DEFAULT_SKIP, steps: int | None = None, sources: bool = True
) -> "Watch":
    """Finds the steps of the training that follows, and logs their graph, timing and history.

        tb_opgraph.watch("logs/run")
        trainer.train()

    It ends with the process. To end it earlier, use it in a `with` statement, or call `close`.

    Args:
        logdir: The folder of the run.
        skip: How many warm-up steps come before the profiled ones.
        steps: How many steps are profiled: by default 10, and fewer of a large model. 0 logs the
            graph alone.
        sources: False leaves your files and lines out of the log.
    """
    return Watch(Options.checked(logdir, skip, steps, sources))


def step_aside() -> None:
    """The script marks its steps by itself, with `record` or `Callback`."""
    for each in tuple(_watches):
        each.close(is_quiet=True)


class Watch(signals.Listener):
    messages: Messages

    def __init__(self, options: Options, *, is_child: bool = False, is_quiet: bool = False) -> None:
        """A child process that only calls a model is more likely a loader than the job."""
        step_aside()
        self.wants_forward, self.messages = True, Messages(options.folder)
        self._options, self._is_child, self._is_quiet = options, is_child, is_quiet
        self._steps: FoundSteps | None = None
        self._fit: Any = None
        self._captures = self._passes = 0
        # Since the last step: how often each work was seen, and the threads that fetched a batch.
        self._seen = Counter[tuple[Work, Hashable]]()
        self._best = Work.FORWARD
        # Once only, or optimizers that step at random would never leave a capture the time to end.
        self._has_changed_update = False
        self._fetchers: set[int] = set()
        self._loading: set[int] = set()
        self._process = os.getpid()
        self._stop = undo_all([signals.listen(self), _after_each_cell(self._end_cell)])
        _watches.append(self)
        _hook_imports()
        atexit.register(self._close_at_exit)

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._end_capture(error)
        self.close()

    def __repr__(self) -> str:
        return f"<tb_opgraph.watch of {self._options.folder.shown}>"

    def close(self, *, is_quiet: bool = False) -> None:
        """Writes what there is, and watches no longer."""
        if self not in _watches:
            return
        _watches.remove(self)
        atexit.unregister(self._close_at_exit)
        self._end_capture(is_discarded=is_quiet)
        self._stop()
        if not (self._captures or self._is_child or self._is_quiet or is_quiet):
            self.messages.note(f"no step was found: {self.why_no_step()}.")

    def on_work(self, work: Work, key: Hashable, arguments: object) -> None:
        if not self._is_listening() or threading.get_ident() in self._loading:
            return
        steps = self._steps
        if steps is not None and (steps.is_fetching or work <= steps.work):
            if steps.is_fetching or threading.get_ident() != steps.thread:
                return
            gap = steps.updates.steps_since_last_turn(work, key)
            if 1 < gap <= _TAKEOVER and not self._has_changed_update:
                # All the updates up to its next turn are one step.
                self._has_changed_update = True
                self._begin_capture(work, key, is_better=True)
                return
            steps.on_work(work, key, arguments)
            if (work, key) == (steps.work, steps.key):
                self._seen.clear()
                self._want_forward(steps.work < Work.UPDATE or steps.capture.is_in_window)
            if work < steps.work or key == steps.key:
                return
        self._seen[work, key] += 1
        self._passes += work == Work.FORWARD
        self._best = max(self._best, work)
        if self._is_the_loops(work, key):
            self._begin_capture(work, key, is_better=steps is not None and work > steps.work)
        elif steps is not None and work > steps.work:
            # Training begins, so these were the passes of an evaluation.
            self._end_capture(is_discarded=True)
            self._captures -= 1

    def on_fetch(self, loader: object, starts_epoch: bool) -> None:
        if self._is_listening():
            self._fetchers.add(thread := threading.get_ident())
            if self._steps is not None and thread == self._steps.thread:
                self._steps.on_fetch(loader, starts_epoch)
            self._loading.add(thread)

    def on_batch(self, batch: object) -> None:
        self._loading.discard(thread := threading.get_ident())
        if self._steps is not None and thread == self._steps.thread and self._is_listening():
            self._steps.on_batch(batch)

    def on_fit(self, callbacks: Any) -> None:
        from tb_opgraph.capture.drivers.callback import Callback

        has_own = any(isinstance(each, Callback) for each in callbacks.callbacks)
        if has_own or not self._is_listening() or self._captures >= _MOST_CAPTURES:
            return
        self._end_capture(is_discarded=self._steps is not None and self._steps.work < Work.UPDATE)
        self._fit = Callback.of_watch(self._options)
        self._fit.set_model(callbacks.model)
        callbacks.callbacks.append(self._fit)
        self._captures, self._best = self._captures + 1, Work.UPDATE
        self._want_forward(False)

    def _is_listening(self) -> bool:
        if self._process != os.getpid():
            # Forked. It may become a rank, unless it is a helper of a training that is under way.
            self._process, self._is_child = os.getpid(), True
            self._captures = _MOST_CAPTURES if self._captures else 0
            self._steps = self._fit = None
        return self._fit is None or not self._fit.is_fitting

    def _is_the_loops(self, work: Work, key: Hashable) -> bool:
        count = self._seen[work, key]
        if work < self._best or self._captures >= _MOST_CAPTURES:
            return False
        if self._is_child and work < Work.UPDATE and "LOCAL_RANK" not in os.environ:
            return False
        if self._steps is not None and work == self._steps.work:
            return count >= _TAKEOVER
        if key == signals.MICRO_BATCH:
            return count >= _MOST_MICRO_BATCHES
        return count >= _REPEATS[work]

    def _begin_capture(self, work: Work, key: Hashable, *, is_better: bool) -> None:
        """A better one takes the place of the capture that is under way."""
        from tb_opgraph.capture.drivers.found_steps import FoundSteps

        self._captures += not is_better
        self._end_capture(is_discarded=is_better)
        has_start = threading.get_ident() in self._fetchers
        has_start |= work == Work.GRADIENTS and self._passes > 0
        self._want_forward(True)
        self._steps = FoundSteps(self._options, work, key, has_start=has_start, passes=self._passes)
        self._seen.clear()
        self._fetchers.clear()
        self._passes = 0
        if self._is_child:  # A process of multiprocessing's ends without `atexit`.
            multiprocessing.util.Finalize(None, self._close_at_exit, exitpriority=0)
        # Before the frameworks' own handlers, which were registered since.
        atexit.unregister(self._close_at_exit)
        atexit.register(self._close_at_exit)

    def _end_capture(
        self, error: BaseException | None = None, *, is_discarded: bool = False
    ) -> None:
        self._is_listening()
        steps, self._steps = self._steps, None
        if steps is not None:
            steps.close(error, is_discarded=is_discarded)

    def _end_cell(self, *_: object) -> None:
        """A notebook's process lives on, and the user wants the log now."""
        if self._steps is not None:
            self._end_capture()
            self._captures, self._best = 1, Work.FORWARD
            self._seen.clear()
            self._want_forward(True)

    def _close_at_exit(self) -> None:
        self._end_capture(getattr(sys, "last_value", None))
        self.close()

    def _want_forward(self, is_wanted: bool) -> None:
        if is_wanted != self.wants_forward:
            self.wants_forward = is_wanted
            signals.update_hooks()

    def why_no_step(self) -> str:
        if signals.problems:
            return signals.problems[0]
        if not any(package in sys.modules for package in signals.HOOKED_PACKAGES):
            return "this process imported neither PyTorch, nor JAX, nor TensorFlow"
        if self._seen:
            return "a model ran, but no optimizer stepped and no pass was repeated often enough"
        return (
            "no optimizer stepped, and no model or compiled function was called again and again. "
            "To mark the steps yourself, use tb_opgraph.record"
        )


_hooked_imports: set[str] = set()


def _hook_imports() -> None:
    for package in signals.HOOKED_PACKAGES.keys() - _hooked_imports - sys.modules.keys():
        _hooked_imports.add(package)
        wrapt.register_post_import_hook(_after_import, package)


def _after_import(module: Any) -> None:
    signals.just_imported.add(module.__name__)
    signals.update_hooks()


def _after_each_cell(action: Any) -> Undo:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if shell is None:
        return undo_all(())
    shell.events.register("post_run_cell", action)
    return lambda: shell.events.unregister("post_run_cell", action)
