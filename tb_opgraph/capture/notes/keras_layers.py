"""The layers of Keras models, by their real names. For Keras 2 and 3, on any backend."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tb_opgraph.model.capture import LayerNote, NotedShape


def is_keras(kind: type, *names: str) -> bool:
    return any(base.__name__ in names and "keras" in str(base.__module__) for base in kind.__mro__)


def batches_per_step(model: Any) -> int:
    count: Any = getattr(model, "steps_per_execution", None)
    # Keras 2 keeps it in a variable.
    return int(count.numpy() if hasattr(count, "numpy") else count or 1) * calls_per_update(model)


def calls_per_update(model: Any) -> int:
    """With `steps_per_execution` too, a call is a step."""
    optimizer = getattr(model, "optimizer", None)
    optimizer = getattr(optimizer, "inner_optimizer", optimizer)
    count = getattr(optimizer, "gradient_accumulation_steps", None)
    return int(count) if count and model.steps_per_execution == 1 else 1


def sublayers(layer: Any) -> list[Any]:
    """Keras 2's metrics are layers too, and an input is no step of the model's."""
    inner = layer._flatten_layers(include_self=False, recursive=False)
    return [each for each in inner if not is_keras(type(each), "Metric", "InputLayer")]


def served_weights(optimizer: Any) -> dict[int, Any]:
    """By the id of a Keras 3 optimizer's variable. It keeps them in lists, one for each weight."""
    weights = optimizer._trainable_variables
    lists = (each for name, each in vars(optimizer).items() if not name.endswith("_variables"))
    aligned = (each for each in lists if isinstance(each, list) and len(each) == len(weights))
    return {
        id(slot): weight for each in aligned for slot, weight in zip(each, weights, strict=True)
    }


class LayerTree:
    def __init__(self, models: Iterable[Any]) -> None:
        # A layer that several parents share is listed under each.
        self.notes: list[LayerNote] = []
        # The first path of each layer with a weight of its own, and that weight.
        self.weights: list[tuple[str, Any]] = []
        self._owned: set[int] = set()
        for model in models:
            self._add(model, _note(model, model.name, None), {id(model)})

    def _add(self, layer: Any, note: LayerNote, ancestors: set[int]) -> None:
        self.notes.append(note)
        parent = _Parent(layer)
        for inner in sublayers(layer):
            if id(inner) not in ancestors:
                path = f"{note.path}/{inner.name}"
                self._add(inner, _note(inner, path, parent), ancestors | {id(inner)})
        for weight in _own_weights(layer):
            if id(weight) not in self._owned:
                self._owned.add(id(weight))
                self.weights.append((note.path, weight))


class _Parent:
    """What a layer knows of those inside it, by their ids."""

    def __init__(self, layer: Any) -> None:
        self.calls = Counter[int]()
        self.outputs: dict[int, Any] = {}
        self.attributes: dict[int, str] = {}
        # Keras 3's Sequential holds a Functional model once it is built.
        graph = vars(layer).get("_functional") or layer
        if nodes_by_depth := vars(graph).get("_nodes_by_depth"):
            for node in (node for nodes in nodes_by_depth.values() for node in nodes):
                called = id(getattr(node, "operation", None) or getattr(node, "layer", None))
                self.calls[called] += 1
                self.outputs[called] = node.outputs
        elif not is_keras(type(layer), "Sequential"):
            self.attributes = {id(value): name for name, value in _attributes(layer)}


def _note(layer: Any, path: str, parent: _Parent | None) -> LayerNote:
    outputs = parent.outputs.get(id(layer)) if parent else _declared_outputs(layer)
    return LayerNote(
        path,
        type(layer).__name__,
        calls=parent.calls.get(id(layer)) if parent else None,
        attribute=parent.attributes.get(id(layer)) if parent else None,
        dtype=layer.compute_dtype,
        output_shapes=tuple(_shapes(outputs)),
        trainable=bool(layer.trainable),
    )


def _declared_outputs(model: Any) -> Any:
    with contextlib.suppress(AttributeError, ValueError):  # Only a model with an input has them.
        return model.outputs
    return None


def _shapes(outputs: Any) -> Iterator[NotedShape]:
    if isinstance(outputs, list | tuple | Mapping):
        for output in outputs.values() if isinstance(outputs, Mapping) else outputs:
            yield from _shapes(output)
    elif hasattr(outputs, "shape"):
        with contextlib.suppress(ValueError):  # Keras 2 may not know the rank.
            yield tuple(outputs.shape)


def _attributes(layer: Any) -> Iterator[tuple[str, Any]]:
    """Keras' own lists of layers are private. On PyTorch a layer is kept among the `_modules`."""
    fields = {**vars(layer), **vars(layer).get("_modules", {})}
    for name, value in fields.items():
        if isinstance(value, list | tuple) and not name.startswith("_"):
            yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))
        elif isinstance(value, Mapping) and not name.startswith("_"):
            yield from ((f"{name}[{key!r}]", item) for key, item in value.items())
    yield from fields.items()


def _own_weights(layer: Any) -> list[Any]:
    lists = ("_trainable_variables", "_non_trainable_variables")
    if lists[0] not in vars(layer):  # Keras 2
        lists = ("_trainable_weights", "_non_trainable_weights")
    return [weight for name in lists for weight in vars(layer).get(name, ())]
