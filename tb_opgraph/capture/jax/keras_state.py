"""Keras hands its variables to the compiled step as bare arrays. These notes name them."""

from typing import Any

from tb_opgraph.capture.notes.keras_layers import LayerTree
from tb_opgraph.frameworks.xla.jax.names import UniqueNames
from tb_opgraph.model.capture import VariableNote


def variable_notes(model: Any) -> list[VariableNote]:
    """A note's `node` is its place in the step's first argument."""
    state = (
        model.trainable_variables,
        model.non_trainable_variables,
        model.optimizer.variables if model.optimizer else (),
        model.metrics_variables,
    )
    layers = {id(weight): path for path, weight in LayerTree([model]).weights}
    names, notes = UniqueNames(), []
    for group, variables in enumerate(state):
        for index, variable in enumerate(variables):
            layer = layers.get(id(variable))
            notes.append(
                VariableNote(
                    names.unique(f"{layer}/{variable.name}" if layer else variable.path),
                    f"[{group}][{index}]",
                    trainable=group == 0,
                    dtype=str(variable.dtype),
                    shape=tuple(variable.shape),
                    layer=layer,
                )
            )
    return notes
