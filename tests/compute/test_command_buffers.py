"""Kernels of CUDA graphs, set against small schedules."""

from types import SimpleNamespace

from tb_opgraph.model.graph import Output
from tb_opgraph.model.program import Computation, Instruction
from tb_opgraph.readers.xla.command_buffers import Schedule


def schedule(*names):
    """`mm` and `conv` call a library. Fusions whose names begin alike have the same code."""
    instructions = [
        Instruction(name, "custom-call", target="__cublas$gemm")
        if name.startswith(("mm", "conv"))
        else Instruction(name, "fusion", outputs=[Output("float32", (ord(name[0]),))])
        for name in names
    ]
    index = SimpleNamespace(instruction_of_kernel=lambda name: name if name in names else None)
    return Schedule(index, Computation(instructions, instructions[-1]))


def test_calls_in_a_row_each_get_their_fill_and_their_reduction():
    kernels = ["Memset", "sgemm", "splitKreduce_kernel", "Memset", "sgemm", "a1", "sgemm"]
    found = schedule("mm1", "mm2", "a1", "mm3").instructions_of("command_buffer", kernels)
    assert found == ["mm1", "mm1", "mm1", "mm2", "mm2", "a1", "mm3"]


def test_equal_buffers_are_told_apart_by_what_ran_before_them():
    program = schedule("mm1", "a1", "conv1", "mm2", "a2", "conv2", "mm3")
    for _ in range(2):
        assert program.instructions_of("command_buffer", ["sgemm", "a1"]) == ["mm1", "a1"]
        program.ran_alone("conv1")
        assert program.instructions_of("command_buffer_1", ["sgemm", "a1"]) == ["mm2", "a2"]
        program.ran_alone("conv2")
        assert program.instructions_of("command_buffer_2", ["sgemm"]) == ["mm3"]


def test_kernels_that_do_not_fit_the_schedule_get_no_instruction():
    program = schedule("a1", "mm1", "mm2", "b1")
    assert program.instructions_of("command_buffer", ["a1", "sgemm", "b1"]) == ["a1", None, "b1"]
