"""What an event on a host thread stands for. PyTorch says it by the event's name alone."""

import re
from enum import IntEnum

from tb_opgraph.model.capture import CALLBACK_SPAN, FETCH_SPAN, STEP_SPAN
from tb_opgraph.readers.pytorch.op_types import kind_of


class Role(IntEnum):
    OP = 0
    # The op that differentiates one forward op, such as `AddmmBackward0`.
    NODE = 1
    # A DataLoader hands out a batch. It is an op too, as a stage of tf.data is.
    LOADER = 2
    # An op that stands for a kernel of no op, as Triton's and those of a CUDA graph are.
    KERNEL = 3
    # The rest are spans around ops. This one holds a node, its hooks, and the sums of its results.
    ENGINE = 4
    MODULE = 5
    UPDATE = 6
    ZERO_GRAD = 7
    FETCH = 8
    # Other work of the framework's own, such as the guards of compiled code.
    DISPATCH = 9
    # The ops inside these two are not the step's: Dynamo runs ops on tensors that hold no data.
    COMPILE = 10
    CALLBACK = 11
    STEP = 12
    # The user's own, as from `record_function`.
    SPAN = 13
    IGNORED = 14


LAST_OP_ROLE = Role.KERNEL
MODULE_SPAN = "nn.Module: "
# Lightning's profiler: "[pl][module]torch.nn.modules.linear.Linear: encoder.0".
LIGHTNING_SPAN = "[pl][module]"

_SPANS = (
    (("ProfilerStep#", STEP_SPAN), Role.STEP),
    (("autograd::engine::evaluate_function",), Role.ENGINE),
    ((MODULE_SPAN, LIGHTNING_SPAN), Role.MODULE),
    (("enumerate(DataLoader)#",), Role.LOADER),
    (("Optimizer.step#",), Role.UPDATE),
    (("Optimizer.zero_grad#",), Role.ZERO_GRAD),
    ((FETCH_SPAN,), Role.FETCH),
    ((CALLBACK_SPAN,), Role.CALLBACK),
    (("Torch-Compiled Region", "TorchDynamo Cache Lookup"), Role.DISPATCH),
)
_COMPILING = re.compile(r"(dynamo|entire_(frame|backward)_compile|.* \(dynamo_timed\))")
_FRAMEWORK_SPAN = re.compile(
    r"opgraph_|DistributedDataParallel\.|detach_?$|## process_group|<backward "
    r"op>|_grad_sum|fallback_function|Pregraph |AOTDispatcher "
)
_NODE = re.compile(r"Backward\d*$|^torch::autograd::")
# The name holds a hash of the graph, which changes when it is compiled anew.
COMPILED_GRAPH = "## Call CompiledFxGraph"


def role_of(name: str, *, is_annotation: bool, is_numbered: bool) -> Role:
    """`is_numbered`: autograd gave it a sequence number.

    Until 2022 a trace filed the user's `record_function` spans with the ops. An op has a namespace
    (`aten::mm`), a number (a custom `autograd.Function`) or is one of Inductor's kernels.
    """
    for prefixes, role in _SPANS:
        if name.startswith(prefixes):
            return role
    if _COMPILING.fullmatch(name):
        return Role.COMPILE
    if name.startswith(COMPILED_GRAPH) or kind_of(name) == "collective":
        return Role.OP
    if is_annotation or not ("::" in name or is_numbered or "_fused_" in name):
        return Role.IGNORED if _FRAMEWORK_SPAN.match(name) else Role.SPAN
    return Role.NODE if _NODE.search(name) else Role.OP


def type_of(name: str) -> str:
    return "CompiledFxGraph" if name.startswith(COMPILED_GRAPH) else name
