"""What an op does, in terms that every framework shares."""

from typing import Literal, get_args

from msgspec import Struct

Framework = Literal["tensorflow", "jax", "pytorch"]
FRAMEWORK_TITLES = {"tensorflow": "TensorFlow", "jax": "JAX", "pytorch": "PyTorch"}


class ExecutionMode(Struct, frozen=True):
    """How a step ran."""

    # Op by op, in a framework that can also run the step as a graph.
    eager: bool = False
    # Its name, if the step was compiled.
    compiler: str | None = None
    # The ops are what the compiler left of the model, and not the graph as it was written.
    graph_is_compiled: bool = False
    # One op stands for each compiled stretch of the model, and hides most of what that runs.
    has_regions: bool = False


PlumbingKind = Literal[
    "constant",
    "argument",
    "result",
    "identity",
    # Several identities in one op: each output is the input at the same position.
    "bundle",
    "variable",
    # Yields a stored value: a variable's, or an argument's default.
    "read",
    "no_op",
]
OpKind = Literal[
    PlumbingKind,
    # A matmul or a convolution, in any of its forms.
    "matmul",
    "cast",
    # Takes rows of a table, as an embedding does. Its first input is the table.
    "lookup",
    # Changes a variable.
    "write",
    "call",
    "loop",
    "branch",
    # Moves a tensor between devices.
    "copy",
    "collective",
    # Waits for a copy or a collective that runs beside it.
    "wait",
    # Hands the step its batch, or is a stage of the input pipeline.
    "data_source",
    # Calls back into the Python interpreter.
    "python",
    # An instruction of a compiled program that no op of the model is known for.
    "instruction",
    "compute",
]

# Ops that only name, hold or pass on a value.
PLUMBING_KINDS: frozenset[OpKind] = frozenset(get_args(PlumbingKind))

# Finer than a kind, for the rules about what could be fused or left out.
OpFamily = Literal[
    "elementwise", "reduction", "softmax", "rearranging", "random", "batched_matmul", "convolution"
]
