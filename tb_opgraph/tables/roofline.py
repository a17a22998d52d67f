"""The least time that the hardware's peaks allow, for ops and layers, and the MFU of a step."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from tb_opgraph.model.device_names import is_accelerator
from tb_opgraph.model.kernel_names import PRODUCT_KERNELS, is_full_float32, kernel_kind
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.snapshot import CAUSAL_ATTR, PEAKS_VARIABLE, Device, Op, Snapshot
from tb_opgraph.tables.derived import layers_of, per_snapshot
from tb_opgraph.tables.fusions import fusion_members
from tb_opgraph.tables.totals import lacks_flops

Bound = Literal["compute", "memory"]
# A group has a figure if the ops that have one take this share of its time.
_ENOUGH_SHARE = 0.75
# Matmuls of unknown FLOPs that take less of the op time hardly change the MFU.
_COSTLY_SHARE = 0.02
# A clock can run a little above the one that its maker reckons with.
_ABOVE_PEAK = 1.1


class OpWork(Struct):
    """Of an op or a group of them, per step."""

    us: float = 0.0
    flops: float = 0.0
    bytes: float = 0.0
    # The time of the ops whose peaks are known. The least that those allow, by what limits each.
    rated_us: float = 0.0
    compute_us: float = 0.0
    memory_us: float = 0.0

    def include(self, other: "OpWork") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))

    @property
    def least_us(self) -> float:
        return self.compute_us + self.memory_us

    @property
    def roofline_share(self) -> float | None:
        is_rated = self.rated_us >= _ENOUGH_SHARE * self.us > 0
        return float(f"{self.least_us / self.rated_us:.4g}") if is_rated else None

    @property
    def bound(self) -> Bound | None:
        if self.roofline_share is None:
            return None
        return "compute" if self.compute_us >= self.memory_us else "memory"


def product_kernels(op: Op, snapshot: Snapshot) -> list[str]:
    """Those that do its matmul, whether it launches them or an op inside it does."""
    found, pending = [], [snapshot.ops_by_name.get(op.fused_into or "", op)]
    for each in pending:
        kernels = each.timing.kernels if each.timing else ()
        found += [k.name for k in kernels if kernel_kind(k.name) in PRODUCT_KERNELS]
        pending += snapshot.edges.inner.get(each.name, ()) if not found else ()
    return found


def peak_dtype(op: Op, device: Device, snapshot: Snapshot) -> str | None:
    """Which peak applies to its FLOPs. Only the kernels tell float32 from TF32."""
    dtype = op.flops_dtype
    if dtype == "float32" and "tf32" in device.peak_flops_by_dtype:
        kernels = product_kernels(op, snapshot)
        return dtype if kernels and all(map(is_full_float32, kernels)) else "tf32"
    return "float8" if dtype and dtype.startswith("float8") else dtype


def _peak_us(op: Op, device: Device, snapshot: Snapshot) -> float | None:
    """For one FLOP."""
    peak = device.peak_flops_by_dtype.get(peak_dtype(op, device, snapshot) or "")
    return 1e6 / peak if peak else None


@per_snapshot
def work_of_ops(snapshot: Snapshot) -> Mapping[str, OpWork]:
    """Of the timed ops whose bytes are known. An op's time includes the ops nested in it."""
    devices, members = {each.name: each for each in snapshot.devices}, fusion_members(snapshot)
    steps, found = max(snapshot.profiled_steps, 1), {}
    for op in snapshot.ops:
        timing = op.timing
        if not (op.bytes_moved and timing and timing.count and timing.total_us):
            continue
        fused = members.get(op.name, ())
        if op.kind in ("copy", "collective", "wait") or any(map(lacks_flops, (op, *fused))):
            continue
        runs, products = timing.count / steps, [each for each in fused if each.flops]
        flops = (op.step_flops or 0) + sum((each.flops or 0) * runs for each in products)
        # A causal mask spares the kernel half of the scores.
        flops = min(flops, 1e30) / (2 if flops and op.details.attr(CAUSAL_ATTR) else 1)
        work = found[op.name] = OpWork(
            timing.total_us / steps, flops, min(op.bytes_moved, 1e30) * runs
        )
        device = devices.get(op.device or "")
        if device is None or not device.peak_bytes_per_second:
            continue
        each_us = _peak_us(next(iter(products), op), device, snapshot) if flops else 0.0
        if each_us is None:
            continue
        compute_us, memory_us = flops * each_us, work.bytes / device.peak_bytes_per_second * 1e6
        # Faster than that, its data was in a cache, or it saved FLOPs as Winograd's method does.
        if max(compute_us, memory_us) <= work.us:
            work.rated_us = work.us
            work.compute_us = compute_us * (compute_us >= memory_us)
            work.memory_us = memory_us * (compute_us < memory_us)
    return found


@per_snapshot
def work_of_layers(snapshot: Snapshot) -> Mapping[tuple[str, bool, Phase | None], OpWork]:
    """By a layer's name, by whether the layers inside it are left out, and by phase or for all."""
    own: defaultdict[tuple[str | None, Phase], OpWork] = defaultdict(OpWork)
    for name, work in work_of_ops(snapshot).items():
        op = snapshot.ops_by_name[name]
        own[op.layer, op.phase].include(work)
    sums: defaultdict[tuple[str, bool, Phase | None], OpWork] = defaultdict(OpWork)
    for (layer, phase), work in own.items():
        for name, is_own in ((layer or "", True), *((n, False) for n in enclosing_layers(layer))):
            sums[name, is_own, phase].include(work)
            sums[name, is_own, None].include(work)
    layers = layers_of(snapshot)

    def is_covered(name: str, is_own: bool, phase: Phase | None) -> bool:
        layer = layers[name]
        phases = layer.own_phases if is_own else layer.phases
        total = phases[phase] if phase else layer.own if is_own else layer.total
        return sums[name, is_own, phase].us >= _ENOUGH_SHARE * (total.mean_us or 0)

    return {key: work for key, work in sums.items() if is_covered(*key)}


def has_peaks(snapshot: Snapshot) -> bool:
    return any(each.peak_flops_by_dtype or each.peak_bytes_per_second for each in snapshot.devices)


def pacing_device(snapshot: Snapshot) -> Device | None:
    """The busiest accelerator, or else the busiest CPU."""
    return max(
        (each for each in snapshot.devices if each.step_busy_us),
        key=lambda each: (is_accelerator(each.name), sum(each.step_busy_us or ())),
        default=None,
    )


class Utilization(NamedTuple):
    mfu: float | None
    # Else why not, as a sentence.
    why_unknown: str = ""


def utilization(snapshot: Snapshot) -> Utilization:
    """For the mean rank, over the devices of the pacing one's kind that have FLOPs to do."""
    main = pacing_device(snapshot)
    if main is None or not snapshot.step_us or not snapshot.all_devices_timed:
        return Utilization(None, "The log does not time the device that computes.")
    if not main.peak_flops_by_dtype:
        return Utilization(
            None,
            f"The peaks of {main.model or f'this {main.kind}'} are not known. "
            f"Give them in {PEAKS_VARIABLE}.",
        )
    devices = {each.name: each for each in snapshot.devices if each.kind == main.kind}
    least_us, unknown_us, working = 0.0, 0.0, set()
    for op, timed in _products(snapshot):
        device = devices.get(timed.device or main.name)
        if device is None:
            continue
        each_us = op.step_flops and _peak_us(op, device, snapshot)
        if lacks_flops(op) or (op.step_flops and not each_us):
            unknown_us += (timed.timing and timed.timing.total_us) or 0.0
        elif each_us:
            flops = min(op.step_flops or 0, 1e30) * (1 - min(op.recomputed_share, 1))
            least_us += flops * each_us * snapshot.share_of_ranks(timed)
            working.add(device.name)
    if not least_us or unknown_us > _COSTLY_SHARE * (layers_of(snapshot)[""].total.self_us or 0):
        return Utilization(None, "The log does not tell the FLOPs of the step's costly matmuls.")
    mfu = least_us / len(working) / snapshot.step_us
    if mfu > _ABOVE_PEAK:
        return Utilization(None, "The step's shapes imply more FLOPs than the device can do.")
    return Utilization(float(f"{mfu:.4g}"))


def _products(snapshot: Snapshot) -> Iterator[tuple[Op, Op]]:
    """Each op that has or lacks FLOPs, and the op that has its time."""
    for op in snapshot.ops:
        if op.step_flops or lacks_flops(op):
            yield op, snapshot.ops_by_name.get(op.fused_into, op) if op.fused_into else op
