"""The names that XLA's programs and ops get when JAX compiles them."""

import re

from tb_opgraph.model.program import NamedOp

# The profiler's event for the call of a compiled function.
JAX_CALL = re.compile(r"(?:PjitFunction|JaxCompiledFunction|JaxPmapFunction)\((.*)\)")
_PROGRAM_PREFIXES = ("jit_", "pjit_", "pmap_")
COMPILED = r"(?:p?jit|pmap|xla_computation)"
_WRAPPER = re.compile(rf"(?:^|(?<=/)){COMPILED}\([^/]*\)/")
# The code for random keys names its caller as if it were a scope: "jit(_threefry_split)/step/add".
_CALLER_AS_SCOPE = re.compile(r"(jit\(_threefry\w*\)+)/(?!while/)[^/]+(?=/)")
# Older versions add a primitive's parameters: "dot_general[dimension_numbers=...]".
_PARAMETERS = re.compile(r"\[\s*\w+=.*", re.DOTALL)


def is_jax_program(name: str) -> bool:
    return name.startswith(_PROGRAM_PREFIXES)


def function_key(name: str) -> str:
    """Equal to the key of the program that it compiles to: "<lambda>" becomes "jit__lambda"."""
    # One that was compiled ahead of time is called as "jit(f)".
    return re.sub(r"\bp?jit\(|[\W_]", "", name)


def program_key(name: str) -> str:
    return function_key(name.partition("_")[2])


def framework_op(name: str, op_type: str = "") -> NamedOp:
    """A JAX op goes without its "jit(f)/", and its type is the last part."""
    if not _WRAPPER.match(name):
        return NamedOp(name, op_type)
    name = _CALLER_AS_SCOPE.sub(r"\1", name)
    path, slash, primitive = _PARAMETERS.sub("", _WRAPPER.sub("", name)).rpartition("/")
    return NamedOp(path + slash + primitive, primitive)


def is_backward_name(name: str) -> bool:
    return "transpose(" in name
