"""A step's graph with every function opened, in columns. An op is known by its index."""

from collections.abc import Hashable
from functools import cached_property

import numpy as np
from msgspec import Struct, field

from tb_opgraph.frameworks.tensorflow.op_types import kind_of
from tb_opgraph.model.arrays import Integers, Mask
from tb_opgraph.model.capture import EAGER_ATTR, TOP_LEVEL, NodeNote
from tb_opgraph.model.columns import Adjacency, Categories
from tb_opgraph.model.kinds import OpKind
from tb_opgraph.model.snapshot import Op


class Frame(Struct, eq=False):
    """The top level, or one opened function."""

    function: str = TOP_LEVEL
    caller: int | None = None
    outer: "Frame | None" = None
    # "" for a call; else "body", "cond", "then", "else" or "branch<N>".
    role: str = ""
    prefix: str = ""
    # Op indices, in the order of the log, and by the name that the node has in its function.
    members: list[int] = field(default_factory=list)
    by_name: dict[str, int] = field(default_factory=dict)
    arguments: list[int] = field(default_factory=list)
    results: list[int] = field(default_factory=list)


class FlatGraph:
    """All ops, each caller followed by its inner ops. `inlining.inline` fills it."""

    ops: list[Op]
    types: Categories[str]
    frame_of: Categories[Frame]
    # For each data input, the op and the output that it comes from.
    sources: Adjacency
    ports: Adjacency

    def __init__(self) -> None:
        self.local_names: list[str] = []
        self.by_name: dict[str, int] = {}
        self.frames: list[Frame] = []
        # By the index of the caller.
        self.bodies: dict[int, list[Frame]] = {}
        # What a capture saw of an op, by its index.
        self.notes: dict[int, NodeNote] = {}
        # Names of ops with a fault: an input that is not there, a name used twice, a function
        # that calls itself or is missing.
        self.dangling: list[str] = []
        self.renamed: list[str] = []
        self.unopened: list[str] = []

    def __len__(self) -> int:
        return len(self.local_names)

    @cached_property
    def kinds(self) -> Categories[OpKind]:
        return self.types.mapped(kind_of)

    @cached_property
    def alike(self) -> Categories[Op]:
        """For each op, the first with its type and attributes, and so with its outputs."""
        first: dict[Hashable, Op] = {}
        return Categories.of(
            [first.setdefault(op.details.fingerprint or op, op) for op in self.ops]
        )

    @cached_property
    def is_eager(self) -> Mask:
        """Python ran it on its own, as a capture saw."""
        return self.alike.where(lambda op: op.details.attr(EAGER_ATTR)) & (self.callers < 0)

    @cached_property
    def callers(self) -> Integers:
        """-1 at the top level."""
        callers = [-1 if frame.caller is None else frame.caller for frame in self.frames]
        return np.array(callers, np.intp)[self.frame_of.codes]

    def inner_range(self, caller: int) -> range:
        """The ops inside a caller, at any depth."""
        last = caller
        while members := next(
            (f.members for f in self.bodies.get(last, ())[::-1] if f.members), None
        ):
            last = members[-1]
        return range(caller + 1, last + 1)

    def results_behind(self, caller: int, port: int) -> list[int]:
        """The inner ops that yield one output of a caller."""
        return [
            frame.results[port]
            for frame in self.bodies[caller]
            if frame.role != "cond" and port < len(frame.results)
        ]
