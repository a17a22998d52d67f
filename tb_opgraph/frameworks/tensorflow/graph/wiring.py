"""Resolves the inputs of all nodes, once, from names to the indices of ops."""

from collections.abc import Iterator, Sequence
from itertools import repeat

import numpy as np

from tb_opgraph.frameworks.tensorflow.graph.flat_graph import FlatGraph
from tb_opgraph.frameworks.tensorflow.op_types import LOOPS
from tb_opgraph.model.arrays import Integers
from tb_opgraph.model.columns import Adjacency, mask_of, rows_where, taken
from tb_opgraph.model.graph import Nodes

# In place of a source.
_MISSING, _CONTROL = -1, -2


def connect(flat: FlatGraph, names: Sequence[str], nodes: Sequence[Sequence[Nodes]]) -> None:
    """Sets the graph's edges, and the ops' `inputs`. `nodes` are the members of each frame."""
    tensors: list[str] = []
    found: list[int] = []
    counts: list[int] = []
    members: list[int] = []
    for frame, parts in zip(flat.frames, nodes, strict=True):
        members += frame.members
        for own, own_counts in (part.inputs for part in parts):
            tensors += own
            counts += own_counts
            # Most inputs are a first output, which is written as the node's name alone.
            found += map(frame.by_name.get, own, repeat(_MISSING))
    users = np.repeat(np.array(members, np.intp), np.array(counts, np.intp))
    sources, ports = np.array(found, np.intp), np.zeros(len(found), np.intp)
    missing: dict[int, str] = {}
    controls: dict[int, list[str]] = {}
    others = np.flatnonzero(sources == _MISSING)
    frames = flat.frame_of.at(users[others])
    for edge, user, frame in zip(others.tolist(), users[others].tolist(), frames, strict=True):
        if (tensor := tensors[edge])[:1] == "^":
            sources[edge] = _CONTROL
            controls.setdefault(user, []).append(frame.prefix + tensor[1:])
            continue
        name, colon, number = tensor.rpartition(":")
        name, ports[edge] = (name, int(number[:9])) if colon and number.isdecimal() else (tensor, 0)
        sources[edge] = frame.by_name.get(name, _MISSING)
        if name not in frame.by_name:
            missing[edge] = f"{frame.prefix}{name}:{ports[edge]}"
    flat.dangling = [names[user] for user in sorted(users[list(missing)].tolist())]

    of_callers = np.flatnonzero(mask_of(flat.bodies, len(flat))[users] & (sources != _CONTROL))
    given = Adjacency.of_pairs(len(flat), users[of_callers], of_callers)
    passed = np.array(list(_arguments(flat, given, sources, ports)), np.intp).reshape(-1, 3).T
    is_data = np.append(sources != _CONTROL, np.ones(passed.shape[1], np.bool_))
    users, sources, ports = np.hstack(((users, sources, ports), passed))
    edges = Adjacency.of_pairs(len(flat), users[is_data], np.flatnonzero(is_data))

    texts = taken([f"{name}:0" for name in names], np.maximum(sources, 0))
    for edge in rows_where(ports != 0):
        texts[edge] = f"{names[sources[edge]]}:{ports[edge]}"
    for edge, text in missing.items():
        texts[edge] = text
    texts, starts = taken(texts, edges.items), edges.starts.tolist()
    for op, start, end in zip(flat.ops, starts, starts[1:], strict=False):
        if start < end:
            op.inputs = texts[start:end]
    for user, own_controls in controls.items():
        flat.ops[user].control_inputs = own_controls

    edges = edges.only(sources[edges.items] != _MISSING)
    flat.sources = Adjacency(len(flat), edges.rows, sources[edges.items])
    flat.ports = Adjacency(len(flat), edges.rows, ports[edges.items])


def _arguments(
    flat: FlatGraph, given: Adjacency, sources: Integers, ports: Integers
) -> Iterator[tuple[int, int, int]]:
    """An argument comes from the caller's input and, in a loop, from the last iteration."""
    for caller, frames in flat.bodies.items():
        edges = given.items[given.starts[caller] : given.starts[caller + 1]]
        if _MISSING in sources[edges]:
            continue  # with an input missing, the positions are unknown
        is_loop = flat.types[caller] in LOOPS
        if frames[0].role and not is_loop:
            edges = edges[1:]  # the predicate
        columns = sources[edges].tolist(), ports[edges].tolist()
        for frame in frames:
            for position, edge in enumerate(zip(frame.arguments, *columns, strict=False)):
                yield edge
                for result in flat.results_behind(caller, position) if is_loop else ():
                    yield edge[0], result, 0
