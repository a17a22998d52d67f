"""The kind of each of PyTorch's op types."""

import functools
import re

from tb_opgraph.model.kinds import OpKind

# The types of a capture's nodes for tensors from outside the step.
VARIABLE, ARGUMENT = "Parameter", "Input"

_ATEN: dict[OpKind, str] = {
    "identity": "alias as_strided as_strided_ _conj conj detach detach_ expand expand_as lift_fresh"
    " narrow numpy_T permute _reshape_alias resolve_conj resolve_neg select slice squeeze squeeze_"
    " t transpose transpose_ unflatten _unsafe_view unsqueeze unsqueeze_ view view_as",
    "constant": "empty empty_like empty_strided new_empty new_empty_strided",
    "no_op": "is_pinned is_same_size record_stream resize_ resize_as_ result_type set_ size stride",
    "matmul": "addbmm addmm addmm_ _addmm_activation addmv baddbmm bilinear bmm dot einsum _int_mm"
    " linear matmul mm mv _scaled_mm tensordot",
    "cast": "to _to_copy type_as",
    "lookup": "embedding embedding_bag _embedding_bag",
}
_KINDS: dict[str, OpKind] = {
    **{f"aten::{name}": kind for kind, names in _ATEN.items() for name in names.split()},
    **{f"{name}Backward0": "identity" for name in ("T", "Transpose", "Permute", "Alias")},
    # Of a graph from `add_graph`. A list hands on the tensors in it, as to `cat`.
    "prim::Constant": "constant",
    "prim::GetAttr": "read",
    "prim::ListConstruct": "identity",
    "prim::TupleConstruct": "identity",
    VARIABLE: "variable",
    ARGUMENT: "argument",
    "_c10d_functional::wait_tensor": "wait",
}
_PATTERNS: tuple[tuple[re.Pattern[str], OpKind], ...] = (
    (re.compile(r"aten::\w*(convolution|conv\w*\dd|scaled_dot_|_rnn|flash_attention)"), "matmul"),
    (
        re.compile(
            r"flash_attn::|(mkl|mkldnn|onednn|quantized)::(?!\w*(pack|reorder))\w*(linear|conv)"
        ),
        "matmul",
    ),
    # An op, the backend's span inside it, or a kernel: `ncclDevKernel_AllReduce_Sum_f32_RING_LL`.
    (
        re.compile(
            r"_?c10d(_functional)?::|(gloo|mpi|ucc|[nrx]ccl):|record_param_comms$"
            r"|([nr]|ms)ccl\w*Kernel"
        ),
        "collective",
    ),
    (re.compile(r"enumerate\(DataLoader\)"), "data_source"),
)
# These hand their input on where they can, and then hold no other op.
MAY_DO_NOTHING = frozenset(
    f"aten::{name}" for name in ("to", "type_as", "contiguous", "dropout", "dropout_", "flatten")
)
_VIEWS = frozenset(f"aten::{name}" for name in ("broadcast_tensors", "chunk", "split", "unbind"))
_IN_PLACE = re.compile(r"aten::\w*[^_]_")


@functools.lru_cache(maxsize=4096)
def kind_of(op_type: str) -> OpKind:
    found = (kind for pattern, kind in _PATTERNS if pattern.match(op_type))
    return _KINDS.get(op_type) or next(found, "compute")


def does_no_work(op_type: str) -> bool:
    """Of an op that holds no other."""
    is_idle = kind_of(op_type) in ("identity", "constant", "no_op", "collective", "wait")
    return is_idle or op_type in MAY_DO_NOTHING or op_type in _VIEWS


@functools.lru_cache(maxsize=4096)
def is_in_place(op_type: str) -> bool:
    return kind_of(op_type) == "compute" and bool(_IN_PLACE.fullmatch(op_type))
