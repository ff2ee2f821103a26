"""Turns reads of variables into constants. It needs their values, so the driver calls it rather than a pipeline."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from graphkiln.dialects.tf.dtypes import as_declared
from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.dialects.tf.specialization import constant_op
from graphkiln.dialects.tf.variables import MAY_RESHAPE, VariableKey, key_of
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Module, Operation

_READS = ("ReadVariableOp", "VarIsInitializedOp")


def handles_by_variable(module: Module) -> dict[VariableKey, list[Operation]]:
    handles: dict[VariableKey, list[Operation]] = {}
    for op in module.walk():
        if op_type_of(op) == "VarHandleOp":
            handles.setdefault(key_of(op), []).append(op)
    return handles


def is_read_only(handles: Iterable[Operation]) -> bool:
    """Whether these are only read through. A handle that goes anywhere else could be written through."""
    return all(op_type_of(user) in _READS for handle in handles for user in handle.result.users)


def freeze_variables(handles: Mapping[VariableKey, list[Operation]], values: Mapping[VariableKey, Array]) -> None:
    """Replace the reads of these variables, which must be read-only, by their values."""
    for key, value in values.items():
        for handle in handles[key]:
            for read in list(handle.result.users):
                constant = constant_op(value if op_type_of(read) == "ReadVariableOp" else np.array(True))
                constant.result.type = as_declared(constant.result.type, read.result.type)
                # A read of the wrong type stays, to fail when it runs.
                if read.parent is not None and constant.result.dtype == read.result.dtype:
                    constant.location = handle.location
                    read.replace_with(read.parent.insert(constant, read).results)
            if not handle.result.users:
                handle.erase()


def distrust_shapes(handles: Mapping[VariableKey, list[Operation]], keys: Iterable[VariableKey]) -> None:
    """Make reads of these variables accept any shape."""
    for key in keys:
        for handle in handles.get(key, ()):
            handle.attrs[MAY_RESHAPE] = True
