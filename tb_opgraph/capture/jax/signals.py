"""Reports the calls of JAX's compiled functions, and whether they took gradients or updated."""

import contextlib
import functools
import sys
import weakref
from typing import Any

import jax

from tb_opgraph.capture import signals
from tb_opgraph.capture.hooks import Undo, undo_all
from tb_opgraph.capture.jax import private
from tb_opgraph.capture.notes.sources import outwards
from tb_opgraph.capture.signals import Work
from tb_opgraph.readers.xla.names import function_key, program_key

_TRANSFORMS = ("backward_pass", "backward_pass3", "linearize")
# A result of the last call of one of the user's functions, until it is taken.
_last_result: list[Any] = []


class _Function:
    """One of the user's. It cannot be asked whether it updates weights, so its arguments tell.

    step(weights, x)         the weights are new in each call: each is an update
    gradients(weights, x)    they stay for some calls: those are the micro-batches of one update
    """

    def __init__(self, takes_gradients: bool) -> None:
        self.takes_gradients = takes_gradients
        self._weights: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._calls = self._updates = 0

    def work_of(self, arguments: Any, results: Any) -> Work:
        if not self.takes_gradients:
            return Work.FORWARD
        if self._updates == self._calls - 1 > 1:
            return Work.UPDATE
        shapes = {each.shape for each in _floats(results)}
        weights = {id(each): each for each in _floats(arguments) if each.shape in shapes}
        kept = sum(self._weights.get(key) is each for key, each in weights.items())
        is_update = self._calls > 0 and 2 * kept < len(weights)
        self._weights = weakref.WeakValueDictionary(weights)
        self._calls, self._updates = self._calls + 1, self._updates + is_update
        return Work.UPDATE if is_update else Work.GRADIENTS


def _floats(tree: Any) -> list[Any]:
    arrays = (each for each in jax.tree.leaves(tree) if isinstance(each, jax.Array))
    return [
        each
        for each in arrays
        if each.ndim and jax.numpy.issubdtype(each.dtype, jax.numpy.floating)
    ]


_functions: dict[str, _Function] = {}
# A function without a name is known again by the number of its results.
_keys_by_results: dict[int, str] = {}
# By compiled program: its key if it takes gradients.
_trainers: "weakref.WeakKeyDictionary[Any, str | None]" = weakref.WeakKeyDictionary()


def install(package: str) -> Undo:
    return undo_all(
        [
            _forget,
            private.after_calls(_after_call, _after_slow_call),
            private.before_eager_gradient(lambda site: signals.emit_work(Work.GRADIENTS, site)),
        ]
    )


def _forget() -> None:
    _functions.clear()
    _keys_by_results.clear()
    _last_result.clear()


def take_last_result() -> Any:
    return _last_result.pop() if _last_result else None


_key = functools.lru_cache(maxsize=1024)(function_key)


def _after_call(function: Any, args: Any, kwargs: Any, results: Any) -> None:
    with contextlib.suppress(Exception):
        if (name := private.users_function_name(function)) is None:
            return
        if not name and private.is_called_by_transform():
            return
        key = _key(name) or _keys_by_results.get(_result_count(results), "")
        if key not in _functions:
            programs = (
                each for each in private.programs() if key and program_key(each.name) == key
            )
            _functions[key] = _Function(any(map(private.takes_gradients, programs)))
        _report(key, (*args, *kwargs.values()), results)


def _after_slow_call(executor: Any, args: Any, results: Any) -> None:
    """A function's first call, and each call of one with effects. It may be one of JAX's own."""
    with contextlib.suppress(Exception):
        if executor not in _trainers:
            programs = executor.xla_executable.hlo_modules()
            trains = any(map(private.takes_gradients, programs))
            _trainers[executor] = program_key(programs[0].name) if trains else None
        if (key := _trainers[executor]) is not None and not _is_in_eager_gradient():
            if not (key in _functions and _functions[key].takes_gradients):
                _functions[key] = _Function(takes_gradients=True)
            _keys_by_results[_result_count(results)] = key
            _report(key, args, results)


def _result_count(results: Any) -> int:
    return len(jax.tree.leaves(results))


def _is_in_eager_gradient() -> bool:
    return any(each.f_code.co_name in _TRANSFORMS for each in outwards(sys._getframe()))


def _report(key: str, arguments: Any, results: Any) -> None:
    arrays = [each for each in jax.tree.leaves(results) if isinstance(each, jax.Array)]
    # A single number is most often the loss, which no later call is given to overwrite.
    _last_result[:] = [each for each in arrays if not each.ndim][-1:] or arrays[-1:]
    signals.emit_work(_functions[key].work_of(arguments, results), key, arguments)
