"""From a name scope to a layer: drops the scopes that TensorFlow's own functions open."""

import re
from collections.abc import Container, Mapping

from tb_opgraph.model.layer_paths import enclosing_layers, unnumbered

# A function's scope, and an op directly in it that tells it from a layer of the same name.
_LIBRARY_SCOPES = {
    "batchnorm": "Rsqrt", "moments": "mean", "einsum": "Einsum",
    "dropout": "GreaterEqual", "stateless_dropout": "GreaterEqual", "clip_by_norm": "Sqrt",
    "Gelu": "mul", "norm": "Sqrt", "embedding_lookup": "Identity", "Tensordot": "MatMul",
    "convolution": "ExpandDims", "Conv1D": "ExpandDims", "AssignMovingAvg": "sub",
    "random_uniform": "RandomUniform", "random_normal": "RandomStandardNormal",
    "while": "LoopCond", "cond": "Switch", "case": "cond", "switch_case": "indexed_case",
    "map": "while", "scan": "while", "foldl": "while", "foldr": "while",
}  # fmt: skip
# Of a distribution strategy, and of `tf.vectorized_map`.
_NEVER_A_LAYER = re.compile(r"replica_\d+|(loop_body|pfor)(_\d+)?")


def join(outer: str | None, inner: str | None) -> str | None:
    return f"{outer}/{inner}" if outer and inner else outer or inner or None


def nearest(layer: str | None, known: Container[str]) -> str | None:
    """The innermost of `known` that holds the layer."""
    return next((scope for scope in enclosing_layers(layer) if scope in known), None) or None


class ScopeLayers:
    """The layer of each scope of one function."""

    def __init__(
        self, op_names: Container[str], kept: Container[str] = (), dropped: Container[str] = ()
    ) -> None:
        self._op_names, self._kept, self._dropped = op_names, kept, dropped
        self._layers: dict[str, str | None] = {"": None}

    def of(self, scope: str) -> str | None:
        layers = self._layers
        if scope not in layers:
            missing = [scope]
            while (outer := missing[-1].rpartition("/")[0]) not in layers:
                missing.append(outer)
            for each in reversed(missing):
                outer, _, last = each.rpartition("/")
                hidden = self._is_not_a_layer(each, last, layers[outer])
                layers[each] = layers[outer] if hidden else join(layers[outer], last)
        return layers[scope]

    def _is_not_a_layer(self, scope: str, last: str, outer: str | None) -> bool:
        if _NEVER_A_LAYER.fullmatch(last):
            return True
        if scope in self._kept:
            return False
        # "dense/Cast/ReadVariableOp" is a part of the op "dense/Cast".
        if scope in self._op_names or scope in self._dropped:
            return True
        last = unnumbered(last)
        if last.startswith("TensorArray"):
            return True
        marker = _LIBRARY_SCOPES.get(last, last if last[:1].isupper() else None)
        if last == "dropout" and "dropout" not in (outer or "").rpartition("/")[2]:
            return False
        return bool(outer and marker) and f"{scope}/{marker}" in self._op_names


def renamed(layer: str | None, aliases: Mapping[str, str]) -> str | None:
    path = None
    for part in layer.split("/") if layer else ():
        path = join(path, part)
        path = aliases.get(path or "", path)
    return path
