"""All the figures of one device."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from tb_opgraph.analysis.memory.curve import curve_of
from tb_opgraph.analysis.memory.growth import batch_powers, growth_of, leaked
from tb_opgraph.analysis.memory.op_peaks import op_peaks
from tb_opgraph.analysis.memory.purposes import Purposes, find_purposes
from tb_opgraph.analysis.memory.recomputation import find_recomputations
from tb_opgraph.analysis.memory.usage import fullest_step
from tb_opgraph.model.arrays import Mask, distinct_rows
from tb_opgraph.model.device_names import may_be_same_device
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.memory import (
    HOLDERS,
    DeviceMemory,
    Holder,
    LayerMemory,
    Lifetimes,
    LiveTensor,
    limiting_moment,
)
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.model.wording import rough_size

_LISTED_TENSORS = 200
_LEAK = (
    "{} of the peak are results of earlier steps that the profile never sees freed. The batch "
    "that fits is for a loop that does not keep them."
)
# By the highest power of the batch that a tensor grows with.
_GROWTH_CAVEATS = {
    2: [
        "Some tensors have an entry for each pair of examples, as in a contrastive loss. They grow "
        "with the square of the batch, so an example costs more in a larger batch."
    ],
    3: [
        "Some tensors have an entry for each triplet of examples, and grow with the cube of the "
        "batch. No largest batch is given: log a larger one to see what it needs."
    ],
}


def figures_of(snapshot: Snapshot, lifetimes: Lifetimes) -> DeviceMemory | None:
    """None if the device holds nothing."""
    step, usage = fullest_step(lifetimes, snapshot.steps)
    batch = lifetimes.batch or snapshot.examples_per_step
    batch = None if lifetimes.partial or not batch else round(batch)
    purposes = find_purposes(snapshot, lifetimes, usage)
    size = lifetimes.size_bytes
    by_category = {category: usage.of(size * purposes.is_in(category)) for category in HOLDERS}
    rounding = usage.of(usage.padding)
    by_category["other"] = np.maximum(by_category["other"] + rounding + usage.unlisted_bytes, 0)
    total = np.sum(list(by_category.values()), axis=0)
    peak, turn = int(np.argmax(total)), int(np.argmax(by_category["held"]))
    if not total[peak]:
        return None

    knows_saved = purposes.knows_saved and not lifetimes.partial
    is_held = usage.in_use(turn) & purposes.is_in("held") & knows_saved
    held = list(_live_tensors(lifetimes, purposes, is_held))
    is_older = (
        np.isneginf(lifetimes.start)
        & np.array([tensor.name is None for tensor in lifetimes.tensors], np.bool_)[
            lifetimes.tensor
        ]
    )
    at_peak = list(_live_tensors(lifetimes, purposes, usage.in_use(peak) & ~is_older))
    layers = _by_layer(held, at_peak)
    powers = (
        batch_powers(snapshot, lifetimes, usage, purposes, batch) if batch else np.zeros(0, int)
    )
    fastest = int(powers.max(initial=0))
    growth, caveats = [], [*lifetimes.caveats, *_GROWTH_CAVEATS.get(fastest, ())]
    if batch and fastest < 3:
        is_leak = leaked(lifetimes, usage, purposes) & (powers > 0)
        leak = int((size + usage.padding)[is_leak].sum())
        growth = growth_of(lifetimes, usage, powers * ~is_leak, total - leak, batch)
        caveats += [_LEAK.format(rough_size(leak))] * bool(leak)
    limit = limiting_moment(growth, lifetimes.capacity_bytes)
    line = None if limit is None or limit.bytes_per_pair else limit
    knows_weights = purposes.is_in("weights").any()
    held_by_op: Counter[str] = Counter()
    for tensor in held:
        held_by_op.update({tensor.op: tensor.size_bytes} if tensor.op else {})
    return DeviceMemory(
        device=_name_in(snapshot, lifetimes.device),
        basis=lifetimes.basis,
        peak_bytes=int(total[peak]),
        partial=lifetimes.partial,
        weights_bytes=int(by_category["weights"][peak]) if knows_weights else None,
        optimizer_bytes=int(by_category["optimizer"][peak]) if knows_weights else None,
        held_for_backward_bytes=int(by_category["held"][turn]) if knows_saved else None,
        fixed_bytes=line.fixed_bytes if line else None,
        bytes_per_example=round(line.bytes_per_example) if line else None,
        batch=batch,
        capacity_bytes=lifetimes.capacity_bytes,
        step=step.name if step else None,
        at_peak_bytes={category: int(level[peak]) for category, level in by_category.items()},
        rounding_bytes=int(rounding[peak]),
        older_bytes=max(usage.unlisted_bytes + int(size[usage.in_use(peak) & is_older].sum()), 0),
        curve=curve_of(lifetimes, usage, purposes, by_category, step),
        tensors=sorted(at_peak, key=lambda tensor: -tensor.size_bytes)[:_LISTED_TENSORS],
        layers=layers,
        growth=growth,
        recomputations=find_recomputations(snapshot, lifetimes, usage, purposes, layers, total),
        caveats=tuple(caveats),
        op_held_bytes=dict(held_by_op),
        op_peak_bytes=(
            {}
            if lifetimes.basis == "shapes" or lifetimes.partial
            else op_peaks(snapshot, lifetimes, usage, purposes)
        ),
    )


def _name_in(snapshot: Snapshot, device: str) -> str:
    """An allocator knows "GPU:0" only, and the device has one name in all views."""
    same = [each.name for each in snapshot.devices if may_be_same_device(each.name, device)]
    return same[0] if len(same) == 1 else device


def _live_tensors(lifetimes: Lifetimes, purposes: Purposes, chosen: Mask) -> Iterator[LiveTensor]:
    blocks = np.flatnonzero(chosen & (lifetimes.size_bytes > 0))
    samples, group = distinct_rows(lifetimes.tensor[blocks], purposes.category[blocks])
    sizes = np.zeros(len(samples), np.int64)
    np.add.at(sizes, group, lifetimes.size_bytes[blocks])
    columns = (
        lifetimes.tensor[blocks[samples]],
        purposes.category[blocks[samples]],
        np.bincount(group),
        sizes,
    )
    for number, category, count, size in zip(*(each.tolist() for each in columns), strict=True):
        tensor, op = lifetimes.tensors[number], purposes.ops[number]
        yield LiveTensor(
            tensor.name,
            op.name if op else None,
            purposes.layers[number],
            op.phase if op and HOLDERS[category] not in ("weights", "optimizer") else None,
            HOLDERS[category],
            tensor.dtype,
            tensor.shape,
            count * tensor.copies,
            size,
        )


def _by_layer(held: Sequence[LiveTensor], at_peak: Sequence[LiveTensor]) -> dict[str, LayerMemory]:
    held_bytes: Counter[str] = Counter()
    peak_bytes: defaultdict[str, Counter[Holder]] = defaultdict(Counter)
    for tensor in held:
        held_bytes.update(dict.fromkeys(enclosing_layers(tensor.layer), tensor.size_bytes))
    for tensor in at_peak:
        for name in enclosing_layers(tensor.layer):
            peak_bytes[name][tensor.holder] += tensor.size_bytes
    return {
        name: LayerMemory(held_bytes[name], {each: peak_bytes[name][each] for each in HOLDERS})
        for name in sorted({"", *held_bytes, *peak_bytes})
    }
