"""Resource variables. The host holds their values, and every update of one is computed in primitives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.control import HOST_CALL
from graphkiln.dialects.prim.idioms import flattened, for_each, within
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.lowering.cells import Cell
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import is_ranked, of_extents, of_ranks, shapes_of
from graphkiln.dialects.tf.ops.arrays.gathers import element_name, flat_rows, merged_rows
from graphkiln.dialects.tf.ops.arrays.scatters import scatter_rows
from graphkiln.dialects.tf.ops.arrays.slicing import strided_slice_update
from graphkiln.dialects.tf.ops.common import unknown_extents
from graphkiln.dialects.tf.variables import IS_LOCAL, MAY_RESHAPE, key_of
from graphkiln.ir import dims
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import UnknownRank, Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.errors import OutOfRangeError, UnimplementedError
from graphkiln.ir.types import BOOL, I64, DType, TensorType


@lowers("VarHandleOp")
def var_handle(b: TfBuilder, *, dtype: DType, shape: PartialShape) -> Value:
    if dtype == dtypes.VARIANT:
        raise UnimplementedError("variables that hold variants are not supported")
    if b.op.attrs.get(IS_LOCAL):
        if (handle := b.recall(key_of(b.op))) is None:
            b.remember(key_of(b.op), handle := b.cells.make_handle(Cell(b.op.attrs)))
        local: Value = handle
        return local
    attrs = {"variables": (tuple(key_of(b.op)),), "shape": shape, "may_reshape": bool(b.op.attrs.get(MAY_RESHAPE))}
    return b.host("variable_handle", [], [TensorType((), dtypes.RESOURCE)], **attrs)[0]


def _declaration(handle: Value) -> dict[str, Any]:
    """The attributes of the call that made the handle; empty if only run time tells which variable it is."""
    op = handle.defined_by(HOST_CALL)
    return op.attrs if op is not None and op.attrs["handler"] == "variable_handle" else {}


def _trusted_shape(handle: Value) -> Shape | None:
    declared = _declaration(handle)
    return declared["shape"].dims if declared and not declared["may_reshape"] else None


def _access(
    b: TfBuilder, handler: str, handles: Sequence[Value], values: Sequence[Value], types: Sequence[TensorType],
    **attrs: Any,
) -> list[Value]:  # fmt: skip
    """A host call about these variables. It names them in `variables` if it can, and else takes their handles."""
    if all(map(_declaration, handles)):
        names = tuple(_declaration(handle)["variables"][0] for handle in handles)
        return b.host(handler, values, types, variables=names, **attrs)
    return b.host(handler, [*handles, *values], types, handles=len(handles), **attrs)


@lowers("ReadVariableOp")
def read_variable(b: TfBuilder, handle: Value, *, dtype: DType) -> Value:
    if b.cells.is_handle(handle):
        return b.cells.read(b.cells.named_by(handle))
    type_ = TensorType(_trusted_shape(handle), dtype)
    return _access(b, "read_variable", [handle], [], [type_], lends="read_only")[0]


@lowers("VarIsInitializedOp")
def is_initialized(b: TfBuilder, handle: Value) -> Value:
    if b.cells.is_handle(handle):
        return b.constant(True)
    return _access(b, "variable_is_initialized", [handle], [], [TensorType((), BOOL)])[0]


@lowers("AssignVariableOp")
def assign_variable(b: TfBuilder, handle: Value, value: Value, *, validate_shape: bool) -> None:
    if b.cells.is_handle(handle):
        return _assign_local(b, handle, value)
    declared = _declaration(handle).get("shape", PartialShape(None))
    _access(b, "assign_variable", [handle], [value], [], shape=declared, validate_shape=validate_shape)
    return None


def _assign_local(b: TfBuilder, handle: Value, value: Value) -> None:
    cell = b.cells.named_by(handle)
    shape = cell.attrs["shape"].dims
    if not cell.attrs.get(MAY_RESHAPE):
        value = b.require_shape(value, shape, "the value assigned must have the variable's shape, ", shape)
    b.cells.write(cell, value)


@lowers("DestroyResourceOp")
def destroy_resource(b: TfBuilder, handle: Value, *, ignore_lookup_error: bool) -> None:
    _access(b, "destroy_variable", [handle], [], [], must_exist=not ignore_lookup_error)


@lowers("DisableCopyOnRead")
def disable_copy_on_read(b: TfBuilder, handle: Value) -> None:
    """A hint about TensorFlow's buffers."""


def update_variables(
    b: TfBuilder, handles: Sequence[Value], dtype: DType, rank: int, compute: Callable[..., Sequence[Value]],
    further: Sequence[TensorType] = (),
) -> list[Value]:  # fmt: skip
    """Replace the variables' values by `compute(*values)`, atomically. Gives the `further` results of `compute`.

    A target that borrows the variables changes them in place, while others wait. One that copies them tries again if
    another thread wrote in between.
    `rank` is for variables that declare none.
    """
    if any(map(b.cells.is_handle, handles)):
        results = compute(*(read_variable(b, handle, dtype=dtype) for handle in handles))
        for handle, value in zip(handles, results):
            assign_variable(b, handle, value, validate_shape=False)
        return list(results[len(handles) :])
    shapes = [_trusted_shape(handle) for handle in handles]
    types = [TensorType(unknown_extents(rank) if shape is None else shape, dtype) for shape in shapes]

    def attempt(_: list[Value]) -> list[Value]:
        given = [*types, TensorType((len(handles),), I64)]
        *values, versions = _access(b, "begin_update", handles, [], given, lends="writable")
        results = compute(*values)
        written = [versions, *results[: len(handles)]]
        succeeded = _access(b, "commit_update", handles, written, [TensorType((), BOOL)])
        return [*succeeded, *results[len(handles) :]]

    start = [b.constant(False), *map(b.any_value, further)]
    return b.while_loop(start, lambda state: b.not_(state[0]), attempt)[1:]


@lowers("AssignAddVariableOp", scalar=scalars.ADD)
@lowers("AssignSubVariableOp", scalar=scalars.SUB)
def assign_combined(b: TfBuilder, handle: Value, delta: Value, *, scalar: scalars.Scalar) -> None:
    def compute(value: Value) -> list[Value]:
        clash = ("Cannot update variable with shape ", value.shape, " using a Tensor with shape ", delta.shape)
        return [b.apply(scalar, *b.require_same_shape([value, delta], *clash, ", shapes must be equal."))]

    update_variables(b, [handle], delta.dtype, delta.rank, compute)


@lowers("ResourceCountUpTo")
def count_up_to(b: TfBuilder, handle: Value, *, limit: int, T: DType) -> list[Value]:
    def compute(count: Value) -> list[Value]:
        b.check(b.lt(b.require_rank(count, 0), limit), f"Reached limit of {limit}", error=OutOfRangeError)
        return [b.add(count, 1), count]

    return update_variables(b, [handle], T, 0, compute, [TensorType((), T)])


def _divided_rows(b: TfBuilder, table: Value, rows: Value, updates: Value) -> Value:
    """One row at a time, since no scatter divides."""
    flat = flattened(b, rows)
    updates = b.reshape(updates, (*flat.shape, *table.shape[1:]))
    if updates.dtype.is_integer:
        b.check(b.ne(updates, 0), "updates must not contain 0")

    def divide(position: Dim, table: Value) -> list[Value]:
        row, divisor = (b.slice_axis(x, 0, position, 1) for x in (flat, updates))
        return [b.scatter(table, row, b.div(b.gather(table, row), divisor))]

    return for_each(b, flat.shape[0], [table], divide)[0]


def _rank_to_update(b: TfBuilder, handle: Value, from_operands: int | None) -> int:
    shape = b.cells.named_by(handle).attrs["shape"].dims if b.cells.is_handle(handle) else _trusted_shape(handle)
    if shape is not None:
        return len(shape)
    if from_operands is None:
        raise UnimplementedError("this update needs a variable whose rank is declared")
    return from_operands


@lowers("ResourceScatterUpdate", combine="assign")
@lowers("ResourceScatterAdd", combine="add")
@lowers("ResourceScatterSub", combine="sub")
@lowers("ResourceScatterMul", combine="mul")
@lowers("ResourceScatterDiv", combine="div")
@lowers("ResourceScatterMin", combine="min")
@lowers("ResourceScatterMax", combine="max")
def scatter(b: TfBuilder, handle: Value, indices: Value, updates: Value, *, combine: str) -> None:
    def compute(table: Value) -> list[Value]:
        shape = indices.shape + b.require_rank(table, at_least=1, what="params").shape[1:]
        rule = "Must have updates.shape = indices.shape + params.shape[1:] or updates.shape = [], got updates.shape "
        rows = b.require_shape(updates, shape, rule, updates.shape) if updates.rank else b.broadcast(updates, shape)
        name = element_name(b, "indices", indices.shape)
        b.check(within(b, indices, table.shape[0]), *name, " = ", indices, " is not in [0, ", table.shape[0], ")")
        if combine == "div":
            return [_divided_rows(b, table, indices, rows)]
        return [scatter_rows(b, table, indices, rows, combine)]

    rank = updates.rank - indices.rank + 1
    update_variables(b, [handle], updates.dtype, _rank_to_update(b, handle, rank if updates.rank else None), compute)


@lowers("ResourceScatterNdUpdate", combine="assign")
@lowers("ResourceScatterNdAdd", combine="add")
@lowers("ResourceScatterNdSub", combine="sub")
@lowers("ResourceScatterNdMin", combine="min")
@lowers("ResourceScatterNdMax", combine="max")
def scatter_nd(
    b: TfBuilder, handle: Value, indices: Value, updates: Value, *, combine: str, bad_indices_policy: str = ""
) -> None:
    if updates.tensor_type.shape is None:
        raise UnknownRank(updates)
    require(indices.rank >= 1, "indices must be at least a vector")
    if indices.rank == 1:  # TensorFlow reads a vector as one index for each update
        indices = b.reshape(indices, (*indices.shape, 1))
    depth = indices.shape[-1]
    depth = depth if isinstance(depth, int) else b.static_shape(indices)[-1]

    def compute(value: Value) -> list[Value]:
        rows, _ = flat_rows(b, indices, value.shape, checked=bad_indices_policy != "IGNORE")
        checked = b.require_shape(updates, (*indices.shape[:-1], *value.shape[depth:]))
        if dims.product(value.shape) == 0:
            return [value]
        return [b.reshape(scatter_rows(b, merged_rows(b, value, depth), rows, checked, combine), value.shape)]

    update_variables(b, [handle], updates.dtype, updates.rank - indices.rank + 1 + depth, compute)


@lowers("ResourceStridedSliceAssign")
def assign_slice(b: TfBuilder, handle: Value, begin: Value, end: Value, strides: Value, new: Value) -> None:
    rank = _rank_to_update(b, handle, None)
    update_variables(b, [handle], new.dtype, rank, lambda x: [strided_slice_update(b, x, begin, end, strides, new)])


@shapes_of("Assign")
def _assigned_shape(b: TfBuilder, variable: Value, x: Value, *, validate_shape: bool) -> PartialShape:
    return of_extents(*(variable if validate_shape and not (is_ranked(x) and x.tensor_type.is_static) else x).shape)


shapes_of("VariableShape")(of_ranks(1))
