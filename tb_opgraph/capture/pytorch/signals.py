"""Reports PyTorch's updates, backward and forward passes, and the fetches of its DataLoader."""

import functools
import sys
import weakref
from collections.abc import Hashable
from typing import Any

import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from tb_opgraph.capture import signals
from tb_opgraph.capture.hooks import Undo, undo_all, wrap
from tb_opgraph.capture.notes.sources import outwards
from tb_opgraph.capture.pytorch import private
from tb_opgraph.capture.pytorch.devices import is_capturing_graph
from tb_opgraph.capture.signals import Work

# An optimizer that wraps another is within this many frames of it.
_NEARBY_FRAMES = 8

_optimizers: "weakref.WeakSet[Any]" = weakref.WeakSet()
_forward_hooks: list[Undo] = []
_update_hooks: list[Any] = []


def install(package: str) -> Undo:
    if not _update_hooks:
        hook = private.outside_compiler(_after_update)
        _update_hooks.append(register_optimizer_step_post_hook(hook))
    return undo_all(
        [
            _remove_update_hook,
            wrap(torch.optim.Optimizer, "add_param_group", _note_optimizer),
            wrap(torch.autograd, private.BACKWARD, _backward),
            wrap(torch.cuda.CUDAGraph, "replay", _replay),
            wrap(private.LOADER_ITERATOR, "__next__", _fetch),
        ]
    )


def _remove_update_hook() -> None:
    if not private.has_compiled_code():
        _update_hooks.pop().remove()


def report_forward_passes(is_wanted: bool) -> None:
    if is_wanted and not _forward_hooks:
        _forward_hooks.append(private.on_module_call(_before_module))
    elif _forward_hooks and not is_wanted:
        _forward_hooks.pop()()


def _emit(work: Work, key: Hashable, arguments: object = None) -> None:
    """While a CUDA graph is captured nothing runs, and an optimizer can step inside a backward."""
    if not is_capturing_graph() and not private.is_in_backward():
        signals.emit_work(work, key, arguments)


def _note_optimizer(add: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    _optimizers.add(optimizer)
    return add(optimizer, *args, **kwargs)


def _after_update(optimizer: Any, *_: Any) -> None:
    """Of an optimizer that steps another one, or its base class, only the outer step counts."""
    frame: Any = sys._getframe(1)
    steps = 0
    for _depth in range(_NEARBY_FRAMES):
        steps += frame.f_code is private.OPTIMIZER_STEP
        if (frame := frame.f_back) is None:
            break
    if steps < 2:
        _emit(Work.UPDATE, id(optimizer))


def _backward(backward: Any, *args: Any, **kwargs: Any) -> Any:
    result = backward(*args, **kwargs)
    if not torch.compiler.is_compiling():
        _emit(Work.GRADIENTS, signals.MICRO_BATCH if _optimizers else _call_site())
    return result


def _call_site() -> int:
    """A gradient penalty takes other gradients within the same step."""
    frames = outwards(sys._getframe(3))
    caller = next(each for each in frames if not _is_pytorchs(each))
    return hash((caller.f_code, caller.f_lineno))


def _is_pytorchs(frame: Any) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "torch"


def _replay(replay: Any, graph: Any) -> None:
    """A loop that replays a graph by itself has the whole step in it."""
    replay(graph)
    if not _is_pytorchs(sys._getframe(2)):
        _emit(Work.UPDATE, id(graph))


def _before_module(module: Any) -> None:
    calls = (each for each in outwards(sys._getframe()) if each.f_code is private.MODULE_ENTRY)
    # Without a call, compiled code is checking its guards.
    if (call := next(calls, None)) is None or next(calls, None) is not None:
        return
    # A loss or a transform is a module too.
    is_model = "_parameters" in vars(module) and next(module.parameters(), None) is not None
    given = call.f_locals
    if is_model and given["self"] is module and torch.utils.data.get_worker_info() is None:
        _emit(Work.FORWARD, id(module), (*given["args"], *given["kwargs"].values()))


def _fetch(fetch: Any, iterator: Any) -> Any:
    take, is_first = functools.partial(fetch, iterator), private.batches_given(iterator) == 0
    return signals.reported_fetch(take, private.loader_of(iterator), starts_epoch=is_first)
