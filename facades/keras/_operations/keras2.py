"""The layers that Keras 2 makes of TensorFlow's functions, and those that `gk.ops` makes of a `KerasTensor`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Self

import numpy as np
from google.protobuf import json_format

from graphkiln._formats.schema import message_class
from graphkiln._spec import UsageError
from graphkiln._tracing.dispatch import apply_all
from graphkiln._tracing.errors import misuse
from graphkiln.dialects.tf.assembly import required_signature
from graphkiln.frontend.tensorflow.attributes import read_attributes
from graphkiln.keras._core.lookup import custom, missing
from graphkiln.keras._core.structures import flat, is_composite, only
from graphkiln.keras._core.symbolic import KerasTensor, Node, keras_tensors_in
from graphkiln.keras._operations import tensorflow_functions as tf
from graphkiln.keras._operations.keras3 import FUNCTIONS
from graphkiln.keras._operations.table import FunctionNode

_ON_ELEMENTS = {
    "Abs": "absolute", "Add": "add", "AddV2": "add", "Cos": "cos", "Equal": "equal", "Erf": "erf", "Exp": "exp",
    "Floor": "floor", "Greater": "greater", "GreaterEqual": "greater_equal", "Identity": "copy", "Less": "less",
    "LessEqual": "less_equal", "Log": "log", "LogicalAnd": "logical_and", "LogicalNot": "logical_not",
    "LogicalOr": "logical_or", "Maximum": "maximum", "Minimum": "minimum", "Mul": "multiply", "Neg": "negative",
    "NotEqual": "not_equal", "Pow": "power", "RealDiv": "true_divide", "Relu": "relu", "Relu6": "relu6",
    "Rsqrt": "rsqrt", "SelectV2": "where", "Sigmoid": "sigmoid", "Sin": "sin", "Softplus": "softplus", "Sqrt": "sqrt",
    "Square": "square", "Sub": "subtract", "Tanh": "tanh",
}  # fmt: skip
"""TensorFlow's ops that need no attribute, and the functions of `keras.ops` that do the same."""

_SAME_NAMES = """
    add subtract multiply divide maximum minimum negative abs square sqrt rsqrt exp log log1p sin cos tanh sigmoid erf
    floor ceil round sign equal not_equal less less_equal greater greater_equal logical_and logical_or logical_not
    reshape expand_dims squeeze transpose stack unstack tile cast where stop_gradient nn.relu nn.relu6 nn.elu nn.selu
    nn.leaky_relu nn.gelu nn.silu softplus linalg.matmul
"""
_IN_KERAS_3 = {tf.FUNCTIONS[name]: name.rpartition(".")[2] for name in _SAME_NAMES.split()}
_IN_KERAS_3 |= {tf.FUNCTIONS[f"reduce_{name}"]: name for name in ("sum", "mean", "max", "min", "prod", "any", "all")}
_IN_KERAS_3 |= {
    tf.FUNCTIONS[name]: other
    for name, other in {
        "truediv": "true_divide", "pow": "power", "concat": "concatenate", "clip_by_value": "clip", "identity": "copy",
        "nn.softmax": "softmax", "__operators__.getitem": "get_item", "split": "split",
    }.items()
}  # fmt: skip
"""The functions of `keras.ops` that take the same arguments in the same order."""


def _same_node(layer: FunctionNode, node: Node, name: str | None, *args: Any) -> Node | None:
    """A call of this function of `keras.ops`, if it has the same shapes and dtypes, and a config that is plain."""
    try:
        other: Node = flat(FUNCTIONS[name](*args))[0]._node if name else node
    except UsageError:
        return None
    if other is node or other.kwargs or [y.type_spec for y in other.outputs] != [y.type_spec for y in node.outputs]:
        return None
    other.layer.name = layer.name
    return other


class TFOpLambda(FunctionNode):
    """One call of a function of TensorFlow. `custom_objects` may have the function under its name."""

    function: str

    def _prepare(self) -> None:
        self._supplied = custom(self.function)
        self._function: Any = self._supplied or tf.FUNCTIONS.get(self.function)
        if self._function is None:
            raise missing({self.function: "a function of TensorFlow"})

    def _stem(self) -> str:
        return f"tf.{self.function}"

    def call(self, *args: Any, **kwargs: Any) -> Any:
        if self._supplied:
            return self._supplied(*args, **{key: value for key, value in kwargs.items() if key != "name"})
        return tf.call(self._function, args, kwargs)

    def _saved_as(self, node: Node) -> Node | None:
        if (name := _IN_KERAS_3.get(self._function)) is None:
            return None
        (given := tf.bound(self._function, node.args, node.kwargs)).apply_defaults()
        values, defaults = list(given.args), [p.default for p in given.signature.parameters.values()]
        count = len(FUNCTIONS[name].__signature__.parameters)
        if any(value != default for value, default in zip(values[count:], defaults[count:])):
            return None
        if name == "get_item":
            values[1] = tf.as_index(values[1])
            if any(isinstance(item, slice) and any(True for _ in keras_tensors_in(item)) for item in flat(values[1])):
                return None
        elif name == "softmax" and values[1] is None:
            values[1] = -1
        elif name == "split" and not isinstance(values[1], int):
            return None
        elif name in _ON_ELEMENTS.values() or name == "matmul":
            values = [_as_constant(value, node) if isinstance(value, list) else value for value in values]
        return _same_node(self, node, name, *values[:count])


def _as_constant(items: list[Any], node: Node) -> Any:
    """Keras 3 takes a list for several arguments."""
    return items if any(True for _ in keras_tensors_in(items)) else np.array(items, node.inputs[-1].dtype)


class SlicingOpLambda(TFOpLambda):
    pass


def _known(table: Any, name: str) -> None:
    if name not in table and custom(name) is None:
        raise missing({name: "a part of TensorFlow's sparse or ragged tensors"})


class InstanceProperty(FunctionNode):
    attr_name: str

    def _prepare(self) -> None:
        _known(tf.PROPERTIES, self.attr_name)
        self._supplied = custom(self.attr_name)

    def call(self, x: Any) -> Any:
        if not is_composite(x):
            raise misuse(f"only a sparse or ragged tensor has '{self.attr_name}'")
        return self._supplied(x) if self._supplied else getattr(x, self.attr_name)


class InstanceMethod(FunctionNode):
    attr_name: str

    def _prepare(self) -> None:
        _known(tf.METHODS, self.attr_name)
        self._supplied = custom(self.attr_name)

    def call(self, x: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if self._supplied:
            return self._supplied(x, *args, **kwargs or {})
        return tf.call(tf.METHODS[self.attr_name], [x, *args], kwargs or {})


class ClassMethod(FunctionNode):
    cls_symbol: str
    method_name: str

    def _prepare(self) -> None:
        self._symbol = f"{self.cls_symbol}.{self.method_name}"
        _known(tf.CLASS_METHODS, self._symbol)
        self._supplied = custom(self._symbol)

    def call(self, args: Sequence[Any], kwargs: Any = None) -> Any:
        if self._supplied:
            return self._supplied(*args, **kwargs or {})
        return tf.call(tf.CLASS_METHODS[self._symbol], args, kwargs or {})


class TensorFlowOpLayer(FunctionNode):
    """One op, as TensorFlow 2.0 to 2.3 saved it. `constants` are the inputs that no layer gives, by position."""

    node_def: Any
    constants: Any = None

    _PREFIX = "tf_op_layer_"

    def _prepare(self) -> None:
        try:
            node = json_format.ParseDict(self.node_def, message_class("NodeDef")(), ignore_unknown_fields=True)
        except (json_format.ParseError, TypeError) as error:
            raise misuse(f"its node_def cannot be read: {error}") from None
        self._op_type, self._supplied = node.op, custom(node.op)
        if node.op not in tf.RAW_OPS and self._supplied is None:
            raise missing({node.op: "an op of TensorFlow"})
        self._attrs = {name: value for name, value in read_attributes(node.attr, {}).items() if name[:1] != "_"}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        return cls(**{**config, "name": cls._PREFIX + config["name"].removeprefix(cls._PREFIX)})

    def _operands(self, inputs: Any) -> list[Any]:
        operands = flat(inputs)
        for position, value in sorted((int(key), value) for key, value in (self.constants or {}).items()):
            operands.insert(position, value)
        return operands

    def call(self, inputs: Any) -> Any:
        operands = self._operands(inputs)
        if self._supplied:
            return self._supplied(*operands, **self._attrs)
        signature = required_signature(self._op_type)
        attrs = signature.defaults | self._attrs
        counts = [argument.count(attrs) for argument in signature.inputs]
        if sum(counts) != len(operands):
            raise misuse(f"the op {self._op_type} takes {sum(counts)} tensors, got {len(operands)}")
        rest = iter(operands)
        groups = [[next(rest) for _ in range(count)] for count in counts]
        grouped = (group if argument.length_attr else group[0] for argument, group in zip(signature.inputs, groups))
        known = {name: value for name, value in self._attrs.items() if name in signature.attrs}
        return only(apply_all(self._op_type, *grouped, **known))

    def _saved_as(self, node: Node) -> Node | None:
        operands = [_as_constant(x, node) if isinstance(x, list) else x for x in self._operands(node.args[0])]
        return _same_node(self, node, None if self._supplied else _ON_ELEMENTS.get(self._op_type), *operands)


class AppliedOp(FunctionNode, listed=False):
    """One op that a function of `gk.ops` has applied to a `KerasTensor`."""

    _is_operation = True

    def __init__(self, op_type: str, function: Callable[..., Sequence[Any]]) -> None:
        self._op_type, self._function = op_type, function
        super().__init__()

    def _stem(self) -> str:
        return f"tf.{self._op_type}"

    def call(self, *operands: Any) -> Any:
        return list(self._function(*operands))

    def _saved_as(self, node: Node) -> Node | None:
        return _same_node(self, node, _ON_ELEMENTS.get(self._op_type), *node.args)

    def _entry(self) -> dict[str, Any]:
        raise misuse(
            f"a Keras file cannot hold the op {self._op_type}, which gk.ops has applied to a KerasTensor; use "
            "gk.keras.ops or a layer in its place, or write a SavedModel with `export`"
        )

    @staticmethod
    def run(compute: Any, operands: Sequence[Any], key: Hashable, again: Callable[..., Sequence[Any]]) -> list[Any]:
        """As a `Tape` does."""
        return list(AppliedOp(key[0] if isinstance(key, tuple) else "function", again)(*operands))


KerasTensor.tape = AppliedOp
