"""The layers of a model that opens no scopes, by the weights that its ops read.

    def __call__(self, x):        # of blocks/0, and then of blocks/1
        h = gelu(self.up(x))      # The product reads blocks/0/up/kernel, and is in blocks/0/up.
        return x + self.down(h)   # `gelu` and `+` read no weight, and are in blocks/0.

An op without a weight goes by the innermost function on its Python stack that reads weights, and
by its neighbours in the graph to tell the calls of that function apart.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

from tb_opgraph.frameworks.xla.arguments import Phases
from tb_opgraph.frameworks.xla.graph import ProgramNode
from tb_opgraph.frameworks.xla.jax.product_pairs import line_of
from tb_opgraph.model.layer_paths import enclosing_layers, with_enclosing_layers
from tb_opgraph.model.program import StackFrame

# A file and a name; a line and a column.
_Function = tuple[str, str | None]
_Place = tuple[int, int]


def layers_by_weights(
    nodes: Sequence[ProgramNode],
    phases: Phases,
    pairs: Mapping[ProgramNode, ProgramNode],
    readers: Mapping[ProgramNode, str],
) -> dict[ProgramNode, str]:
    """`nodes` are the forward and backward ops in order, and `readers` those that read weights."""
    layers = dict(readers)
    forward = [node for node in nodes if phases[node] == "forward"]
    functions = _Functions(forward, layers)
    order = {node: place for place, node in enumerate(nodes)}
    for ops in (forward, [node for node in nodes if phases[node] == "backward"]):
        for upstream, sequence in ((True, ops), (False, ops[::-1])):
            for node in (each for each in sequence if each not in layers):
                if node in pairs and pairs[node] in layers:
                    layers[node] = layers[pairs[node]]
                    continue
                beside = [n for n in (node.sources if upstream else node.users) if n in layers]
                # A gradient reads its own layer's forward op, and the next layer's gradient.
                beside.sort(key=lambda n: (phases[n] == "forward", order[n]), reverse=upstream)
                for other in beside:
                    is_before = upstream == (phases[other] == "forward")
                    if (
                        found := functions.layer_of(node, other, layers[other], is_before)
                    ) is not None:
                        layers[node] = found
                        break
    return layers


class _Functions:
    def __init__(self, forward: Sequence[ProgramNode], readers: Mapping[ProgramNode, str]) -> None:
        self._places = cache(_places)
        # By function, and by the place in it: the layers whose weights are read from there.
        self._read: defaultdict[_Function, defaultdict[_Place, set[str]]]
        self._read = defaultdict(lambda: defaultdict(set))
        self._op_counts: Counter[object] = Counter()
        for node in forward:
            for function, place in self._places(node.instruction.frame).items():
                self._op_counts[function, place, _kind(node)] += 1
                if node in readers:
                    self._read[function][place].add(readers[node])
        self._layer_count = len({readers[node] for node in forward if node in readers})
        self._owners = cache(self._find_owners)

    def layer_of(
        self, node: ProgramNode, other: ProgramNode, its_layer: str, is_before: bool
    ) -> str | None:
        """None unless both come from one call. `is_before`: the other's line must not be later."""
        places = self._places(node.instruction.frame)
        function = next((each for each in places if each in self._read), None)
        theirs = self._places(other.instruction.frame).get(function) if function else None
        if function is None or theirs is None:
            return None
        line, read = places[function][0], self._read[function]
        # What follows a loop over layers runs once, and is in none of them.
        runs = self._op_counts[function, places[function], _kind(node)]
        on_line = [len(layers) for (at, _), layers in read.items() if at == line]
        # In `x = tanh(x @ w + b)`, the tanh goes with the weights on its line.
        if on_line and not _is_module(function):
            return its_layer if line == theirs[0] and 2 * runs > max(on_line) else None
        owners = self._owners(function)
        if 2 * runs <= len(owners) or (line != theirs[0] and is_before != (theirs[0] < line)):
            return None
        return next((each for each in enclosing_layers(its_layer) if each in owners), None)

    def _find_owners(self, function: _Function) -> set[str]:
        """The layers that it is the code of: the innermost that hold most of what it reads."""
        read = self._read[function].values()
        layers = {layer for each in read for layer in each}
        if len(layers) == self._layer_count and not _is_module(function):
            return set()
        holds = Counter(outer for each in read for outer in with_enclosing_layers(each))
        return {
            next(outer for outer in enclosing_layers(layer) if 2 * holds[outer] > len(read))
            for layer in layers
        }


def _is_module(function: _Function) -> bool:
    return (function[1] or "").endswith("__call__")


def _kind(node: ProgramNode) -> object:
    """Equal for the ops that one expression makes each time it runs."""
    return line_of(node), node.instruction.opcode


def _places(frame: StackFrame | None) -> dict[_Function, _Place]:
    """Where the op is in each function on its stack, from the inside out."""
    places: dict[_Function, _Place] = {}
    for each in frame.outwards() if frame else ():
        places.setdefault((each.file, each.function), (each.line, each.column))
    return places
