"""The layer of a fusion that only a profile knows. It has the name of its last op:

net/relu/Relu:_FusedConv2D      is mostly the convolution of the layer before `relu`
"""

import re
from collections.abc import Iterable, Sequence

from tb_opgraph.frameworks.tensorflow.layers.model_names import ModelTree
from tb_opgraph.frameworks.tensorflow.op_types import READS
from tb_opgraph.model.layer_paths import unnumbered
from tb_opgraph.model.snapshot import Op

_WITH_KERNEL = re.compile("conv|dense", re.IGNORECASE)
# Of an op, or of a layer that has its default name.
_NAME_WITH_KERNEL = re.compile(r"(?i:BiasAdd|MatMul|\w*conv\dd|convolution|depthwise|dense)(_\d+)?")
# Between a convolution and the activation lie at most a normalization and a sum.
_MAX_LAYERS_BACK = 3


def layers_of_kernels(ops: Sequence[Op], fusions: Iterable[int], tree: ModelTree) -> dict[int, str]:
    """Where Keras' JSON has the edges: the layer before, whose own matmul did not run."""
    layers = {layer.path: layer for layer in tree.keras_layers}
    rows = [row for row in fusions if ops[row].layer in layers]
    busy = {op.layer for op in ops if op.kind == "matmul" and op.phase == "forward"} if rows else ()
    moved: dict[int, str] = {}
    for row in rows:
        front = [layers[ops[row].layer or ""]]
        for _ in range(_MAX_LAYERS_BACK):
            # A layer with a kernel ends a fusion, and so does one that has run on its own.
            passed = (each for each in front if not _WITH_KERNEL.search(each.type))
            front = [layers[name] for each in passed for name in each.inputs if name not in busy]
            if found := [each.path for each in front if _WITH_KERNEL.search(each.type)]:
                moved[row] = found[0]
                break
    return moved


def fusions_in_doubt(ops: Sequence[Op], fusions: Iterable[int], tree: ModelTree) -> list[Op]:
    """Those in a layer of which nothing shows that it has a kernel."""
    fused = [ops[row] for row in fusions]
    if not fused:
        return []
    sure = {layer.path for layer in tree.keras_layers if _WITH_KERNEL.search(layer.type)}
    sure.update(op.layer or "" for op in ops if op.type in READS or op.type == "BiasAddGrad")
    sure.update(op.layer or "" for op in ops if op.kind == "matmul" and op.phase == "backward")

    return [
        op
        for op in fused
        if op.layer and op.layer not in sure
        if not any(_NAME_WITH_KERNEL.fullmatch(unnumbered(n)) for n in op.name.split("/")[-2:])
    ]
