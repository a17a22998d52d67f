"""Puts a group's boxes in reading order, and splits a group with too many into parts."""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby

from tb_opgraph.drawing.boxes import Box

# More boxes than this are slow to lay out and hard to take in.
MAX_BOXES = 60
# Fewer boxes than this read better in the open than in a part.
MIN_PART = 5
# A group of more layers than this is split where their names say how.
MAX_NAMED_BOXES = 24
MAX_GROUPS_IN_SIGHT = 40
# An unnamed part ends within this range of sizes, where the fewest edges cross.
CUT_SIZES = range(12, 41)

_PIPELINE = "Input pipeline"
_WORD = re.compile(r"[^_.\-]+")


Reach = Callable[[], Mapping[Box, int]]


def arrange(group: Box, reach: Reach) -> None:
    if len(group.children) < 2:
        return
    side_work = _gather_side_work(group)
    group.children = _in_flow_order(group, reach)
    pending = [(box, 1) for box in (group, *side_work)]
    while pending:
        box, words = pending.pop()
        if len(box.children) > MAX_NAMED_BOXES:
            pending.extend(_split_by_name(box, words))
        if len(box.children) > MAX_BOXES:
            _gather_cheap(box)
        if len(box.children) > MAX_BOXES:
            pending.extend((part, words) for part in _gather_ops(box))
        while len(box.children) > MAX_BOXES:
            _split_at_narrows(box)


def _side_work(box: Box) -> str | None:
    """What runs beside the model's own ops, in dozens of pieces."""
    if box.op is None or box.kind != "op" or box.op.origin == "graph":
        return None
    if box.op.kind == "copy":
        return "Transfers"
    return _PIPELINE if box.op.phase == "input" else None


def _gather_side_work(group: Box) -> list[Box]:
    kinds: dict[str | None, list[Box]] = {}
    for box in group.children:
        kinds.setdefault(_side_work(box), []).append(box)
    if len(kinds) == 1:
        return []
    parts = [_part(label, boxes) for label, boxes in kinds.items() if label and len(boxes) > 1]
    group.children = [box for box in group.children if box.parent is group]
    group.adopt(parts)
    return parts


def _edges(group: Box) -> set[tuple[int, int]]:
    """Pairs of places among the group's children."""
    places = {child: place for place, child in enumerate(group.children)}
    return {
        (places[source], place)
        for child, place in places.items()
        for link in child.incoming
        if (source := group.child_holding(link.source)) is not None
    }


def _in_flow_order(group: Box, reach: Reach) -> list[Box]:
    """Sources before their targets, and otherwise as they are.

    A cycle opens at the box whose gradients reach furthest, or else at its first. XLA makes such
    cycles when it moves an op of the loss behind one of the last layer.
    """
    edges = _edges(group)
    if not edges:
        return sorted(group.children, key=_place_without_edges)
    count = len(group.children)
    targets: list[list[int]] = [[] for _ in range(count)]
    waiting = [0] * count
    for source, target in edges:
        targets[source].append(target)
        waiting[target] += 1
    ready = [place for place in range(count) if not waiting[place]]
    order: dict[int, None] = {}

    def openings() -> Iterator[int]:
        lengths = reach() if group.phase == "backward" else {}
        places = sorted(range(count), key=lambda place: -lengths.get(group.children[place], 0))
        yield from (place for place in places if place not in order)

    unplaced = openings()
    while len(order) < count:
        place = heapq.heappop(ready) if ready else next(unplaced)
        order[place] = None
        for target in targets[place]:
            waiting[target] -= 1
            if not waiting[target] and target not in order:
                heapq.heappush(ready, target)
    return [group.children[place] for place in order]


def _place_without_edges(box: Box) -> int:
    """The input pipeline, the layers, and then the loose ops and the transfers."""
    if box.kind == "part" and box.label == _PIPELINE:
        return 0
    return 2 if box.kind in ("op", "part") else 1


def _prefix(box: Box, words: int) -> str | None:
    """The first words of a layer's name, such as "conv2_block1" of "conv2_block1_1_relu"."""
    ends = [match.end() for match in _WORD.finditer(box.label)]
    return box.label[: ends[words - 1]] if box.kind == "layer" and len(ends) >= words else None


def _is_counted(member: Box, prefix: str) -> bool:
    """Keras counts up its default names, so "dense_1" and "dense_2" share only their class."""
    return member.label[len(prefix) + 1 :].isdecimal()


def _split_by_name(group: Box, words: int) -> list[tuple[Box, int]]:
    """Returns the new parts, each with the number of words that could split it further."""
    while True:
        prefixes = {box: _prefix(box, words) for box in group.children}
        runs = [(key, list(run)) for key, run in groupby(group.children, prefixes.__getitem__)]
        if len(runs) > 1 or runs[0][0] is None:
            break
        words += 1
    # A name that comes back later names a kind of layer, not a stage of the model.
    uses = Counter(prefix for prefix, _ in runs)
    # Inside a stage that is still too large, any block is better than an unnamed part.
    smallest = 2 if group.kind == "part" and len(group.children) > MAX_BOXES else MIN_PART
    parts = []
    group.children = []
    for prefix, members in runs:
        if (
            prefix is not None
            and uses[prefix] == 1
            and len(members) >= smallest
            and not all(_is_counted(member, prefix) for member in members[1:])
        ):
            members = [_part(f"{prefix}…", members)]
            parts.append((members[0], words + 1))
        group.adopt(members)
    return parts


def _gather_cheap(group: Box) -> None:
    """Without edges there is no flow to keep whole, so the costliest boxes stay in sight."""
    if _edges(group):
        return
    times = {box: sum(inner.own_us for inner in box.walk()) for box in group.children}
    costly = set(heapq.nlargest(MAX_NAMED_BOXES, filter(times.get, times), times.__getitem__))
    if not costly:
        return
    cheap = [box for box in group.children if box not in costly]
    rest = _part(f"{len(cheap):,} cheaper ones", cheap)
    group.children = [box for box in group.children if box in costly]
    group.adopt([rest])
    while len(rest.children) > MAX_BOXES:
        _split_at_narrows(rest)


def _gather_ops(group: Box) -> list[Box]:
    """Keeps a few layers in sight among many loose ops, by making parts of the ops between them."""
    if not 0 < sum(box.kind != "op" for box in group.children) <= MAX_GROUPS_IN_SIGHT:
        return []
    linked = {group.children[place] for edge in _edges(group) for place in edge}
    ordered = sorted(group.children, key=lambda box: box.kind == "op" and box not in linked)
    parts = []
    group.children = []
    for are_ops, run in groupby(ordered, lambda box: box.kind == "op"):
        members = list(run)
        if are_ops and len(members) >= MIN_PART:
            parts.append(_span(members))
            members = parts[-1:]
        group.adopt(members)
    return parts


def _split_at_narrows(group: Box) -> None:
    children = group.children
    changes = [0] * (len(children) + 1)
    # A box that feeds several others crosses a cut only once.
    reach: dict[int, list[int]] = {}
    for source, target in _edges(group):
        reach.setdefault(source, [source]).append(target)
    for places in reach.values():
        changes[min(places) + 1] += 1
        changes[max(places) + 1] -= 1
    crossing = list(accumulate(changes))
    cuts = [0]
    while len(children) - cuts[-1] > CUT_SIZES[-1]:
        ends = [cuts[-1] + size for size in reversed(CUT_SIZES)]
        ends = [end for end in ends if len(children) - end >= CUT_SIZES[0]]
        cuts.append(min(ends, key=crossing.__getitem__))
    group.children = []
    for start, end in zip(cuts, [*cuts[1:], len(children)], strict=True):
        group.adopt([_span(children[start:end])])


def _span(members: Sequence[Box]) -> Box:
    return _part(f"{_end(members[0], 0).label} … {_end(members[-1], -1).label}", members)


def _end(box: Box, side: int) -> Box:
    while box.kind == "part":
        box = box.children[side]
    return box


def _part(label: str, members: Sequence[Box]) -> Box:
    first = members[0]
    part = Box(f"part:{len(members)}:{first.id}", "part", label, first.phase)
    part.adopt(members)
    for member in members:
        part.incoming += [link for link in member.incoming if not part.child_holding(link.source)]
        part.outgoing += [link for link in member.outgoing if not part.child_holding(link.target)]
    return part
