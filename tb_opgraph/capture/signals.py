"""What a training loop does, as hooks in its framework report it.

`capture/<name>/signals.py` has `install`, which sets that framework's hooks. They are in place only
while somebody listens. This module is imported before the user's script, and so imports little.
"""

import contextlib
import importlib
import sys
import threading
from collections.abc import Callable, Hashable
from enum import IntEnum
from types import CodeType
from typing import Any

from tb_opgraph.capture.hooks import Undo, undo_all
from tb_opgraph.capture.output.messages import Messages
from tb_opgraph.capture.window.detection import version_problem

# By the package that is imported: the framework whose version counts, and what sets its hooks.
HOOKED_PACKAGES = {
    "torch": ("pytorch", "pytorch.signals"),
    "jax": ("jax", "jax.signals"),
    "tensorflow": ("tensorflow", "tensorflow.signals"),
    "keras": (None, "drivers.keras_signals"),
    "tf_keras": (None, "drivers.keras_signals"),
}


class Work(IntEnum):
    """The higher it is, the surer a sign of one step of training."""

    FORWARD = 0
    GRADIENTS = 1
    UPDATE = 2


# The key of gradients that an optimizer is known to wait for.
MICRO_BATCH = "micro-batch"


class Listener:
    """Is called on whichever thread does the work."""

    # PyTorch reports forward passes only on demand, as that costs a little for each module.
    wants_forward = False
    messages: Messages | None = None

    def on_work(self, work: Work, key: Hashable, arguments: object) -> None:
        """`key` tells one model, function or optimizer from another."""

    def on_fetch(self, loader: object, starts_epoch: bool) -> None:
        """A framework's loader is asked for a batch."""

    def on_batch(self, batch: object) -> None:
        """That fetch is over. It gave None if the data had ended."""

    def on_fit(self, callbacks: Any) -> None:
        """Keras' `fit` is about to train with this CallbackList."""


listeners: list[Listener] = []
# Why some frameworks have no hooks.
problems: list[str] = []
_installed: dict[str, Undo] = {}
_lock = threading.RLock()


def listen(listener: Listener) -> Undo:
    with _lock:
        listeners.append(listener)
        update_hooks()

    def stop() -> None:
        with _lock:
            listeners.remove(listener)
            update_hooks()

    return undo_all([stop])


def update_hooks(*_: object) -> None:
    """After a framework was imported, and after a listener changed its `wants_forward`."""
    with _lock:
        while _installed and not listeners:
            _installed.popitem()[1]()
        for package in HOOKED_PACKAGES if listeners else ():
            if package not in _installed and _is_imported(package):
                _installed[package] = _install(package)
        if pytorch := sys.modules.get("tb_opgraph.capture.pytorch.signals"):
            pytorch.report_forward_passes(any(each.wants_forward for each in listeners))


def _is_imported(package: str) -> bool:
    """Frameworks import each other, and each sets its version last or nearly so."""
    module = sys.modules.get(package)
    is_unfinished = getattr(getattr(module, "__spec__", None), "_initializing", False)
    return module is not None and (not is_unfinished or package in just_imported)


# Their code has run, though Python has not yet marked them as done.
just_imported: set[str] = set()


def _install(package: str) -> Undo:
    framework, module = HOOKED_PACKAGES[package]
    try:
        if not (problem := framework and version_problem(framework)):
            undo: Undo = importlib.import_module(f"tb_opgraph.capture.{module}").install(package)
            return undo
    except Exception as error:
        problem = f"could not follow {package}: {type(error).__name__}: {error}"
    problems.append(problem)
    return undo_all(())


def emit(event: Callable[[Listener], None]) -> None:
    """An error of a listener's must not reach the training."""
    for listener in tuple(listeners):
        try:
            event(listener)
        except Exception as error:
            if listener.messages is not None:
                listener.messages.warn(f"could not follow a step: {type(error).__name__}: {error}")


def emit_work(work: Work, key: Hashable, arguments: object = None) -> None:
    emit(lambda listener: listener.on_work(work, key, arguments))


def reported_fetch(fetch: Callable[[], Any], loader: object, *, starts_epoch: bool) -> Any:
    batch = None
    emit(lambda listener: listener.on_fetch(loader, starts_epoch))
    try:
        batch = fetch()
    finally:
        emit(lambda listener: listener.on_batch(batch))
    return batch


def never_compile(code: CodeType) -> None:
    """torch.compile would try to compile a function that Python calls for each frame."""
    with contextlib.suppress(KeyError):
        sys.modules["tb_opgraph.capture.pytorch.private"].never_compile(code)
