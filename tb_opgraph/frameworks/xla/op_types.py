"""The neutral kind of a JAX primitive."""

from tb_opgraph.model.kinds import OpKind


def kind_of(op_type: str) -> OpKind:
    if op_type == "XlaInstruction":
        return "instruction"
    if op_type == "Dataset":
        return "data_source"
    return "copy" if op_type.lower().startswith("memcpy") else "compute"
