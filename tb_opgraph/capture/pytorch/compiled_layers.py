"""The layers of the ops inside compiled code, which calls no module.

Its matmuls and Triton kernels are recorded with their tensors, and a parameter tells its layer:

    triton_poi_fused__to_copy(up.weight, a)    up       casts the weight, so `a` stands for it
    addmm(x, a)                                up
    triton_poi_fused_gelu                      block    lies between two of its layers
    addmm(h, down.weight)                      down
    mm(gradient, h)                            down     has the size of the weight that took `h`
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import prod

from tb_opgraph.capture.pytorch.recorded import Execution, PytorchVariable
from tb_opgraph.capture.pytorch.wiring import Variables
from tb_opgraph.model.execution import is_compiled_region
from tb_opgraph.model.layer_paths import around
from tb_opgraph.model.snapshot import Op


def assign_compiled_layers(
    ops: Mapping[int, Op], executions: Sequence[Execution], variables: Variables
) -> None:
    regions = {op.name: op for op in ops.values() if is_compiled_region(op.type)}
    inside: defaultdict[str, list[Op]] = defaultdict(list)
    weights, layers = _Weights(variables), {}
    for index, op in ops.items() if regions else ():
        if op.parent in regions and op.kind != "collective" and not op.is_plumbing:
            inside[op.parent].append(op)
            layers[op.name] = weights.layer_of(op, executions[index])
    for name, own in inside.items():
        known = [place for place, op in enumerate(own) if layers[op.name]]
        for first, last in pairwise(known):
            between = own[first + 1 : last]
            # A convolution has weights of its own, so its neighbours do not tell its layer.
            if not any(map(_is_convolution, between)):
                block = around(layers[own[end].name] for end in (first, last))
                layers.update((op.name, block) for op in between)
        if known:
            regions[name].kind = "call"
    for op in ops.values() if layers else ():
        if layer := layers.setdefault(op.name, layers.get(op.parent or "")):
            op.layer = layer


def _is_convolution(op: Op) -> bool:
    return op.type in ("aten::convolution", "aten::convolution_backward")


class _Weights:
    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        # By storage: the weight that it is a cast of, and those that a matmul multiplied it with.
        self._casts: dict[int, PytorchVariable] = {}
        self._met: defaultdict[int, list[PytorchVariable]] = defaultdict(list)
        # By the storage of a convolution's filter, which is often a copy in another layout.
        self._filters: dict[int, str | None] = {}

    def layer_of(self, op: Op, ran: Execution) -> str | None:
        found = [
            self._variables.of(each) or self._cast_in(each.storage, each.shape)
            for each in ran.inputs
        ]
        weights = [each for each in found if each]
        others = [tensor for tensor, each in zip(ran.inputs, found, strict=True) if not each]
        if op.type == "aten::convolution":
            self._filters[ran.inputs[1].storage] = weights[-1].layer if weights else None
        elif _is_convolution(op) and not weights:
            return self._filters.get(ran.inputs[2].storage)
        elif op.kind != "matmul" and len(weights) == len(others) == 1:
            if prod(others[0].shape) == prod(weights[0].shape):
                self._casts[others[0].storage] = weights[0]
        elif op.kind == "matmul" and op.phase == "forward" and weights and others:
            self._met[others[0].storage].append(weights[-1])
        elif op.kind == "matmul" and op.phase == "backward" and not weights and others:
            size = prod(others[-1].shape)
            for met in (self._met[tensor.storage] for tensor in others[:-1]):
                # The backward pass takes the last one first.
                if fitting := [each for each in met if prod(each.shape) == size]:
                    met.remove(fitting[-1])
                    return fitting[-1].layer
        return around(each.layer for each in weights) if weights else None

    def _cast_in(self, storage: int, shape: Sequence[int]) -> PytorchVariable | None:
        """The compiler gives a buffer to another tensor of its size once it is free."""
        weight = self._casts.get(storage)
        return weight if weight and sorted(weight.shape) == sorted(shape) else None
