"""How two paired ops, or two paired variables, differ."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial

from tb_opgraph.comparison.matching import Matching
from tb_opgraph.comparison.matching.traits import Traits, settled
from tb_opgraph.model.comparison import Difference
from tb_opgraph.model.device_names import (
    is_accelerator,
    kind_and_index,
    may_be_same_device,
    short_device,
)
from tb_opgraph.model.snapshot import Op, Variable, producer

Shape = tuple[int | None, ...] | None

_DTYPE_ATTRS = frozenset({"T", "dtype", "SrcT", "DstT"})
# Other attributes are missing only from the log, or from that version of TensorFlow.
_SET_OR_ABSENT = ("_XlaMustCompile",)


class ChangeFinder:
    def __init__(self, matching: Matching) -> None:
        self._a, self._b, self._both_graphs = matching.a, matching.b, matching.levels.both_graphs
        self._partners = {x.name: y.name for x, y in matching.ops.items()}
        self._paired_in_b = set(self._partners.values())
        self._trait_changes = cache(_trait_changes)
        self.devices = _pair_devices(self._a.ops, self._b.ops)
        self._device_changes = cache(partial(_device_changes, self.devices))

    def __call__(self, x: Op, y: Op) -> Sequence[Difference]:
        a, b = self._a, self._b
        changes: list[Difference] = []
        types = a.type_of(x), b.type_of(y)
        if types[0] != types[1] and all(types) and not x.kind == y.kind == "argument":
            changes.append(Difference("type", None, *types))
        one, other = a.traits.get(x), b.traits.get(y)
        # An optimizer passes all gradients through one bundle, which only repeats their changes.
        if one is not other and one and other and x.kind != "bundle":
            changes += self._trait_changes(one, other, types[0] == types[1])
        if x in a.weights and y in b.weights:
            changes += variable_changes(a.weights[x], b.weights[y])
        if x.device != y.device or x.requested_device != y.requested_device:
            requests = (x.requested_device, y.requested_device) if self._both_graphs else None
            changes += self._device_changes(x.device, y.device, requests)
        if one and other and x.phase == y.phase == "forward" and x.layer and y.layer:
            changes += self._rewired(x, y)
        return changes or ()

    def of_placement(self, *sides: Sequence[Op]) -> list[Difference]:
        """For a layer whose ops cannot be paired."""
        used = ({op.device for op in ops if op.device and op.timing} for ops in sides)
        one, other = (sorted(map(short_device, devices)) for devices in used)
        is_known = one and other and (self._both_graphs or any(map(is_accelerator, one + other)))
        if not is_known or {*map(self.devices.get, one)} == {*other}:
            return []
        return [Difference("device", None, " and ".join(one), " and ".join(other))]

    def _rewired(self, x: Op, y: Op) -> Iterator[Difference]:
        """Only among ops that both sides have: an inserted layer does not change the next one."""
        if len(x.inputs) == len(y.inputs):
            for place, (one, other) in enumerate(zip(x.inputs, y.inputs, strict=True)):
                partner, source = self._partners.get(producer(one)), producer(other)
                if partner is not None and partner != source and source in self._paired_in_b:
                    yield Difference("input", f"input {place}", one, other)


def _pair_devices(*sides: Sequence[Op]) -> dict[str, str]:
    """By short name. Which of a machine's GPUs a job is given is chance, so the rest pair too."""
    in_a, in_b = ({short_device(x) for x in {op.device for op in ops} if x} for ops in sides)
    pairs = {name: name for name in in_a & in_b}
    left = [sorted(filter(is_accelerator, names - pairs.keys())) for names in (in_a, in_b)]
    for kind in {kind_and_index(name)[0] for name in left[0]}:
        xs, ys = ([name for name in names if kind_and_index(name)[0] == kind] for names in left)
        pairs.update(zip(xs, ys, strict=False))
    return pairs


def _shapes_differ(one: Shape, other: Shape) -> bool:
    """What a log does not say is no change."""
    if one is None or other is None or one == other:
        return False
    return len(one) != len(other) or any(
        x != y and x is not None and y is not None for x, y in zip(one, other, strict=True)
    )


def _tensor_changes(
    name: str, dtypes: tuple[str | None, str | None], shapes: tuple[Shape, Shape]
) -> Iterator[Difference]:
    if _shapes_differ(*shapes):
        yield Difference("shape", name, *(list(shape or ()) for shape in shapes))
    if dtypes[0] != dtypes[1] and all(dtypes):
        yield Difference("dtype", name, *dtypes)


def variable_changes(x: Variable, y: Variable) -> Iterator[Difference]:
    # The smaller name, so that it does not depend on which side is A.
    role = min(each.name.rpartition("/")[2] for each in (x, y))
    return _tensor_changes(role, (x.dtype, y.dtype), (x.shape, y.shape))


def _trait_changes(x: Traits, y: Traits, same_type: bool) -> list[Difference]:
    changes: list[Difference] = []
    # A trace of PyTorch shows only the results of a backward op that are used, in that order.
    in_x, in_y = Counter(x.outputs), Counter(y.outputs)
    outputs = () if in_x <= in_y or in_y <= in_x else zip(x.outputs, y.outputs, strict=False)
    for place, (one, other) in enumerate(outputs):
        name = f"output {place}" if place else "output"
        changes += _tensor_changes(name, (one.dtype, other.dtype), (one.shape, other.shape))
    if not same_type or x.attrs_key == y.attrs_key:
        return changes
    told = [(change.a, change.b) for change in changes]
    for name in sorted({*(x.attrs.keys() & y.attrs.keys()), *_SET_OR_ABSENT}):
        values = x.attrs.get(name), y.attrs.get(name)
        if name in _SET_OR_ABSENT and not any(values):
            continue
        if settled(values[0]) != settled(values[1]) and values not in told:
            is_dtype = name in _DTYPE_ATTRS and isinstance(values[0] or values[1], str)
            changes.append(Difference("dtype" if is_dtype else "attribute", name, *values))
    return changes


def _device_changes(
    partners: Mapping[str, str],
    one: str | None,
    other: str | None,
    requests: tuple[str | None, str | None] | None,
) -> list[Difference]:
    def is_same(x: str, y: str) -> bool:
        return may_be_same_device(x, y) or partners.get(short_device(x)) == short_device(y)

    if requests is None:
        # A profile alone does not tell logical CPUs apart.
        if not (one and other and (is_accelerator(one) or is_accelerator(other))):
            return []
        requests = None, None
    if one and other and not is_same(one, other):
        return [Difference("device", None, one, other)]
    if requests[0] == requests[1]:
        return []
    # Asking for the device on which an op runs anyway changes nothing.
    first, second = requests[0] or one or other, requests[1] or other or one
    if first and second and is_same(first, second):
        return []
    return [Difference("device", "requested", *requests)]
