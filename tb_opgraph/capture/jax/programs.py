"""The compiled programs that the process holds. The step's is logged even if none is timed."""

from collections.abc import Collection, Iterator
from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef

from tb_opgraph.capture.jax import private
from tb_opgraph.frameworks.xla.graph import ProgramGraph
from tb_opgraph.frameworks.xla.jax.names import UniqueNames
from tb_opgraph.readers.protos import declare_messages
from tb_opgraph.readers.xla.module import read_program
from tb_opgraph.readers.xla.names import function_key, program_key

_Program, _Module, *_ = declare_messages(
    {
        "Program": "bytes module 1, bytes buffer_assignment 3",
        "Module": "Signature signature 4",
        "Signature": "Shape* parameters 1, Shape result 2",
        "Shape": "int64* dimensions 3, Shape* tuple_shapes 4",
    }
).values()


def any_takes_gradients() -> bool:
    return any(_takes_gradients(module) for _, _, module in _modules())


def step_program(
    functions: Collection[str], shapes: Collection[tuple[int, ...]], *, are_all: bool
) -> bytes | None:
    """As an HloProto. The step called `functions`, and took or made arrays of these `shapes`.

    It may have called others too, unless these `are_all`. The process can also hold the programs of
    earlier models, and those for other batch sizes.
    """
    keys = set(map(function_key, functions))

    def rank(found: tuple[Any, str, bytes]) -> tuple[bool, bool, int, int]:
        _, name, module = found
        is_called, trains = program_key(name) in keys, _takes_gradients(module)
        signature = _Module.FromString(module).signature
        arrays = (*signature.parameters, signature.result, *signature.result.tuple_shapes)
        shared = len({tuple(each.dimensions) for each in arrays}.intersection(shapes))
        return trains and is_called, trains or is_called, shared, 0 if trains else len(module)

    candidates = (each for each in _modules() if not are_all or program_key(each[1]) in keys)
    if (best := max(candidates, key=rank, default=None)) is None:
        return None
    executable, _, module = best
    # A GPU's program comes without its plan, which only a profile then has.
    stats = executable.get_compiled_memory_stats()
    plan = getattr(stats, "serialized_buffer_assignment_proto", b"")
    return bytes(_Program(module=module, buffer_assignment=plan).SerializeToString())


def graph_def_of(serialized: bytes) -> bytes:
    """Its ops and edges, for the list of snapshots and for TensorBoard's Graphs tab."""
    graph_def, program = GraphDef(), read_program(serialized)
    names, name_of = UniqueNames(), {}
    for node in ProgramGraph(program).nodes if program else ():
        op = node.instruction.op
        name_of[node] = names.unique(node.name)
        graph_def.node.add(
            name=name_of[node],
            op=op.type if op and op.type else node.instruction.opcode,
            input=[name_of[source] for source in node.sources],
        )
    return bytes(graph_def.SerializeToString(deterministic=True))


def _modules() -> Iterator[tuple[Any, str, bytes]]:
    """The newest first."""
    for backend in private.backends():
        for executable in backend.live_executables():
            for module in executable.hlo_modules():
                yield executable, module.name, module.as_serialized_hlo_module_proto()


def _takes_gradients(module: bytes) -> bool:
    return b"transpose(jvp(" in module
