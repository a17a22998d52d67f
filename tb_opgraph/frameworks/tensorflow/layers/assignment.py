"""Writes the layer of every op."""

from collections.abc import Sequence

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.runtime.joining import Joined
from tb_opgraph.frameworks.tensorflow.runtime.profile_only import ProfileOnlyOps
from tb_opgraph.frameworks.tensorflow.variables.updates import Updates
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.snapshot import Op


def assign_layers(
    flow: Dataflow,
    in_model: Sequence[str | None],
    updates: Updates,
    joined: Joined,
    profile_only: ProfileOnlyOps,
) -> None:
    ops = joined.ops
    layers = _with_variables(ops, flow, in_model, updates)
    added = {row: _around(ops, layers, served) for row, served in joined.served.items()}
    for index, layer in (*enumerate(layers), *added.items(), *profile_only.layers(layers).items()):
        ops[index].layer = layer


def _with_variables(
    ops: Sequence[Op], flow: Dataflow, in_model: Sequence[str | None], updates: Updates
) -> list[str | None]:
    """A variable's handle is in the layer that uses it, and so is the optimizer's work on it."""
    layers = list(in_model)
    for index, variable in (*flow.handles.items(), *flow.reads.items()):
        if index == variable:
            layers[index] = updates.layers[variable]
        elif index in flow.handles or ops[index].phase == "forward":
            layers[index] = layers[index] or updates.layers[variable]
    for index, (_, layer) in updates.owners.items():
        layers[index] = layers[index] or layer
    return layers


def _around(ops: Sequence[Op], layers: Sequence[str | None], served: Sequence[int]) -> str | None:
    """An op that the runtime added is in the innermost layer around all that it serves."""
    if len({ops[index].phase for index in served}) != 1:
        return None
    around = [set(enclosing_layers(layers[index])) for index in served]
    return max(set.intersection(*around), key=len) or None
