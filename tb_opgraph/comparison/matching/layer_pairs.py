"""Which layer of A is which layer of B: first those that compute, then the blocks around them."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from itertools import groupby, product, zip_longest

from tb_opgraph.comparison.matching.layer_sketches import Sketch
from tb_opgraph.comparison.matching.sequences import Look, align
from tb_opgraph.comparison.matching.traits import natural_key, without_numbers
from tb_opgraph.model.layer_paths import enclosing_layers


def _stem(layer: str) -> str:
    """A container's layers, `0`, `1`, ..., have only their place for a name."""
    name = layer.rpartition("/")[2]
    return "" if name.isdecimal() else without_numbers(name)


def _stems(layer: str) -> frozenset[str]:
    """They stay as they are when a layer goes into one more container."""
    return frozenset(map(_stem, layer.split("/"))) - {""}


# What two layers must share to pair, given each one's name, sketch and last paired predecessor.
_Key = Callable[[str, Sketch, str], Hashable]


def pair_layers(
    a: Mapping[str, Sketch], b: Mapping[str, Sketch], is_compiled: bool
) -> dict[str, str]:
    """Each pass has the layers that the ones before it left."""
    # A compiler mixes up parallel branches. The order in which the layers were made tells more.
    pairs = _in_order_of_making(a, b) if is_compiled else {}
    of_a, of_b = Counter(map(_stem, a)), Counter(map(_stem, b))

    def pair(key: _Key, a: Mapping[str, Sketch] = a, b: Mapping[str, Sketch] = b) -> None:
        one, other = _looks(a, pairs, key), _looks(b, {y: y for y in pairs.values()}, key)
        xs, ys = list(one), list(other)
        pairs.update((xs[i], ys[j]) for i, j in align([*one.values()], [*other.values()]))

    def moved(layer: str, sketch: Sketch, _: str) -> Hashable:
        """It has a name of its own, or it looks just as it did."""
        is_named = (stem := _stem(layer)) and of_a[stem] == 1 == of_b[stem]
        return stem if is_named else (_stems(layer), sketch.work, sketch.sizes)

    pair(lambda layer, sketch, _: (_stems(layer), _stem(layer) or sketch.kind))
    pair(moved, _in_no_order(a), _in_no_order(b))
    # A block around it was renamed, or is a layer in only one of two frameworks.
    pair(lambda layer, sketch, after: (after, _stem(layer) or sketch.kind))
    # It was renamed or replaced.
    pair(lambda layer, sketch, after: (after, sketch.role))
    taken = set(pairs.values())
    for x, y in _blocks_by_likeness(pairs):
        if x not in pairs and y not in taken:
            pairs[x] = y
            taken.add(y)
    return pairs


def _in_order_of_making(*sides: Iterable[str]) -> dict[str, str]:
    """Only if each name that the sides share is there equally often."""
    in_order = (groupby(sorted(side, key=natural_key), without_numbers) for side in sides)
    a, b = ({name: [*layers] for name, layers in side} for side in in_order)
    pairs = [pair for name in a if name in b for pair in zip_longest(a[name], b[name])]
    return dict(pairs) if all(map(all, pairs)) else {}


def _looks(side: Mapping[str, Sketch], in_b: Mapping[str, str], key: _Key) -> dict[str, Look]:
    """Of the layers that have no partner yet."""
    looks: dict[str, Look] = {}
    after = ""
    for name, sketch in side.items():
        after = in_b.get(name, after)
        if name not in in_b:
            hints = sketch.work, sketch.widths, sketch.sizes, sketch.links, name.count("/"), name
            looks[name] = key(name, sketch, after), *hints
    return looks


def _in_no_order(side: Mapping[str, Sketch]) -> dict[str, Sketch]:
    """Only layers of one name and kind keep their order."""
    names = sorted(side, key=lambda x: (_stem(x), sorted(_stems(x)), sorted(side[x].kind)))
    return {name: side[name] for name in names}


def _around(layer: str) -> list[str]:
    return list(enclosing_layers(layer))[1:-1]


def _blocks_by_likeness(pairs: Mapping[str, str]) -> list[tuple[str, str]]:
    """By the share of their paired layers that they have in common."""
    common = Counter(each for x, y in pairs.items() for each in product(_around(x), _around(y)))
    in_a, in_b = (Counter(b for x in side for b in _around(x)) for side in (pairs, pairs.values()))

    def likeness(pair: tuple[str, str]) -> tuple[float, bool]:
        x, y = pair
        return common[pair] / (in_a[x] + in_b[y]), _stem(x) == _stem(y)

    return sorted(common, key=likeness, reverse=True)
