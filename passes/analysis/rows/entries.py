"""Stand-ins for sparse and ragged ops in the proof's copy of a model, whose primitives would hide the rows.

A sparse tensor has an axis of entries: those of the first row, then those of the second, and so on. Its extent is a
symbol that the analysis follows as it does the number of rows. A vector of *places* holds, for each entry, a position
on another such axis that belongs to the same row. Row numbers are places among the rows. Places differ between a batch
and a request alone, so only the rules in `sparse.py` may read them.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim import folding, movement, reductions, scalars, sources, views
from graphkiln.dialects.tf.lowering.driver import Lowerer
from graphkiln.ir.core import Region, Value
from graphkiln.ir.dims import Dim, Shape, Symbol
from graphkiln.ir.types import I32, I64, DType, TensorType

APART = "rows.apart"
"""A host call whose result keeps the rows apart if its first `own` operands do and the others are shared. A new first
extent is an axis of entries, and any other is the length of the longest row."""
PLACES = "rows.places"


class EntryBuilder(Lowerer):
    def __init__(self, count: Symbol, region: Region) -> None:
        super().__init__(region)
        self.count = count
        self.axes: set[Dim] = {count}
        self.gapless: set[Dim] = {count}
        """The axes on which every row has an entry."""
        self.longest: dict[Value, Dim] = {}
        """For a column of indices, the length of the longest row, if they are all below it."""
        self.lengths: dict[Value, Dim] = {}
        self.splits: dict[Value, Dim] = {}
        """For rows' lengths and for row splits, the axis that they divide."""
        self._targets: dict[Value, Dim] = {}

    def apart(self, own: Sequence[Value], shared: Sequence[Value], shape: Shape, dtype: DType) -> Value:
        (result,) = self.host(APART, [*own, *shared], [TensorType(shape, dtype)], own=len(own))
        self.axes.add(result.shape[0])
        return result

    def places(self, axis: Dim, target: Dim, dtype: DType = I64) -> Value:
        (result,) = self.host(PLACES, [], [TensorType((axis,), dtype)])
        self._targets[result] = target
        return result

    def row_splits(self, axis: Dim, dtype: DType) -> Value:
        (result,) = self.host(PLACES, [], [TensorType((self.count + 1,), dtype)])
        self.splits[result] = axis
        return result

    def is_batched(self, x: Value) -> bool:
        return bool(x.tensor_type.shape) and x.shape[0] in self.axes

    def target_of(self, x: Value) -> Dim | None:
        """If `x` is a vector of places, the axis that they lie on."""
        origin = self.origin(x)
        if origin.tensor_type.shape != x.tensor_type.shape:
            return None
        return self.count if origin.defined_by(sources.IOTA) and x.shape == (self.count,) else self._targets.get(origin)

    def axis_split_by(self, splits: Value) -> Dim | None:
        if splits.tensor_type.shape != (self.count + 1,):
            return None
        origin = self.origin(splits)
        if (joined := origin.defined_by(movement.CONCAT)) and origin.rank == 1 and len(joined.operands) == 2:
            first, totals = folding.constant_value(joined.operands[0]), joined.operands[1].defined_by(reductions.SCAN)
            if first is not None and first.tolist() == [0] and totals and totals.attrs["combine"] == "add":
                return self.lengths.get(self.origin(totals.operands[0]))
        return self.splits.get(origin)

    def origin(self, x: Value) -> Value:
        """The earliest value that has the same elements in the same order."""
        while (op := (x := _uncast(x)).op) is not None:
            if op.kind is views.RESHAPE:
                x = op.operands[0]
            elif op.kind is views.SLICE and len(columns := self.columns(op.operands[0])) > 1:
                row, column = op.attrs["start"]
                if (row, op.attrs["step"][0], x.shape) != (0, 1, (*columns[0].shape, 1)) or not isinstance(column, int):
                    break
                x = columns[column]
            else:
                break
        return x

    def columns(self, x: Value) -> list[Value]:
        """Those of a batched matrix of integers, if it was made by stacking them."""
        if not self.is_batched(x) or x.rank != 2 or x.dtype not in (I32, I64):
            return []
        parts, whole, axis = [x], _uncast(x), 1
        if turned := whole.defined_by(views.TRANSPOSE):
            whole, axis = turned.operands[0], turned.attrs["perm"][1]
        if (joined := whole.defined_by(movement.CONCAT)) and joined.attrs["axis"] == axis:
            parts = list(joined.operands)
        if len(parts) != x.shape[1] or any(part.shape[axis] != 1 for part in parts if part is not x):
            return []
        return [self.cast(self.reshape(part, x.shape[:1]), x.dtype) for part in parts]


def _uncast(x: Value) -> Value:
    while (cast := x.defined_by(scalars.CAST)) and {x.dtype, cast.operands[0].dtype} <= {I32, I64}:
        x = cast.operands[0]
    return x
