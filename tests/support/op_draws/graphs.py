"""A draw as a node of a graph."""

import numpy as np

from graphkiln.ir.attributes import bytes_to_text
from support.graph_builder import element, shape_attr


def _attribute(value):
    if isinstance(value, list):
        return tuple(shape_attr(item) if isinstance(item, list) else _attribute(item) for item in value)
    if isinstance(value, bytes):
        return bytes_to_text(value)
    return element(value) if isinstance(value, np.dtype) else value


def add_draw(graph, op_type, operands, attrs, tensor):
    """The node's results. `tensor` makes one operand."""

    def made(operand):
        return [made(item) for item in operand] if isinstance(operand, list) else tensor(operand)

    renamed = {"squeeze_dims" if op_type == "Squeeze" else name: _attribute(value) for name, value in attrs.items()}
    results = graph.op(op_type, *map(made, operands), **renamed)
    return results if isinstance(results, list) else [results]
