"""Phase, forward op and layer of the ops that no graph explains, from their names."""

import re
from collections.abc import Sequence
from functools import cached_property

from tb_opgraph.frameworks.tensorflow.gradients.created_types import can_create
from tb_opgraph.frameworks.tensorflow.layers.scopes import ScopeLayers, join, nearest
from tb_opgraph.frameworks.tensorflow.phases.by_name import TimedOp, phases_by_name
from tb_opgraph.frameworks.tensorflow.runtime.fusions import is_fusion
from tb_opgraph.frameworks.tensorflow.runtime.matching import MatchedOps
from tb_opgraph.frameworks.tensorflow.runtime.recomputed import recomputed_scopes
from tb_opgraph.frameworks.tensorflow.runtime.runtime_names import (
    caller_scope,
    differentiated_by,
    is_op_name,
    layer_named_like_op,
    plain_name,
)
from tb_opgraph.model.device_names import is_accelerator
from tb_opgraph.model.labels import Labels
from tb_opgraph.model.layer_paths import enclosing_layers, unnumbered, with_enclosing_layers
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.trace import Label

# "add" can be a layer too, but not one that reads a variable.
_READ_FOR_ADD = re.compile(r"/add(_\d+)?/(?=ReadVariableOp|Cast)")
_ONEDNN = re.compile("^_Mkl(Native)?")


class ProfileOnlyOps:
    """Ask for `phases`, `pairs` and `layers` in this order: each rests on the one before."""

    def __init__(self, matched: MatchedOps) -> None:
        self._matched, ops = matched, matched.ops
        # What the runtime added for an op that the graph lacks has only its name too.
        lone = {
            r: Label(ops[r].name, ops[r].type) for r, served in matched.served.items() if not served
        }
        self._ops, self._labels = ops, matched.unexplained | lone
        self._names = {
            row: plain_name(label.name, matched.model_prefix) for row, label in self._labels.items()
        }
        self._gradients = {
            row: found for row, name in self._names.items() if (found := differentiated_by(name))
        }
        self._recomputed = recomputed_scopes(matched, self._names, self._gradients)

    @property
    def fusions(self) -> list[int]:
        """The fused matmuls and convolutions of the forward pass."""
        ops = self._ops
        heavy = (row for row in self._labels if ops[row].kind == "matmul")
        return [row for row in heavy if ops[row].phase == "forward" and is_fusion(ops[row].type)]

    @cached_property
    def _graph_trains(self) -> bool:
        return any(op.phase == "backward" and op.origin == "graph" for op in self._ops)

    def phases(self) -> dict[int, Phase]:
        matched = self._matched
        labels = Labels.of(matched.profile.labels if matched.profile else ())
        is_upload = labels.where(lambda x: x.route and not is_accelerator(x.route[0] or ""))
        uploads = set(matched.op_of_label[is_upload].tolist())
        named = {
            row: TimedOp(
                self._names[row],
                label.type,
                self._ops[row].kind == "copy",
                row in uploads,
                label.in_dataset,
                label.eager,
            )
            for row, label in self._labels.items()
        }
        has_layers = any(op.kind == "matmul" and "/" in op.name for op in self._ops)
        phases = phases_by_name(named, self._gradients, self._graph_trains, has_layers)
        for row, name in self._names.items() if self._recomputed else ():
            if phases[row] == "forward" and name.partition("/")[0] in self._recomputed:
                phases[row] = "backward"
        return phases

    @cached_property
    def _forward(self) -> dict[str, int]:
        """The forward ops by name: the graph's, and those of the profile alone."""
        ops = self._ops if self._labels else ()
        forward = {
            op.name: i for i, op in enumerate(ops) if op.origin == "graph" and op.phase == "forward"
        }
        for row, name in self._names.items():
            if ops[row].phase == "forward" and ops[row].kind != "copy":
                forward.setdefault(name, row)
        return forward

    @cached_property
    def pairs(self) -> dict[int, int]:
        """The op that each backward op differentiates, where its name is that op's."""
        ops = self._ops
        return {
            row: partner
            for row, (name, meaning) in self._gradients.items()
            if meaning != "caller" and ops[row].origin == "profile" and ops[row].kind != "copy"
            if (partner := self._forward.get(name)) is not None
            if meaning == "op" or can_create(ops[partner].type, _ONEDNN.sub("", ops[row].type))
        }

    def layers(self, of_graph: Sequence[str | None]) -> dict[int, str | None]:
        if not self._labels:
            return {}
        scopes = ScopeLayers(self._forward)
        in_graph = with_enclosing_layers(of_graph)
        known = in_graph | self._layers_named_like_ops()
        # The scope of a constant, or of its copy, is mostly that of the op that takes it.
        operands = {row for row in self._labels if self._ops[row].kind in ("constant", "copy")}
        layers: dict[int, str | None] = {}
        for row, label in self._labels.items():
            if self._ops[row].phase == "forward":
                layer = scopes.of(_READ_FOR_ADD.sub("/", self._names[row]).rpartition("/")[0])
                layers[row] = join(caller_scope(label.name), _without_op_names(layer, known))
                known.update(() if row in operands else enclosing_layers(layers[row]))
        for row, (name, meaning) in self._gradients.items():
            if (partner := self.pairs.get(row)) is not None:
                layers[row] = of_graph[partner] if partner < len(of_graph) else layers[partner]
                continue
            layer = scopes.of(name.rpartition("/")[0] if meaning == "op" else name)
            layer = _without_op_names(layer, known)
            layers[row] = layer if meaning != "caller" or layer in known else None
        for row, name in self._names.items() if self._recomputed else ():
            scope = layers.get(row) if row in self._gradients else name.rpartition("/")[0]
            root, _, inner = (scope or "").partition("/")
            if root in self._recomputed and self._ops[row].phase == "backward":
                layers[row] = nearest(self._recomputed[root].of(inner), known)
        working = {layer for row, layer in layers.items() if row not in operands}
        known |= with_enclosing_layers(working)
        layers |= {row: nearest(layers[row], known) for row in operands & layers.keys()}
        if not self._graph_trains:
            return layers
        # A training step's graph has all layers of its model. A profile can add only other models.
        return {row: nearest(layer, in_graph) or layer for row, layer in layers.items()}

    def _layers_named_like_ops(self) -> set[str]:
        working = (name for name, i in self._forward.items() if not self._ops[i].is_plumbing)
        return set(filter(None, map(layer_named_like_op, working)))


def _without_op_names(layer: str | None, known: set[str]) -> str | None:
    """An op that was fused or never timed is not there to show that a scope is its own."""
    for outer in enclosing_layers(layer):
        if outer in known or not outer:
            return outer or None
        if not is_op_name(outer):
            break
    first, *rest = (layer or "").split("/")
    while rest and unnumbered(first) in ("while", "cond"):
        first, *rest = rest
    return "/".join([first, *(part for part in rest if not is_op_name(part))])
