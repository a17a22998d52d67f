"""Scopes that are a layer once more: called again, or computed again for the backward pass."""

from collections.abc import Container, Sequence

from tb_opgraph.frameworks.tensorflow.graph.dataflow import Dataflow
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.model.layer_paths import unnumbered, with_enclosing_layers


def repeated_calls(flat: FlatGraph, flow: Dataflow, layers: Sequence[str | None]) -> dict[str, str]:
    """The second call of `net` has the scope `net_1`. It shows by reading the same variables."""
    first: dict[int, str] = {}
    aliases: dict[str, str] = {}
    for index, variable in flow.reads.items():
        layer = layers[index]
        if layer and flat.ops[index].phase == "forward":
            original = first.setdefault(variable, layer)
            if original != layer:
                aliases.update(_numbered_scopes(layer, original))
    # A numbered name can also be a layer of its own, which then holds a variable.
    owners = with_enclosing_layers(first.values())
    aliases = {alias: layer for alias, layer in aliases.items() if alias not in owners}
    # Where that call has taken the name `net_1`, a real `net_1` has become `net_1_1`.
    displaced = {f"{alias}_1": alias for alias, layer in aliases.items() if alias != layer}
    return aliases | {scope: name for scope, name in displaced.items() if scope in owners}


def _numbered_scopes(repeat: str, original: str) -> dict[str, str]:
    """Each scope of `repeat` that is the same scope of `original` with a number behind it."""
    ours, theirs = repeat.split("/"), original.split("/")
    if len(ours) != len(theirs) or any(
        b not in (a, unnumbered(a)) for a, b in zip(ours, theirs, strict=True)
    ):
        return {}
    return {
        "/".join([*theirs[:depth], part]): "/".join(theirs[: depth + 1])
        for depth, part in enumerate(ours)
    }


def recomputed_ops(flat: FlatGraph, flow: Dataflow, gradients: Container[int]) -> dict[int, int]:
    """For each op that `tf.recompute_grad` runs again, the forward op that it repeats.

    Its scope says little: the layers around the block are missing, and the numbers are new. But
    the ops come in the same order, and the read of a variable tells where:

        forward     net/b2/dense/ReadVariableOp   net/b2/dense/MatMul   net/b2/Relu
        backward    dense_1/ReadVariableOp        dense_1/MatMul        Relu_1
    """
    ops = flat.ops
    forward_reads: dict[int, int] = {}
    twins: dict[int, int] = {}

    def is_repeat(index: int, original: int) -> bool:
        if original < 0 or index >= len(ops) or index in twins or index in gradients:
            return False
        phases = ops[index].phase, ops[original].phase
        return phases == ("backward", "forward") and ops[index].type == ops[original].type

    for index, variable in flow.reads.items():
        if ops[index].phase == "forward":
            forward_reads.setdefault(variable, index)
        elif variable in forward_reads and is_repeat(index, read := forward_reads[variable]):
            for stride, shift in ((1, 0), (-1, -1)):
                while is_repeat(index + shift, read + shift):
                    twins[index + shift] = read + shift
                    shift += stride
    return twins
