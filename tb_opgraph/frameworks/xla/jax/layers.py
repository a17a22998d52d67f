"""The layer of each op: by its scopes, or where there are none, by the weights it reads."""

from collections.abc import Mapping, Sequence
from functools import cache

from tb_opgraph.frameworks.xla.arguments import Phases
from tb_opgraph.frameworks.xla.graph import ProgramNode
from tb_opgraph.frameworks.xla.jax.names import argument_path, scope_of
from tb_opgraph.frameworks.xla.jax.product_pairs import is_heavy, line_of, origins
from tb_opgraph.model.capture import LayerNote
from tb_opgraph.model.layer_paths import enclosing_layers


def assign_layers(
    nodes: Sequence[ProgramNode],
    phases: Phases,
    pairs: Mapping[ProgramNode, ProgramNode],
    weights: Sequence[ProgramNode],
    known: Sequence[LayerNote],
) -> dict[ProgramNode, str]:
    """Of the forward and backward ops. `known` are the layers of a model that a capture saw."""
    in_model = [node for node in nodes if phases.get(node) in ("forward", "backward")]
    paths = _paths_by_ending(known)

    @cache
    def real_path(scope: str) -> str:
        """Keras opens no scope for the model that is trained: "dense" is "net/dense"."""
        outer = next((each for each in enclosing_layers(scope) if each in paths), None)
        return scope if outer is None else paths[outer] + scope[len(outer) :]

    layers = {node: real_path(scope) for node in in_model if (scope := scope_of(node.name))}
    if not any(map(is_heavy, layers)):
        by_weight = {w: layer for w in weights if (layer := _layer_of_weight(w.name))}
        for node in in_model:
            if node not in layers and (layer := _inherited(node, pairs, by_weight, layers)):
                layers[node] = layer
    return layers


def _paths_by_ending(known: Sequence[LayerNote]) -> dict[str, str]:
    """Each layer by its path without the model's name, and by each shorter ending that is unique.

    A `train_step` of the user's can call the parts of a model, which then open no scope either.
    """
    paths: dict[str, set[str]] = {}
    for layer in known:
        parts = layer.path.split("/")
        for first in range(len(parts)):
            paths.setdefault("/".join(parts[first:]), set()).add(layer.path)
    unique = {ending: found.pop() for ending, found in paths.items() if len(found) == 1}
    return unique | {
        layer.path.partition("/")[2]: layer.path for layer in known if "/" in layer.path
    }


def _layer_of_weight(name: str) -> str | None:
    """`params['encoder']['w']` is in "encoder", and `params[0][1]` in "params/0"."""
    root, *keys = argument_path(name)
    keys = keys[:-1] or keys
    return "/".join([root, *keys] if keys[0].isdecimal() else keys) if keys else None


def _inherited(
    node: ProgramNode,
    pairs: Mapping[ProgramNode, ProgramNode],
    by_weight: Mapping[ProgramNode, str],
    layers: Mapping[ProgramNode, str],
) -> str | None:
    """In `x = tanh(x @ w + b)`, the tanh goes with the weights on its line."""
    sources, line = origins(node), line_of(node)
    if weight := next((source for source in sources if source in by_weight), None):
        return by_weight[weight]
    if node in pairs:
        return layers.get(pairs[node])
    # A gradient reads its own layer's forward op, and the paired gradient of the next layer.
    beside = [each for each in sources if each in layers and line and line_of(each) == line]
    return layers[min(beside, key=lambda each: each in pairs)] if beside else None
