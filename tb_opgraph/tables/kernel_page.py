"""The Kernels view: the roofline, the kernels, and the ops and layers that launch one."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tb_opgraph.model.device_names import kind_and_index
from tb_opgraph.model.errors import NotFoundError
from tb_opgraph.model.kernel_names import own_name
from tb_opgraph.model.labels import Labels
from tb_opgraph.model.snapshot import Device, Snapshot
from tb_opgraph.tables.derived import layers_of
from tb_opgraph.tables.kernels import KERNEL_MEASURES, KernelRows, launchers, short_names
from tb_opgraph.tables.measures import headings, records
from tb_opgraph.tables.op_measures import op_links
from tb_opgraph.tables.roofline import (
    OpWork,
    pacing_device,
    peak_dtype,
    utilization,
    work_of_layers,
    work_of_ops,
)
from tb_opgraph.tables.search import Search

MAX_KERNELS, MAX_POINTS, MAX_LISTED = 2000, 1200, 100


def kernel_table(snapshot: Snapshot, search: Search) -> object:
    """A search leaves the kernels that match; failing that, those of the ops that do."""
    kernels, found = snapshot.kernels, search.ops(snapshot)
    if (named := search.matching([kernel.name for kernel in kernels])) is not None:
        ops = set(found or ())
        matching = (not ops.isdisjoint(launchers(snapshot)[kernel.name]) for kernel in kernels)
        chosen = named if named.any() else matching
        kernels = [kernel for kernel, is_chosen in zip(kernels, chosen, strict=True) if is_chosen]
    shown = {key: measure for key, measure in KERNEL_MEASURES.items() if key != "name"}
    return {
        "columns": headings(shown),
        "kernels": records(KERNEL_MEASURES, KernelRows(snapshot, kernels[:MAX_KERNELS])),
        "count": len(kernels),
        "time": sum(kernel.total_us for kernel in kernels) / max(snapshot.profiled_steps, 1),
    }


def kernel_details(snapshot: Snapshot, short_name: str, whole: Snapshot) -> object:
    name = next((k for k, short in short_names(snapshot).items() if short == short_name), None)
    if name is None:
        raise NotFoundError(f"No kernel {short_name!r} ran here.")
    by_op, by_layer = launchers(snapshot)[name], defaultdict[str, float](float)
    for op, us in by_op.items():
        by_layer[op.layer or ""] += us
    ops = heapq.nlargest(MAX_LISTED, by_op, key=by_op.__getitem__)
    layers = heapq.nlargest(MAX_LISTED, by_layer, key=by_layer.__getitem__)
    labels = Labels.of(whole.timeline.trace.labels).unnamed.distinct() if whole.timeline else ()
    launches = (x.attributes for x in labels if x.attributes and own_name(x.kernel or "") == name)
    return {
        "name": name,
        "launches": [each._asdict() for each in dict.fromkeys(launches)][:MAX_LISTED],
        "op_count": len(by_op),
        "ops": [
            {"op": link, "time": by_op[op]}
            for op, link in zip(ops, op_links(snapshot, ops), strict=True)
        ],
        "layer_count": len(by_layer),
        "layers": [{"name": layer, "time": by_layer[layer]} for layer in layers],
    }


def roofline_chart(snapshot: Snapshot, search: Search) -> object:
    """Of the device that sets the pace."""
    if (device := pacing_device(snapshot)) is None:
        raise NotFoundError("This snapshot times no device.")
    works, found = work_of_ops(snapshot), search.ops(snapshot)
    ops = [op for op in (snapshot.ops if found is None else found) if op.name in works]
    ops = [op for op in ops if kind_and_index(op.device or "")[0] == device.kind]
    ops = heapq.nlargest(MAX_POINTS, ops, key=lambda op: works[op.name].us)
    # A roof for a matmul that hardly counts would only be in the way.
    least = max((op.step_flops or 0 for op in snapshot.ops), default=0) // 100
    products = (op for op in snapshot.ops if (op.step_flops or 0) > least)
    dtypes = {peak_dtype(op, device, snapshot) for op in products}
    layers = None if found is None else {op.layer for op in found}
    return {
        "device": device,
        "roofs": list(_roofs(device, dtypes)),
        "mfu": snapshot.mfu,
        "why_no_mfu": "" if snapshot.mfu else utilization(snapshot).why_unknown,
        "ops": [_point(op.name, op.phase, works[op.name]) for op in ops],
        "layers": heapq.nlargest(
            MAX_POINTS,
            (
                _point(name, phase, work)
                for (name, is_own, phase), work in work_of_layers(snapshot).items()
                if name and is_own and phase and (layers is None or name in layers)
            ),
            key=lambda point: point["time"],
        ),
        "op_time": layers_of(snapshot)[""].total.mean_us,
    }


def _roofs(device: Device, dtypes: set[str | None]) -> Iterator[object]:
    """Those that the step's matmuls run under, and the usual one."""
    named: dict[float, str] = {}
    for dtype, peak in device.peak_flops_by_dtype.items():
        if dtype in dtypes or (peak == device.peak_flops_per_second and peak not in named):
            named[peak] = dtype
    return ({"dtype": dtype, "flops_per_second": peak} for peak, dtype in named.items())


def _point(name: str, phase: str, work: OpWork) -> dict[str, Any]:
    return {
        "name": name,
        "phase": phase,
        "time": work.us,
        "flops": work.flops,
        "bytes": work.bytes,
        "roofline_share": work.roofline_share,
        "bound": work.bound,
    }
