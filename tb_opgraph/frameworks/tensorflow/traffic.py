"""The bytes that a timed op reads and writes, from the shapes in its graph."""

import re

import numpy as np

from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.runtime.matching import MatchedOps
from tb_opgraph.model.arrays import distinct_rows, sums_by
from tb_opgraph.model.columns import rows_where
from tb_opgraph.model.memory import size_in_bytes
from tb_opgraph.model.snapshot import Op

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
    alike = flat.alike.codes[sources.items]
    samples, tensor = distinct_rows(alike, ports)
    pairs = zip(alike[samples].tolist(), ports[samples].tolist(), strict=True)
    read = np.array([_port_bytes(flat.alike.values[op], port) for op, port in pairs])[tensor]
    is_outside = owner[sources.items] != owner[sources.rows]
    written = np.array([_port_bytes(op, None) for op in flat.alike.values])[flat.alike.codes]
    moved = sums_by(owner[sources.rows][is_outside], read[is_outside], size) + written
    is_known = flat.kinds.among("compute", "matmul", "cast") & (moved > 0) & (moved < _MAX_BYTES)
    for row in rows_where(is_known & ~flat.types.where(_READS_LITTLE.search)):
        if (op := flat.ops[row]).timing is not None:
            op.bytes_moved = int(moved[row])


def _port_bytes(op: Op, port: int | None) -> float:
    """Of one output, or of all. NaN if that is not known."""
    outputs = op.outputs or ()
    chosen = outputs if port is None else outputs[port : port + 1]
    sizes = [size_in_bytes(each.dtype, each.shape) for each in chosen]
    is_known = sizes and None not in sizes
    return float(min(sum(filter(None, sizes)), _MAX_BYTES)) if is_known else np.nan
