"""Matmuls in float32, on a GPU whose tensor cores multiply narrower types many times as fast."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tb_opgraph.analysis.diagnosis.evidence import Evidence, Proposal, longest_ops
from tb_opgraph.analysis.replay import Change
from tb_opgraph.model.kernel_names import (
    PRODUCT_KERNELS,
    is_full_float32,
    kernel_kind,
    names_float32,
    uses_tensor_cores,
)
from tb_opgraph.model.snapshot import Op
from tb_opgraph.tables.fusions import fusion_members
from tb_opgraph.tables.roofline import work_of_ops

# The shares of their peaks that large matmuls, fused attention, and memory reach on an H100.
_MATMUL_REACHES, _ATTENTION_REACHES, _MEMORY_REACHES = 0.65, 0.35, 0.85
# Without shapes, nothing says that a matmul is large enough to gain more.
_MOST_UNSEEN_GAIN = 4


class _Product(NamedTuple):
    """An op that launches matmuls, and the op in or around it that has their FLOPs."""

    row: int
    counted: Op | None
    # The longest of its kernels that multiply, and their time per step.
    kernel: str
    us: float
    is_float32: bool


def float32_matmuls(evidence: Evidence) -> Iterator[Proposal]:
    peaks = evidence.device.peak_flops_by_dtype
    if evidence.device.kind != "GPU" or "float32" not in peaks:
        return
    setup, products = evidence.setup, list(_products(evidence))
    wide = [each for each in products if each.is_float32]
    idle = [each for each in wide if uses_tensor_cores(each.kernel) is False]
    # cuDNN may use TF32 by default, so a convolution that does not has its reasons.
    plain = [each for each in idle if kernel_kind(each.kernel) == "matmul"]
    is_mixed = setup.mixed_precision or _us(wide) < 0.9 * _us(products)
    can_round = "tf32" in peaks and not setup.allows_tf32
    if can_round and plain and (is_mixed or 2 * _us(plain) > _us(wide)):
        chosen, dtype = plain, "tf32"
    elif wide and not is_mixed and setup.half in peaks:
        chosen, dtype = wide, setup.half
    else:
        return
    # An op that launches a CUDA graph has other kernels too.
    rows = [each.row for each in chosen]
    taken = evidence.compute_us(rows) * min(_us(chosen) / evidence.op_us[rows].sum(), 1.0)
    are_idle = 2 * _us(idle) > _us(chosen)
    now = "float32" if are_idle or is_full_float32(max(chosen, key=_time).kernel) else "tf32"
    message = (
        f"The step spends {evidence.of_the_step(taken)} on matmuls in float32"
        f"{', which leave the tensor cores idle' if are_idle else ''}. The peak of "
        f"{evidence.device.model or 'its GPU'} is "
        f"{peaks[dtype] / peaks.get(now, peaks['float32']):.0f} times as high in "
        f"{'TF32' if dtype == 'tf32' else dtype}."
    )
    factors = {each.row: _factor(each, dtype, evidence) for each in chosen}
    ops = longest_ops(evidence.ops_at(list(factors)))
    variant = "tf32" if dtype == "tf32" else ""
    found = Proposal("float32_matmuls", Change(factors), taken, message, ops, variant=variant)
    yield found._replace(is_evident=evidence.is_large(taken))


def _time(product: _Product) -> float:
    return product.us


def _us(products: list[_Product]) -> float:
    return sum(map(_time, products))


def _products(evidence: Evidence) -> Iterator[_Product]:
    snapshot = evidence.snapshot
    members = fusion_members(snapshot)
    for row in np.flatnonzero(evidence.op_us).tolist():
        op = snapshot.ops[row]
        own = op.timing.kernels if op.timing else ()
        if kernels := [each for each in own if kernel_kind(each.name) in PRODUCT_KERNELS]:
            near = (op, *members.get(op.name, ()), *snapshot.edges.parents(op))
            dtype = next(filter(None, (each.flops_dtype for each in near)), None)
            counted = next((each for each in near if each.bytes_moved), None)
            us = sum(each.total_us for each in kernels) / snapshot.profiled_steps
            is_float32 = dtype == "float32" if dtype else names_float32(kernels[0].name)
            yield _Product(row, counted, kernels[0].name, us, is_float32)


def _factor(product: _Product, dtype: str, evidence: Evidence) -> float:
    """It gains no more than the peak does, and stays above what the roofline allows."""
    device = evidence.device
    peaks, bandwidth = device.peak_flops_by_dtype, device.peak_bytes_per_second
    now = peaks["float32" if is_full_float32(product.kernel) or "tf32" not in peaks else "tf32"]
    work = work_of_ops(evidence.snapshot).get(product.counted.name if product.counted else "")
    # Only 16 bits have the fast kernels for attention.
    is_attention = kernel_kind(product.kernel) == "attention"
    if work is None or not work.flops or not bandwidth:
        factor = max(now / peaks[dtype], 1 / _MOST_UNSEEN_GAIN)
    else:
        rate = peaks[dtype] * (_ATTENTION_REACHES if is_attention else _MATMUL_REACHES)
        moved = work.bytes * (1 if dtype == "tf32" else 0.5)
        least_us = 1e6 * max(work.flops / rate, moved / bandwidth / _MEMORY_REACHES)
        factor = max(least_us / work.us, 0.0 if is_attention else now / peaks[dtype])
    share = min(product.us / evidence.op_us[product.row], 1.0)
    return 1 - share * (1 - min(factor, 1.0))
