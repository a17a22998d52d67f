"""Writes the layer of every op."""

from collections.abc import Sequence
from typing import NamedTuple

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.layers.fused import fusions_in_doubt, layers_of_kernels
from tb_opgraph.frameworks.tensorflow.layers.model_names import ModelTree, Scopes, model_names
from tb_opgraph.frameworks.tensorflow.runtime.matching import MatchedOps
from tb_opgraph.frameworks.tensorflow.runtime.profile_only import ProfileOnlyOps
from tb_opgraph.frameworks.tensorflow.variables.updates import Updates
from tb_opgraph.model.layer_paths import around
from tb_opgraph.model.snapshot import Op


class LayerDoubts(NamedTuple):
    guessed_names: Sequence[str]
    # Fused ops whose matmul or convolution may be another layer's.
    fusions: Sequence[Op]


def assign_layers(
    flat: FlatGraph,
    flow: Dataflow,
    in_model: Sequence[str | None],
    updates: Updates,
    matched: MatchedOps,
    profile_only: ProfileOnlyOps,
    tree: ModelTree,
) -> LayerDoubts:
    ops = matched.ops
    of_graph = _with_variables(ops, flow, in_model, updates)
    added = {row: _of_added_op(ops, of_graph, served) for row, served in matched.served.items()}
    added |= profile_only.layers(of_graph)
    layers = of_graph + [added.get(row) for row in range(len(flat), len(ops))]
    owners = {
        layer
        for variable, layer in updates.layers.items()
        if layer and updates.uses[variable].forward_reads
    }
    heavy = {layer for op, layer in zip(ops, layers, strict=True) if op.kind == "matmul" and layer}
    seen = {note.layer for note in flat.notes.values() if note.layer}
    scopes = Scopes(filter(None, set(layers)), owners, owners | heavy, seen)
    renaming = model_names(scopes, tree)
    for op, layer in zip(ops, layers, strict=True):
        op.layer = layer and renaming.paths[layer]
    for index, layer in layers_of_kernels(ops, profile_only.fusions, tree).items():
        ops[index].layer = layer
    return LayerDoubts([*renaming.guessed], fusions_in_doubt(ops, profile_only.fusions, tree))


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
    for index, owner in enumerate(updates.owners):
        if owner and not layers[index] and index not in updates.uses:
            layers[index] = owner[1]
    return layers


def _of_added_op(
    ops: Sequence[Op], layers: Sequence[str | None], served: Sequence[int]
) -> str | None:
    """An op that the runtime added is in the innermost layer around all that it serves."""
    if len({ops[index].phase for index in served}) != 1:
        return None
    return around(layers[index] for index in served)
