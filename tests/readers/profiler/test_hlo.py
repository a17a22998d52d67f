from tb_opgraph.frameworks.xla.jax.names import framework_op
from tb_opgraph.readers.profiler.hlo import Programs
from tests.support.profiles import hlo_module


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


def test_jax_names():
    name = "jit(step)/jit(main)/transpose(jvp(Net))/jit(relu)/dot_general[dims=((1,), (0,))]"
    assert framework_op(name) == ("transpose(jvp(Net))/dot_general", "dot_general")
