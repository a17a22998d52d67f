import pytest
from hypothesis import given
from hypothesis import strategies as st

from tb_opgraph.frameworks.xla.jax.names import UniqueNames, argument_path, scope_of
from tb_opgraph.frameworks.xla.jax.sources import source_of
from tb_opgraph.model.capture import Source
from tb_opgraph.model.program import StackFrame
from tb_opgraph.readers.xla.names import framework_op


def test_an_op_goes_without_its_wrappers_and_parameters():
    name = "jit(step)/jit(main)/transpose(jvp(Net))/a[0]/jit(relu)/dot_general[dims=((1,), (0,))]"
    assert framework_op(name) == ("transpose(jvp(Net))/a[0]/dot_general", "dot_general")
    assert framework_op("jit(step)/jvp(jit(_threefry_split))/step/add").name.count("step") == 0


@pytest.mark.parametrize(
    ("name", "scope"),
    [
        ("transpose(jvp(Net))/dense/dot_general", "Net/dense"),
        ("jvp()/add", None),
        ("transpose(jvp(jit(relu)))/select_n", None),
        ("jvp(att)/vmap(BTNH,BSNH->BNTS)/dot_general", "att"),
        ("while/body/closed_call/jvp(lstm)/while/body/closed_call/cell/tanh", "lstm/cell"),
        ("jvp()/while/body/eval_jaxpr/checkpoint/mlp/tanh", "mlp"),
        ("jvp(body)/cond/branch_1_fun/cond/add", "body/cond"),
        ("transpose(jvp(a))/b/jvp(a)/b/checkpoint/rematted_computation/c/mul", "a/b/c"),
        ("train/jvp(Block(3))/add", "train/Block(3)"),
    ],
)
def test_scopes(name, scope):
    assert scope_of(name) == scope


def test_an_arguments_path():
    assert argument_path("state.params['a.b'][0].mu") == ["state", "params", "a.b", "0", "mu"]
    assert argument_path("args[1]['w']") == ["args/1", "w"]


@given(st.lists(st.sampled_from(["add", "add_1", "add_2", "add_1_1", "mul"])))
def test_names_are_unique_whatever_they_look_like(wanted):
    names = UniqueNames()
    assert len({names.unique(name) for name in wanted}) == len(wanted)


def test_the_line_that_calls_the_compiled_function_is_no_source():
    loop = StackFrame("train.py", 9, "main")
    step = StackFrame("/env/site-packages/keras/trainer.py", 5, "Trainer.train_step", loop)
    layer = StackFrame("/env/site-packages/keras/dense.py", 7, "Dense.call", step)
    assert source_of(layer, "jit_train_step") is None
    own = StackFrame(layer.file, 7, "Dense.call", StackFrame("net.py", 3, "Net.call", step))
    assert source_of(own, "jit_train_step") == Source("net.py", 3, "call")
