"""Lookup tables. The host holds them, except that a frozen table of integers is searched in compiled code."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphkiln.dialects.prim.control import HOST_CALL
from graphkiln.dialects.prim.idioms import expanded, flattened
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arrays.searching import search_sorted
from graphkiln.dialects.tf.ops.host_calls import pure_call, vector_type
from graphkiln.dialects.tf.tables import ANONYMOUS_TABLES, FROZEN_KEYS, FROZEN_VALUES, NAMED_TABLES, table_name
from graphkiln.ir.attributes import Array, PartialShape, text_to_bytes
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.types import I32, I64, DType, TensorType

_HANDLE = [TensorType((), dtypes.RESOURCE)]
_SCALAR = PartialShape(())


def open_table(
    b: TfBuilder, *reserved_keys: Value, kind: str, key_dtype: DType, value_dtype: DType,
    value_shape: PartialShape = _SCALAR, initial_num_buckets: int = 4, max_load_factor: float = 0.5,
) -> Value:  # fmt: skip
    shape = value_shape.dims
    require(shape is not None and len(shape) <= 1 and DYNAMIC not in shape, "values must be scalars or known vectors")
    require(0 < max_load_factor < 1, f"max_load_factor must be between 0 and 1, got: {max_load_factor}")
    is_power = initial_num_buckets >= 4 and initial_num_buckets.bit_count() == 1
    require(is_power, f"Number of buckets must be at least 4 and a power of 2, got: {initial_num_buckets}")
    attrs: dict[str, Any] = {"dtypes": (key_dtype, value_dtype), "value_shape": shape}
    if FROZEN_KEYS in b.op.attrs:
        contents = {"keys": b.op.attrs[FROZEN_KEYS], "values": b.op.attrs[FROZEN_VALUES]}
        return pure_call(b, "tables.open_frozen", [], _HANDLE, **contents, **attrs)[0]
    attrs |= {"kind": kind, "name": table_name(b.op), "buckets": initial_num_buckets, "load_factor": max_load_factor}
    return b.host("tables.open_table", reserved_keys, _HANDLE, **attrs)[0]


for _op_type, _kind in (NAMED_TABLES | ANONYMOUS_TABLES).items():
    lowers(_op_type, kind=_kind)(open_table)


def _declaration(handle: Value) -> Mapping[str, Any]:
    """The attributes of the call that opened the table; empty if only run time tells which it is."""
    op = handle.defined_by(HOST_CALL)
    return op.attrs if op is not None and op.attrs["handler"].startswith("tables.open_") else {}


def _search(b: TfBuilder, keys: Array, values: Array, wanted: Value, default: Value) -> Value:
    order = keys.argsort()
    keys, flat = keys[order], flattened(b, wanted)
    if int(keys[-1]) - int(keys[0]) == len(keys) - 1:  # they are consecutive
        places = b.sub(flat, int(keys[0]))
    else:
        places = flattened(b, search_sorted(b, b.constant(keys[None]), expanded(b, flat, 0), after_equals=False))
    places = b.reshape(places, wanted.shape)
    is_found = b.eq(b.gather(b.constant(keys), places), wanted)
    is_found = b.reshape(is_found, wanted.shape + (1,) * (values.ndim - 1))
    return b.select(is_found, b.gather(b.constant(values[order]), places), default)


@lowers("LookupTableFind", "LookupTableFindV2")
def find(b: TfBuilder, handle: Value, keys: Value, default: Value) -> Value:
    declared, shape = _declaration(handle), None
    if declared and keys.tensor_type.shape is not None:
        empty_key = handle.op.operands[:1] if handle.op else ()
        shape = keys.shape[: max(keys.rank - sum(key.rank for key in empty_key), 0)] + declared["value_shape"]
    types = [TensorType(shape, default.dtype)]
    if "keys" not in declared:
        return b.host("tables.find", [handle, keys, default], types)[0]
    contents = {name: declared[name] for name in ("keys", "values", "dtypes", "value_shape")}
    is_plain = (keys.dtype, default.dtype) == declared["dtypes"] and default.tensor_type.shape == declared[
        "value_shape"
    ]
    if is_plain and keys.dtype.is_integer and default.dtype.is_numeric and len(declared["keys"]):
        return _search(b, declared["keys"], declared["values"], keys, default)
    return pure_call(b, "tables.find_in_frozen", [keys, default], types, **contents)[0]


@lowers("LookupTableSize", "LookupTableSizeV2")
def size(b: TfBuilder, handle: Value) -> Value:
    if "keys" in (declared := _declaration(handle)):
        return b.constant(np.int64(len(declared["keys"])))
    return b.host("tables.size", [handle], [TensorType((), I64)])[0]


@lowers("LookupTableExport", "LookupTableExportV2")
def export(b: TfBuilder, handle: Value, *, Tkeys: DType, Tvalues: DType) -> list[Value]:
    types = [TensorType(None, Tkeys), TensorType(None, Tvalues)]
    if (declared := _declaration(handle)).get("kind") == "dense":
        types = [
            TensorType((DYNAMIC, DYNAMIC), Tkeys),
            TensorType((DYNAMIC, *(declared["value_shape"] or (1,))), Tvalues),
        ]
    elif declared:
        types = [vector_type(Tkeys), TensorType((DYNAMIC, *declared["value_shape"]), Tvalues)]
    return b.host("tables.export", [handle], types)


@lowers("LookupTableInsert", "LookupTableInsertV2", handler="tables.insert")
@lowers("LookupTableRemoveV2", handler="tables.remove")
@lowers("LookupTableImport", "LookupTableImportV2", "InitializeTable", "InitializeTableV2", handler="tables.load")
def change(b: TfBuilder, *operands: Value, handler: str) -> None:
    b.host(handler, operands, [])


@lowers("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")
def load_text(
    b: TfBuilder, handle: Value, filename: Value, *, key_index: int, value_index: int, vocab_size: int, delimiter: str,
    offset: int,
) -> None:  # fmt: skip
    require(len(text_to_bytes(delimiter)) == 1, "delimiter should be only 1 char")
    attrs = {"columns": (key_index, value_index), "count": vocab_size, "delimiter": delimiter}
    b.host("tables.load_text", [handle, filename], [], offset=offset, **attrs)


@lowers("GenerateVocabRemapping")
def remap_vocabulary(
    b: TfBuilder, new_file: Value, old_file: Value, *, new_vocab_offset: int, num_new_vocab: int, old_vocab_size: int
) -> list[Value]:
    attrs = {"offset": new_vocab_offset, "count": num_new_vocab, "old_count": old_vocab_size}
    types = [vector_type(I64, num_new_vocab), TensorType((), I32)]
    return b.host("tables.remap_vocabulary", [new_file, old_file], types, **attrs)
