"""Which layer of A is which layer of B."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tb_opgraph.comparison.matching.layer_sketches import LayerSketch
from tb_opgraph.comparison.matching.sequences import Aligner

Bag = frozenset[tuple[Hashable, int]]

# Layers whose names have nothing in common must do nearly the same work.
_RENAMED_LEAF, _RENAMED_BLOCK = 0.75, 0.4
# Beside work and sizes, which count 1 each. Links and numbers only tell equal layers apart.
_SAME_STEM, _SAME_LINKS, _SAME_NUMBER = 3.0, 0.05, 0.001


class _Look(NamedTuple):
    stem: str
    is_block: bool
    work: Bag
    sizes: Bag
    links: Bag


def _look(layer: LayerSketch) -> _Look:
    work, sizes, links = (frozenset(bag.items()) for bag in (layer.work, layer.sizes, layer.links))
    return _Look(layer.stem, bool(layer.children), work, sizes, links)


def _overlap(one: Bag, other: Bag) -> float:
    """From 0 to 1."""
    if one == other:
        return 1.0
    first, second = Counter(dict(one)), Counter(dict(other))
    return (first & second).total() / (first | second).total()


def pair_layers(a: Mapping[str, LayerSketch], b: Mapping[str, LayerSketch]) -> dict[str, str]:
    """From the outside in: siblings are aligned by what they do, and then what they hold."""
    looks = {layer: _look(layer) for side in (a, b) for layer in side.values()}
    overlap = cache(_overlap)

    @cache
    def likeness(x: _Look, y: _Look) -> float:
        work = overlap(x.work, y.work)
        needed = _RENAMED_BLOCK if x.is_block or y.is_block else _RENAMED_LEAF
        same_stem = x.stem == y.stem != ""
        if not same_stem and (work < needed or not x.work or x.is_block != y.is_block):
            return 0.0
        hints = _SAME_STEM * same_stem + _SAME_LINKS * overlap(x.links, y.links)
        return work + overlap(x.sizes, y.sizes) + hints

    align: Aligner[tuple[_Look, str]] = Aligner(
        lambda x, y: likeness(x[0], y[0]) + _SAME_NUMBER * (x[1] == y[1]),
        label=lambda item: item[0].stem,
    )
    align_many: Aligner[_Look] = Aligner(likeness, label=lambda look: look.stem)

    def pair_siblings(
        xs: Sequence[LayerSketch], ys: Sequence[LayerSketch]
    ) -> list[tuple[int, int]]:
        x_looks, y_looks = [looks[x] for x in xs], [looks[y] for y in ys]
        if x_looks == y_looks:
            return [(index, index) for index in range(len(xs))]
        if align.is_exact_for(len(xs), len(ys)):
            return align(*([(looks[each], each.last_name) for each in side] for side in (xs, ys)))
        return align_many(x_looks, y_looks)

    pairs: dict[str, str] = {}
    taken: set[str] = set()

    def descend(x: LayerSketch, y: LayerSketch) -> None:
        parents = [(x, y)]
        while parents:
            x, y = parents.pop()
            pairs[x.name] = y.name
            taken.add(y.name)
            xs = [child for child in x.children if child.name not in pairs]
            ys = [child for child in y.children if child.name not in taken]
            # A name that the user chose holds wherever the layer went.
            named = _uniquely_named(xs, ys)
            gone = {layer for pair in named for layer in pair}
            xs, ys = [x for x in xs if x not in gone], [y for y in ys if y not in gone]
            parents += named + [(xs[i], ys[j]) for i, j in pair_siblings(xs, ys)]

    descend(a[""], b[""])
    # What is left and looks just the same has changed places, or gone into another block.
    left: dict[_Look, deque[LayerSketch]] = defaultdict(deque)
    for y in b.values():
        left[looks[y]._replace(links=frozenset())].append(y)
    for x in a.values():
        candidates = left[looks[x]._replace(links=frozenset())]
        while candidates and candidates[0].name in taken:
            candidates.popleft()
        if x.name not in pairs and candidates:
            descend(x, candidates.popleft())
    del pairs[""]
    return pairs


def pair_across_frameworks(
    a: Mapping[str, LayerSketch], b: Mapping[str, LayerSketch]
) -> dict[str, str]:
    """By name first, at any depth: one framework's `net/hidden` can be another's `hidden`."""
    in_a, in_b = (_by_shortest_name(side) for side in (a, b))
    pairs = {in_a[name]: in_b[name] for name in in_a if name in in_b}
    taken = set(pairs.values())
    by_structure = {x: y for x, y in pair_layers(a, b).items() if y not in taken}
    return by_structure | pairs


def _by_shortest_name(layers: Iterable[str]) -> dict[str, str]:
    """Each layer under the shortest end of its path that no other layer has."""
    parts = {layer: layer.split("/") for layer in layers if layer}
    ends = {
        layer: ["/".join(path[-size:]) for size in range(1, len(path) + 1)]
        for layer, path in parts.items()
    }
    uses = Counter(end for each in ends.values() for end in each)
    return {next((e for e in each if uses[e] == 1), layer): layer for layer, each in ends.items()}


def _uniquely_named(
    xs: Sequence[LayerSketch], ys: Sequence[LayerSketch]
) -> list[tuple[LayerSketch, LayerSketch]]:
    """Siblings that are the only ones with their stem on each side, and share some work."""
    in_x, in_y = Counter(x.stem for x in xs), Counter(y.stem for y in ys)
    by_stem = {y.stem: y for y in ys}
    return [
        (x, y)
        for x in xs
        if in_x[x.stem] == 1 == in_y[x.stem] and (x.work & (y := by_stem[x.stem]).work)
    ]
