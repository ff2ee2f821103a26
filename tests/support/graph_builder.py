"""Builds GraphDefs without TensorFlow, for tests that name their tensors."""

from dataclasses import dataclass

import numpy as np

from graphkiln._formats.schema import message_class
from graphkiln._spec import element_type
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.signatures import signature_of
from graphkiln.frontend.tensorflow.attributes import write_attributes
from graphkiln.ir import DYNAMIC, DType, FunctionRef, PartialShape


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: DType

    @property
    def node(self):
        return self.name.partition(":")[0]


def element(dtype):
    return element_type(dtype)


def shape_attr(shape):
    return PartialShape(None if shape is None else tuple(DYNAMIC if n is None else n for n in shape))


class Graph:
    """`op` gives a `Tensor`, a list of them, or the node's name if it has no results."""

    def __init__(self, parent=None, nodes=None):
        self.proto = parent.proto if parent else message_class("GraphDef")()
        self.proto.versions.producer = 1000
        self._nodes = self.proto.node if nodes is None else nodes
        self._in_function = parent is not None
        self.py_funcs = parent.py_funcs if parent else {}

    def op(self, op_type, *inputs, name=None, after=(), device="", **attrs):
        """A list argument is given as a list. Type attributes that follow from the inputs may be left out."""
        signature = signature_of(op_type)
        flat = []
        for argument, given in zip(signature.inputs, inputs, strict=True):
            tensors = given if isinstance(given, list) else [given]
            flat += tensors
            if argument.type_list_attr:
                attrs.setdefault(argument.type_list_attr, tuple(tensor.dtype for tensor in tensors))
            elif argument.type_attr and tensors:
                attrs.setdefault(argument.type_attr, tensors[0].dtype)
            if argument.number_attr:
                attrs[argument.number_attr] = len(tensors)
        name = self.node(op_type, flat, name=name, after=after, device=device, **attrs)
        results = []
        for output in signature.outputs:
            for position, dtype in enumerate(output.dtypes(signature.defaults | attrs)):
                port = f"{output.name}:{position}" if self._in_function else len(results)
                results.append(Tensor(f"{name}:{port}", dtype))
        return results[0] if len(results) == 1 else results or name

    def node(self, op_type, inputs, name=None, after=(), device="", **attrs):
        node = self._nodes.add(name=name or f"{op_type}_{len(self._nodes)}", op=op_type, device=device)
        node.input.extend([tensor.name for tensor in inputs] + [f"^{getattr(n, 'node', n)}" for n in after])
        write_attributes(node.attr, attrs)
        if op_type == "Const" and isinstance(dtype := attrs.get("dtype"), DType) and dtype != dtype.plain:
            node.attr["value"].tensor.dtype = dtypes.to_number(dtype)
        return node.name

    def placeholder(self, name, shape=None, dtype=np.float32):
        return self.op("Placeholder", name=name, dtype=element(dtype), shape=shape_attr(shape))

    def const(self, value, dtype=np.float32, **options):
        array = np.array(value, dtype)
        plain = array[array.dtype.names[0]] if array.dtype.names else array  # as TensorFlow has quantised types
        return self.op("Const", value=plain, dtype=element(array.dtype), **options)

    def function(self, name, argument_dtypes, build):
        """`build(graph, *arguments)` gives the results."""
        proto = self.proto.library.function.add()
        proto.signature.name = name
        arguments = [Tensor(f"arg{i}", element(dtype)) for i, dtype in enumerate(argument_dtypes)]
        for argument in arguments:
            proto.signature.input_arg.add(name=argument.name, type=dtypes.to_number(argument.dtype))
        results = build(Graph(self, proto.node_def), *arguments)
        for i, result in enumerate(results if isinstance(results, list) else [results]):
            proto.signature.output_arg.add(name=f"out{i}", type=dtypes.to_number(result.dtype))
            proto.ret[f"out{i}"] = result.name
        proto.signature.is_stateful = any(signature_of(node.op).stateful for node in proto.node_def)
        return FunctionRef(name)

    def py_func(self, function, inputs, result_dtypes, op_type="PyFunc", **options):
        token = f"callback_{len(self.py_funcs)}"
        self.py_funcs[token] = function
        return self.op(op_type, inputs, token=token, Tout=tuple(map(element, result_dtypes)), **options)

    def resource_variable(self, name, value, dtype=np.float32, shape=...):
        """The handle. The node `<name>/init` assigns `value`."""
        initial = self.const(value, dtype)
        shape = shape_attr(np.shape(value) if shape is ... else shape)
        handle = self.op("VarHandleOp", name=name, shared_name=name, dtype=initial.dtype, shape=shape)
        self.op("AssignVariableOp", handle, initial, name=f"{name}/init")
        return handle

    def read(self, handle, dtype=np.float32, **options):
        return self.op("ReadVariableOp", handle, dtype=element(dtype), **options)

    def ref_variable(self, name, value, dtype=np.float32):
        initial = self.const(value, dtype)
        variable = self.op("VariableV2", name=name, dtype=initial.dtype, shape=shape_attr(np.shape(value)))
        self.op("Assign", variable, initial, name=f"{name}/init")
        return variable

    def batch_function(self, build, inputs, captured=(), result_dtypes=(np.float32,), **options):
        tensors = [*inputs, *captured]
        body = self.function(f"body_{len(self.proto.library.function)}", [t.dtype for t in tensors], build)
        options = {"num_batch_threads": 1, "max_batch_size": 10, "batch_timeout_micros": 0} | options
        results = tuple(map(element, result_dtypes))
        return self.op("BatchFunction", list(inputs), list(captured), f=body, Tout=results, **options)

    def batch(self, inputs, **options):
        defaults = {"num_batch_threads": 1, "max_batch_size": 10, "batch_timeout_micros": 0, "grad_timeout_micros": 0}
        return self.op("Batch", inputs, **(defaults | options))


def endless_loop():
    """Its output `y` never comes unless its input `x` is 0."""
    g = Graph()
    cond = g.function("cond", [np.int32], lambda f, x: f.op("NotEqual", x, f.const(0, np.int32)))
    body = g.function("body", [np.int32], lambda f, x: f.op("Neg", x))
    g.op("Identity", g.op("While", [g.placeholder("x", [], np.int32)], cond=cond, body=body), name="y")
    return g
