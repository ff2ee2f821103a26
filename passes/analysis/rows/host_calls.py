"""Where a call to the host puts the rows. Its handler is opaque, so only those listed here are trusted with them."""

from __future__ import annotations

from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Symbol
from graphkiln.passes.analysis.rows.facts import SHARED, Fact, Mixes, aligned
from graphkiln.passes.analysis.rows.rules import Operands

_BY_ELEMENT = frozenset(
    {
        *("hashing.to_bucket", "hashing.to_keyed_bucket", "numbers.from_strings", "numbers.to_strings"),
        *("regexes.full_match", "regexes.replace", "strings.change_case", "strings.decode_base64"),
        *("strings.encode_base64", "strings.equal", "strings.join", "strings.join_last_axis", "strings.length"),
        *("strings.strip", "strings.substring", "tables.find_in_frozen", "unicode.script", "unicode.transcode"),
    }
)
"""Each element of the result comes from the same place in the operands. Those without rows are single values."""

_BY_RECORD = frozenset({"examples.parse", "records.decode_csv", "records.decode_padded_raw"})
"""The first operand holds records that are read one by one, and the others say how."""


def rule(op: Operation, operands: Operands, count: Symbol) -> Fact:
    handler = op.attrs["handler"]
    if handler in ("specialize", "identity"):
        raise Mixes("has a rank or an axis that is not known before the call; giving shapes= may settle it")
    if handler == "batch_enqueue":
        raise Mixes("does its own batching")
    if not op.attrs.get("pure"):
        raise Mixes("has state or side effects, which a batch would share")
    if not any(operands) and count not in op.symbols():
        return SHARED
    first, *others = operands or [None]
    if handler in _BY_RECORD and first is not None and not any(others) and not _names_records(op):
        return first
    if handler in _BY_ELEMENT and any(operands):
        rows = aligned([operand for operand in operands if operand is not None])
        leading = op.result.type.dims()[: rows.axis + 1]
        if all(
            dims.product(value.shape) == 1 if fact is None else value.shape[: rows.axis + 1] == leading
            for value, fact in zip(op.operands, operands)
        ):
            return rows
    raise Mixes("is not known to treat each row by itself")


def _names_records(op: Operation) -> bool:
    """ParseExample may take a name for each record, and then accepts only that many."""
    return op.attrs["handler"] == "examples.parse" and 0 not in op.operands[1].type.dims()
