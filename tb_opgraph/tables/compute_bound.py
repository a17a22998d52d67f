"""What the verdict says of a step that only computes: how near its limit, and where time is."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from tb_opgraph.model.device_names import short_device
from tb_opgraph.model.phase import Phase
from tb_opgraph.model.snapshot import Snapshot
from tb_opgraph.tables.derived import layers_of
from tb_opgraph.tables.layer_names import layer_classes, with_class
from tb_opgraph.tables.roofline import OpWork, has_peaks, pacing_device, work_of_layers, work_of_ops
from tb_opgraph.tables.totals import Layer, Total

_NAMED = 3
_LEAST_SHARE = 0.02
# Blocks that take more of the step than this say too little, and their parts are named instead.
_MOST_SHARE = 0.5
# Keras numbers all but the first of a class, as "dense" and "dense_1", and has "block2a_conv".
_COUNTER, _NUMBER = re.compile(r"(_\d+)+$"), re.compile(r"\d+(?![\ddD])[a-z]?(?![a-z])")
_LONGEST_NAME = 60


def _whole_work(snapshot: Snapshot) -> OpWork | None:
    work = work_of_layers(snapshot).get(("", False, None)) if has_peaks(snapshot) else None
    return work if work and work.roofline_share else None


def nearness(snapshot: Snapshot) -> str:
    """To follow the share of the step that it computes."""
    known = [f"an MFU of {snapshot.mfu:.0%}"] if snapshot.mfu else []
    if work := _whole_work(snapshot):
        known.append(f"{work.roofline_share:.0%} of the roofline")
    device = pacing_device(snapshot) if known else None
    return (
        f", at {' and '.join(known)} on {device.model or short_device(device.name)}"
        if device
        else ""
    )


def where_to_gain(snapshot: Snapshot) -> str:
    """By the time above the roofline where that is known, and else by all their time."""
    if snapshot.warm_up:
        return ""  # Its costliest ops may be ones that no later step has.
    layers = layers_of(snapshot)
    whole, is_rated = _step_us(layers[""].phases), _whole_work(snapshot) is not None
    times: defaultdict[str, float] = defaultdict(float)
    in_layers = sum(_step_us(each.phases) for each in layers[""].children)
    parts = _blocks if in_layers > _MOST_SHARE * whole else _types
    for name, us, work in parts(snapshot, whole) if whole else ():
        times[name] += us if not is_rated else work.rated_us - work.least_us if work else 0.0
    top = sorted(times, key=lambda name: (-round(times[name]), name))[:_NAMED]
    shares = [(name, min(times[name] / whole, 1)) for name in top]
    if not (named := [(name, share) for name, share in shares if share >= _LEAST_SHARE]):
        return ""
    (first, share), *others = named
    if is_rated:
        text = (
            f" If {first} ran at the hardware's limit, the total op time would be {share:.0%} less."
        )
        rest = " and ".join(f"{share:.0%} for {name}" for name, share in others)
        return text + f" That figure is {rest}." * bool(rest)
    *most, last = [f"{share:.0%} is in {first}", *(f"{x:.0%} in {name}" for name, x in others)]
    return f" Of the op time, {', '.join(most)}{' and ' * bool(most)}{last}."


def _step_us(phases: Mapping[Phase, Total]) -> float:
    """The input pipeline works beside the step, and is no part of its compute."""
    return sum(total.mean_us or 0.0 for phase, total in phases.items() if phase != "input")


_Part = tuple[str, float, OpWork | None]


def _types(snapshot: Snapshot, _: float) -> Iterator[_Part]:
    works = work_of_ops(snapshot) if has_peaks(snapshot) else {}
    for op in snapshot.ops:
        if op.timing and op.phase != "input" and op.kind not in ("collective", "copy"):
            us = op.timing.self_us / snapshot.profiled_steps
            yield (op.type or op.name)[:_LONGEST_NAME], us, works.get(op.name)


def _blocks(snapshot: Snapshot, whole_us: float) -> Iterator[_Part]:
    """Layers whose names differ only in their numbers go together, as "the 24 attention layers"."""
    root = layers_of(snapshot)[""]
    works = work_of_layers(snapshot) if has_peaks(snapshot) else {}
    if update := root.own_phases.get("optimizer"):
        yield "the optimizer", update.mean_us or 0.0, works.get(("", True, "optimizer"))
    pending = list(_alike(snapshot, [root]))
    for pattern, group in pending:
        name = f"the {len(group)} {pattern} layers" if group[1:] else _named(snapshot, group[0])
        is_split = any(layer.children for layer in group)
        is_split &= sum(_step_us(layer.phases) for layer in group) > _MOST_SHARE * whole_us
        # "self" says little without "attention/".
        outer = f"{pattern}/" if group[1:] and not group[-1].name[-1].isdecimal() else ""
        pending += ((outer + p, inner) for p, inner in _alike(snapshot, group) if is_split)
        for layer in group:
            us = _step_us(layer.own_phases if is_split else layer.phases)
            yield (
                name + " (excluding sublayers)" * is_split,
                us,
                works.get((layer.name, is_split, None)),
            )


def _named(snapshot: Snapshot, layer: Layer) -> str:
    return f"layer {with_class(snapshot, layer.name)}"


def _alike(snapshot: Snapshot, outer: Sequence[Layer]) -> Iterator[tuple[str, list[Layer]]]:
    classes, groups = layer_classes(snapshot), defaultdict[str, list[Layer]](list)
    spellings: defaultdict[str, set[str]] = defaultdict(set)
    for layer in (child for each in outer for child in each.children):
        around, _, last = layer.name.rpartition("/")
        # A list only numbers its layers.
        known = last.isdecimal() and (classes.get(layer.name) or around.rpartition("/")[2])
        name = known or _COUNTER.sub("", last)
        groups[pattern := _NUMBER.sub("*", name)].append(layer)
        spellings[pattern].add(name)
    for pattern, group in groups.items():
        yield pattern if len(spellings[pattern]) > 1 else spellings[pattern].pop(), group
