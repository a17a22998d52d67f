"""The bytes that a timed op reads and writes, from the shapes in its graph."""

import re

import numpy as np

from tb_opgraph.frameworks.tensorflow.flops import output_bytes
from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.runtime.matching import MatchedOps
from tb_opgraph.model.arrays import sums_by
from tb_opgraph.model.columns import rows_where

# These hand a tensor on as it is, or read only a part of it, or only its shape.
_READS_LITTLE = re.compile(
    r"Reshape|Squeeze|ExpandDims|Shape|Size|Rank|Like$|Slice$|Gather|Scatter|Sparse|StopGradient"
    r"|TensorList|TensorArray|Bitcast|Switch|Merge|Enter|Exit|NextIteration|FusedBatchNorm"
)
_MAX_BYTES = 2.0**56


def assign_bytes(flat: FlatGraph, matched: MatchedOps) -> None:
    """What is fused into an op passes its values to that op without going through memory."""
    if matched.profile is None or not any(op.output_bytes for op in flat.ops):
        return
    size, sources, ports = len(flat), flat.sources, flat.ports.items
    owner = np.arange(size)
    for member, root in matched.fused_into.items():
        if member < size:
            owner[member] = root if root < size else member
    known = (op.output_bytes for op in flat.alike.values)
    written = np.array([np.nan if n is None else min(n, _MAX_BYTES) for n in known])[
        flat.alike.codes
    ]
    read = written[sources.items]
    has_several = flat.alike.where(lambda op: op.output_bytes and len(op.outputs or ()) > 1)
    for edge in rows_where(has_several[sources.items] | (ports > 0)):
        outputs = (flat.ops[sources.items[edge]].outputs or ())[ports[edge] : ports[edge] + 1]
        read[edge] = min(output_bytes(outputs) or np.nan, _MAX_BYTES)
    is_outside = owner[sources.items] != owner[sources.rows]
    moved = sums_by(owner[sources.rows][is_outside], read[is_outside], size) + written
    is_known = flat.kinds.among("compute", "matmul", "cast") & (moved > 0) & (moved < _MAX_BYTES)
    for row in rows_where(is_known & ~flat.types.where(_READS_LITTLE.search)):
        if (op := flat.ops[row]).timing is not None:
            op.bytes_moved = int(moved[row])
