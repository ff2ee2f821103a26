"""Makes operations of the tf dialect from their operands and the attributes that those do not imply."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.kinds import check_attribute_type, check_attributes, tf_kind
from graphkiln.dialects.tf.signatures import Signature
from graphkiln.dialects.tf.specialization import constant_op
from graphkiln.ir import limits
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError
from graphkiln.ir.location import UNKNOWN_LOCATION, Location
from graphkiln.ir.types import I32, DType, TensorType

Input: TypeAlias = "Value | Sequence[Value]"


def required_signature(op_type: str) -> Signature:
    signature = tf_kind(op_type).signature
    if signature is None:
        raise NotFoundError(f"Op type not registered '{op_type}'")
    return signature


def new_op(
    op_type: str, inputs: Sequence[Input], attrs: Mapping[str, Any], location: Location = UNKNOWN_LOCATION
) -> Operation:
    """A checked operation that is in no region. `inputs` has a list for each list input. Its results are unranked."""
    signature = required_signature(op_type)
    groups = [[group] if isinstance(group, Value) else list(group) for group in inputs]
    complete = dict(attrs)
    for argument, group in zip(signature.inputs, groups, strict=True):
        found = tuple(dtypes.element_of(value.type) for value in group)
        if argument.length_attr:
            complete.setdefault(argument.length_attr, found if argument.type_list_attr else len(found))
        if argument.type_attr and found:
            complete.setdefault(argument.type_attr, found[0])
    complete = signature.defaults | complete
    for name in complete.keys() & signature.attrs.keys():
        check_attribute_type(signature.attrs[name], complete[name])
    check_attributes(signature, complete)
    for argument, group in zip(signature.inputs, groups):
        expected = argument.dtypes(complete)
        if len(group) != len(expected):
            raise InvalidArgumentError(
                f"'{argument.name}' of {op_type} needs {len(expected)} tensors, got {len(group)}"
            )
        for value, dtype in zip(group, expected):
            if dtypes.element_of(value.type) != dtype:
                given, wanted = dtypes.python_name(dtypes.element_of(value.type)), dtypes.python_name(dtype)
                raise InvalidArgumentError(
                    f"Input '{argument.name}' of {op_type} has type {given} that does not match type {wanted}; "
                    "cast one of the operands"
                )
    for output in signature.outputs:
        if output.length_attr:
            limits.check("nodes", output.count(complete), f"{op_type} would have {{}} results")
    implied = signature.derivable(complete)
    stored = {name: value for name, value in complete.items() if name not in implied}
    types = [TensorType(None, dtype) for dtype in signature.output_dtypes(complete)]
    return Operation(tf_kind(op_type), [value for group in groups for value in group], types, stored, (), location)


class Assembler(Builder):
    """Builds TensorFlow ops by name."""

    def results(self, op_type: str, *inputs: Input, **attrs: Any) -> list[Value]:
        return self.region.insert(new_op(op_type, inputs, attrs, self.location), self.before).results

    def node(self, op_type: str, *inputs: Input, **attrs: Any) -> Value:
        return self.results(op_type, *inputs, **attrs)[0]

    def const(self, value: Any, dtype: DType = I32) -> Value:
        return self.region.insert(constant_op(np.asarray(value, dtype.numpy)), self.before).result

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.dtype == dtype else self.node("Cast", x, DstT=dtype)
