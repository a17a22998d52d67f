import pytest

from tb_opgraph.frameworks.xla.graph import ProgramGraph
from tb_opgraph.readers.xla.module import read_program
from tb_opgraph.readers.xla.programs import Programs
from tb_opgraph.readers.xplane.schema import HloProto, Shape
from tests.support.profiles import Event, event, hlo_module, measure, xspace


def owners(update_starts_with):
    programs = Programs()
    update = [
        ("p", "parameter", None),
        (*update_starts_with, ["p"]),
        ("add", "add", "adam/Add:AddV2", [update_starts_with[0]]),
    ]
    module = hlo_module(
        ("relu", "maximum", "c/Relu:Relu"),
        ("layout", "transpose", None, ["relu"]),
        ("conv", "convolution", None, ["layout"]),
        ("update", "fusion", "adam/Add:AddV2", ["conv"], update),
        ("result", "copy", None, ["update"]),
    )
    programs.add("m(1)", module)
    found = {name: programs.find("m", "1").attribute(name) for name in ("layout", "conv", "result")}
    return {name: each and each.owner[0] for name, each in found.items()}


def test_a_rewritten_convolution_gets_the_name_on_the_transpose_of_its_result():
    found = owners(("t", "transpose", "grad/Filter:Conv2DBackpropFilter"))
    assert found == {"layout": "grad/Filter", "conv": "grad/Filter", "result": "adam/Add"}


def test_a_nameless_convolution_is_not_given_to_the_optimizer_that_uses_it():
    found = owners(("square", "multiply", "adam/Square:Square"))
    assert found == {"layout": "layout", "conv": "conv", "result": "adam/Add"}


def library_call(target, left, right, result, config=b""):
    """The FLOPs of a call as XLA makes it for a GPU, which cannot be compiled here."""
    proto = HloProto()
    instructions = proto.module.computations.add().instructions
    for number, sizes in enumerate((left, right, result), 1):
        shape = Shape(element_type=11, dimensions=sizes).SerializeToString()
        last = instructions.add(name=b"%d" % number, opcode=b"parameter", id=number, shape=shape)
    last.opcode, last.custom_call_target, last.backend_config = b"custom-call", target, config
    last.operand_ids.extend([1, 2])
    last.convolution.kernel_output_feature = 3
    return read_program(proto.SerializeToString()).instructions["3"].flops


def test_cudnn_has_the_forward_flops_for_both_gradients():
    x, kernel, y = (2, 9, 9, 4), (3, 3, 4, 16), (2, 7, 7, 16)
    assert {
        library_call(b"__cudnn$convBiasActivationForward", x, kernel, y),
        library_call(b"__cudnn$convBackwardInput", y, kernel, x),
        library_call(b"__cudnn$convBackwardFilter", x, y, kernel),
    } == {2 * (2 * 7 * 7 * 16) * (3 * 3 * 4)}


@pytest.mark.parametrize(("axis", "flops"), [(b"0", 2 * 5 * 7 * 3), (b"9", None)])
def test_cublas_names_the_axis_that_it_sums_over(axis, flops):
    config = b'{"dot_dimension_numbers":{"lhs_contracting_dimensions":["%b"]}}' % axis
    assert library_call(b"__cublas$lt$matmul", (3, 5), (3, 7), (5, 7), config) == flops


def test_a_computation_that_calls_itself_is_read_once():
    proto = HloProto()
    proto.module.computations.add(id=1).instructions.add(
        name=b"f", opcode=b"fusion", called_computation_ids=[1]
    )
    assert list(read_program(proto.SerializeToString()).instructions) == ["f"]


def test_a_timed_instruction_that_nothing_calls_keeps_a_node():
    proto = HloProto()
    for number, name in enumerate((b"body", b"orphan", b"entry"), 1):
        instructions = proto.module.computations.add(id=number).instructions
        last = instructions.add(name=name, opcode=b"add", id=number)
    last.opcode = b"call"
    last.called_computation_ids.extend([1, 2])
    program = read_program(proto.SerializeToString())
    orphan = program.instructions["orphan"]
    assert ProgramGraph(program, [orphan]).owners[orphan].instruction is orphan


def test_jax_runs_go_with_their_calls_by_order():
    markers = [event("train", n * 3, 2, step_num=n + 7) for n in (0, 1)]
    calls = [event("PjitFunction(<lambda>)", n * 3, 1) for n in (0, 1)]
    stats = {"hlo_op": "dot.1", "hlo_module": "jit__lambda"}
    runs = [event("dot.1", 10 + n * 20, 15 + n, run_id=n + 1, **stats) for n in (0, 1)]
    snapshot = measure(xspace({"/host:CPU": {"t": [*markers, *calls], "pool": runs}}))
    assert [step.name for step in snapshot.steps] == ["train 7", "train 8"]
    assert snapshot.ops[0].timing.step_self_us.tolist() == [15, 16]


def test_marked_steps_on_a_tpu_have_the_runs_that_they_asked_for():
    host = [
        e
        for n in (0, 1)
        for e in (event("train", n * 3, 2, step_num=n), event("PjitFunction(f)", n * 3, 1))
    ]
    core = {
        "XLA Modules": [event("jit_f(5)", 10 + n * 100, 90) for n in (0, 1)],
        "XLA Ops": [
            Event("%copy-done.1 = f32[] copy-done()", 10 + n * 100, 50 + n, {}, {}) for n in (0, 1)
        ],
    }
    (op,) = measure(xspace({"/host:CPU": {"t": host}, "/device:TPU:0": core})).ops
    assert (op.type, op.timing.step_self_us.tolist()) == ("copy-done", [50, 51])


def test_handed_off_work_gets_the_time_in_which_nothing_else_ran():
    def instruction(name, start, duration):
        return event(name, start, duration, hlo_op=name, hlo_module="m")

    lines = {
        "t": [instruction("conv", 0, 5), instruction("add", 5, 100)],
        "pool": [event("end: conv", 905, 0)],
    }
    ops = measure(xspace({"/host:CPU": lines})).ops_by_name
    assert (ops["conv"].timing.total_us, ops["conv"].timing.self_us) == (905, 805)
    assert ops["add"].timing.self_us == 100
