"""Text that is split into tokens, looked up and padded to a fixed width, as by Keras's `TextVectorization`.

Each row of that comes from its own text alone, but the primitives hide it behind ragged indices. So the proof's copy of
the model gets a dense stand-in that depends on the same rows.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.dialects.tf.kinds import data_operands, op_type_of, tf_kind
from graphkiln.dialects.tf.specialization import constant_op
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Function, Operation, Value
from graphkiln.ir.types import I32, STRING, DType, TensorType

_BY_ELEMENT = frozenset({
    "Add", "AddV2", "Cast", "Equal", "FloorMod", "Identity", "LookupTableFindV2", "NotEqual", "Select", "SelectV2",
    "StaticRegexReplace", "StringLower", "StringStrip", "StringToHashBucketFast", "StringToHashBucketStrong",
    "StringToNumber",
})  # fmt: skip


def stand_in_for_padded_tokens(function: Function) -> None:
    for op in [op for op in function.body if op_type_of(op) == "RaggedTensorToTensor"]:
        if not any(token.users for token in op.results[1:]) and (found := _text_and_width(op)) is not None:
            b, (text, width) = Builder(function.body, op, op.location), found
            length = _node(b, "Cast", op.result.dtype, _node(b, "StringLength", I32, text))
            column = _node(b, "ExpandDims", length.dtype, length, _ints(b, 1))
            op.result.replace_uses(_node(b, "Tile", length.dtype, column, _ints(b, [1, width])))
            op.erase()


def _text_and_width(op: Operation) -> tuple[Value, int] | None:
    if tuple(op.attrs["row_partition_types"]) != ("FIRST_DIM_SIZE", "VALUE_ROWIDS") or op.result.dtype == STRING:
        return None
    shape, values, default, count, row_ids = data_operands(op)
    split = _sliced(count, 2, [[0], [1], [1]], shrink_axis_mask=1)
    column = _sliced(row_ids, 0, [[0, 0], [0, 1], [1, 1]], begin_mask=1, end_mask=1, shrink_axis_mask=2)
    if split is None or column is not split or not all(map(_is_scalar, [default, *data_operands(split)[1:]])):
        return None
    match _constant(shape):
        case [-1, int(width)] if width > 0 and _is_by_token(values, split.results[1]):
            return split.operands[0], width
    return None


def _sliced(value: Value, result: int, bounds: list[list[int]], **masks: int) -> Operation | None:
    """The split of whose `result` the value is just this slice."""
    if value.op is None or op_type_of(value.op) != "StridedSlice":
        return None
    source, *given = data_operands(value.op)
    found = {name: mask for name, mask in value.op.attrs.items() if name.endswith("_mask") and mask}
    if source.op is None or op_type_of(source.op) not in ("StringSplit", "StringSplitV2"):
        return None
    is_exact = source is source.op.results[result] and found == masks and list(map(_constant, given)) == bounds
    return source.op if is_exact else None


def _is_by_token(value: Value, tokens: Value) -> bool:
    """Whether each element comes from the token in its place, with nothing but scalar constants and tables."""
    reached = [value]
    for each in reached:
        if each is not tokens and not _is_scalar(each):
            if each.op is None or (op_type := op_type_of(each.op)) not in _BY_ELEMENT:
                return False
            reached += [x for x in data_operands(each.op)[op_type == "LookupTableFindV2" :] if x not in reached]
    return tokens in reached


def _constant(value: Value) -> Any:
    held = value.op.attrs["value"] if value.op is not None and op_type_of(value.op) == "Const" else None
    return held.tolist() if isinstance(held, np.ndarray) and held.size <= 2 else None


def _is_scalar(value: Value) -> bool:
    return not isinstance(_constant(value), list | None)


def _ints(b: Builder, value: object) -> Value:
    return b.region.insert(constant_op(np.array(value, np.int64)), b.before).result


def _node(b: Builder, op_type: str, dtype: DType, *operands: Value) -> Value:
    return b.create(tf_kind(op_type), operands, [TensorType(None, dtype)]).result
