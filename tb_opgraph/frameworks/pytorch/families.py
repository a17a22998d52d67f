"""Families of PyTorch's ops, for the bytes that they move and for what a compiler could fuse."""

import functools
import re

from tb_opgraph.model.kinds import OpFamily


def _types(names: str) -> frozenset[str]:
    return frozenset(names.split())


# Each element of the result comes from those at the same place in the inputs.
COMPARING = _types("eq ne lt le gt ge isnan isinf logical_and logical_not logical_or")
FILLING = _types("fill zero")
ELEMENTWISE = COMPARING | _types(
    "abs add addcdiv addcmul bitwise_and bitwise_not bitwise_or clamp clamp_max clamp_min copy cos"
    " div elu elu_backward erf exp expm1 gelu gelu_backward hardsigmoid hardsigmoid_backward"
    " hardswish hardswish_backward hardtanh hardtanh_backward leaky_relu leaky_relu_backward lerp"
    " log log1p masked_fill maximum minimum mish mish_backward mul native_dropout"
    " native_dropout_backward neg pow reciprocal relu rsqrt rsub sgn sigmoid sigmoid_backward sign"
    " silu silu_backward sin softplus softplus_backward sqrt sub tanh tanh_backward threshold"
    " threshold_backward where"
)
SOFTMAX = _types("_softmax _softmax_backward_data _safe_softmax")
# The result is as large as the first input, beside a few statistics.
NORMALIZING = (SOFTMAX - {"_safe_softmax"}) | _types(
    "_log_softmax _log_softmax_backward_data _fused_rms_norm _fused_rms_norm_backward"
    " cudnn_batch_norm cudnn_batch_norm_backward miopen_batch_norm miopen_batch_norm_backward"
    " native_batch_norm native_batch_norm_backward native_group_norm native_group_norm_backward"
    " native_layer_norm native_layer_norm_backward"
)
REDUCING = _types("sum mean amax amin argmax linalg_vector_norm norm var var_mean")
_RANDOM = _types("bernoulli multinomial normal rand rand_like randint randn randn_like uniform")
_CONVOLUTION = re.compile(r"convolution|conv\w*\dd")


@functools.lru_cache(maxsize=4096)
def base_name(op_type: str) -> str:
    """ "add" for `aten::add_`; "" for an op that is not ATen's."""
    return op_type[6:].removesuffix("_") if op_type.startswith("aten::") else ""


@functools.lru_cache(maxsize=4096)
def family_of(op_type: str) -> OpFamily | None:
    name = base_name(op_type)
    if name in ("contiguous", "clone"):
        return "rearranging"
    if name.removeprefix("_foreach_") in ELEMENTWISE | FILLING:
        return "elementwise"
    if name in SOFTMAX:
        return "softmax"
    if name in REDUCING:
        return "reduction"
    if name in _RANDOM:
        return "random"
    if name in ("bmm", "baddbmm"):
        return "batched_matmul"
    return "convolution" if _CONVOLUTION.search(name) else None
