"""What each layer hands on to the rest of the model."""

from tb_opgraph.model.columns import Categories
from tb_opgraph.model.graph import Output
from tb_opgraph.model.layer_paths import enclosing_layers
from tb_opgraph.model.memory import size_in_bytes
from tb_opgraph.model.snapshot import Snapshot


def layer_results(snapshot: Snapshot) -> dict[str, Output]:
    """The largest tensor that leaves each layer, and of equal ones the last. Needs edges."""
    ops, phases, edges = snapshot.ops, snapshot.phases, snapshot.edges.sources
    layer = Categories.of([op.layer for op in ops]).codes
    leaves = phases.among("forward")[edges.items] & phases.among("forward", "other")[edges.rows]
    leaves &= layer[edges.rows] != layer[edges.items]
    columns = edges.rows, edges.items, snapshot.edges.ports.items
    found: dict[str, tuple[int, Output]] = {}
    for user, index, port in zip(*(column[leaves].tolist() for column in columns), strict=True):
        source = ops[index]
        # A tied weight and a mask's shape leave the layer too.
        if source.variable or port >= len(outputs := source.outputs or ()):
            continue
        output = outputs[port]
        size = size_in_bytes(output.dtype, output.shape and [n or 1 for n in output.shape])
        for name in set(enclosing_layers(source.layer)) - set(enclosing_layers(ops[user].layer)):
            if output.shape and size and size >= found.get(name, (0,))[0]:
                found[name] = size, output
    return {name: output for name, (_, output) in found.items()}
