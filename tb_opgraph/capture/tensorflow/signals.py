"""Reports the calls of TensorFlow's functions, its eager gradients and the fetches of tf.data."""

import contextlib
import functools
import re
import sys
import weakref
from typing import Any

import tensorflow as tf

from tb_opgraph.capture import signals
from tb_opgraph.capture.hooks import Undo, outermost, undo_all, wrap
from tb_opgraph.capture.signals import Work
from tb_opgraph.capture.tensorflow import private

# Each optimizer of Keras has one, and an update by hand subtracts.
_STEP_COUNTER = re.compile(r"(^|/)iter(ation)?(_\d+)?:")
_UPDATE = re.compile(r"Resource(Sparse)?Apply|ResourceScatter(Add|Sub)|AssignSubVariableOp")
# Keras 2's batch normalization subtracts from its statistics too.
_STATISTICS = "AssignMovingAvg"
_GRADIENT = re.compile(r"(^|/)gradient(_tape|s)/")

# None for a function that has no variables, such as an activation.
_work: "weakref.WeakKeyDictionary[Any, Work | None]" = weakref.WeakKeyDictionary()
_datasets: "weakref.WeakKeyDictionary[Any, weakref.ref[Any]]" = weakref.WeakKeyDictionary()
_begun: "weakref.WeakSet[Any]" = weakref.WeakSet()


def install(package: str) -> Undo:
    return undo_all(
        [
            *(wrap(kind, "__call__", _call) for kind in private.function_classes()),
            wrap(tf.GradientTape, "gradient", _gradient),
            wrap(tf.data.Dataset, "__iter__", _iterate),
            *(wrap(kind, "__next__", _fetch) for kind in private.iterator_classes()),
        ]
    )


def _call(call: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    with outermost() as is_outermost:
        result = call(function, *args, **kwargs)
    if is_outermost and tf.executing_eagerly():
        with contextlib.suppress(Exception):
            if function not in _work:
                _work[function] = _work_of(function)
        if (work := _work.get(function)) is not None:
            # A function that is made anew in each step is still the same one.
            source = getattr(function, "python_function", function)
            key = getattr(source, "__code__", None) or id(function)
            signals.emit_work(work, key, (*args, *kwargs.values()))
    return result


def _work_of(function: Any) -> Work | None:
    trace = private.traces_of(function)[-1] if hasattr(function, "python_function") else function
    if not trace.variables:
        return None
    nodes = list(private.nodes_of(trace))
    if any(_STEP_COUNTER.search(variable.name) for variable in trace.variables):
        return Work.UPDATE
    if any(_UPDATE.match(node.op) and _STATISTICS not in node.name for node in nodes):
        return Work.UPDATE
    return Work.GRADIENTS if any(_GRADIENT.search(node.name) for node in nodes) else Work.FORWARD


def _gradient(gradient: Any, *args: Any, **kwargs: Any) -> Any:
    with outermost() as is_outermost:
        result = gradient(*args, **kwargs)
    if is_outermost and tf.executing_eagerly():
        caller = sys._getframe(2)
        signals.emit_work(Work.GRADIENTS, (caller.f_code, caller.f_lineno))
    return result


def _iterate(iterate: Any, dataset: Any) -> Any:
    iterator = iterate(dataset)
    _datasets[iterator] = weakref.ref(dataset)
    return iterator


def _fetch(fetch: Any, iterator: Any) -> Any:
    take = functools.partial(fetch, iterator)
    if not tf.executing_eagerly():
        return take()
    dataset, is_first = _datasets.get(iterator), iterator not in _begun
    _begun.add(iterator)
    return signals.reported_fetch(take, dataset and dataset(), starts_epoch=is_first)
