"""Convert frozen graphs for ONNX Runtime: to_onnx.py CASE_DIR OUT.onnx [CASE_DIR OUT.onnx ...]"""

import os
from pathlib import Path

# Otherwise tf2onnx copies the weights before each of its passes, and a 200 MB model exhausts memory.
os.environ["TF2ONNX_CATCH_ERRORS"] = "FALSE"

import numpy as np
import tensorflow as tf
import tf2onnx
from converting import convert_each
from engines import Case
from tf2onnx.graph import Graph, Node
from tf2onnx.handler import tf_op


@tf_op("Erfc")
class Erfc:
    """TensorFlow writes GELU with Erfc, which tf2onnx lacks."""

    @classmethod
    def version_9(cls, graph: Graph, node: Node, **_: object) -> None:
        one = graph.make_const(f"{node.name}/one", np.float32(1).reshape(()))
        erf = graph.make_node("Erf", node.input)
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


def convert(case: Case, target: Path, _mode: str) -> None:
    graph_def = tf.compat.v1.GraphDef.FromString(case.model.read_bytes())
    shapes = {name: array.shape for name, array in case.feeds.items()}
    for node in graph_def.node:
        # Old graphs write an unknown shape as a scalar's, which tf2onnx takes at its word.
        if node.op == "Placeholder" and shapes.get(f"{node.name}:0") and not node.attr["shape"].shape.dim:
            node.attr["shape"].shape.CopyFrom(tf.TensorShape(shapes[f"{node.name}:0"]).as_proto())
    model, _ = tf2onnx.convert.from_graph_def(graph_def, input_names=case.inputs, output_names=case.outputs, opset=18)
    target.write_bytes(model.SerializeToString())


if __name__ == "__main__":
    convert_each(convert, __doc__, ["f32"])
