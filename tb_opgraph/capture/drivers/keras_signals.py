"""Reports Keras' `fit`, and the models and optimizers that a loop of TensorFlow calls eagerly."""

import sys
from typing import Any

from tb_opgraph.capture import signals
from tb_opgraph.capture.hooks import Undo, outermost, undo_all, wrap
from tb_opgraph.capture.signals import Work


def install(package: str) -> Undo:
    keras = sys.modules[package]
    undos = [wrap(keras.callbacks.CallbackList, "on_train_begin", _fit)]
    if keras.backend.backend() != "jax":
        name = "apply" if hasattr(keras.optimizers.Optimizer, "apply") else "apply_gradients"
        undos.append(wrap(keras.optimizers.Optimizer, name, _update))
    if keras.backend.backend() == "tensorflow":
        undos.append(wrap(keras.Model, "__call__", _forward))
    return undo_all(undos)


def _is_eager() -> bool:
    tensorflow: Any = sys.modules.get("tensorflow")
    return tensorflow is None or bool(tensorflow.executing_eagerly())


def _fit(begin: Any, callbacks: Any, *args: Any, **kwargs: Any) -> Any:
    signals.emit(lambda listener: listener.on_fit(callbacks))
    return begin(callbacks, *args, **kwargs)


def _update(apply: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    with outermost() as is_outermost:
        result = apply(optimizer, *args, **kwargs)
    if is_outermost and _is_eager():
        signals.emit_work(Work.UPDATE, id(optimizer))
    return result


def _forward(call: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    with outermost() as is_outermost:
        if is_outermost and _is_eager():
            signals.emit_work(Work.FORWARD, id(model), (*args, *kwargs.values()))
        return call(model, *args, **kwargs)
