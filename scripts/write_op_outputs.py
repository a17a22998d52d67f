"""Rewrite tb_opgraph/readers/op_outputs.json from the installed TensorFlow's op registry.

Viewing has no TensorFlow, yet needs each op type's outputs: to give their dtypes, and because
a function body names an input by its output's name where a graph gives an index.
"""

import json
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session

TABLE = Path(__file__).resolve().parents[1] / "tb_opgraph" / "readers" / "op_outputs.json"


def describe(output: Any) -> str:
    """`name:dtype`, `name:@type_attr` or `name:*type_list_attr`, then `:count_attr` for a list."""
    if output.type_list_attr:
        return f"{output.name}:*{output.type_list_attr}"
    dtype = f"@{output.type_attr}" if output.type_attr else tf.as_dtype(output.type).name
    return ":".join(filter(None, [output.name, dtype, output.number_attr]))


def main() -> None:
    registry = op_def_pb2.OpList.FromString(
        pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    )
    table = {op.name: " ".join(map(describe, op.output_arg)) for op in registry.op}
    TABLE.write_text(json.dumps(table, indent=0, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
