"""The rules of the Fourier transform."""

from __future__ import annotations

from graphkiln.dialects.prim.fourier import RFFT, Signal, fitted, transform
from graphkiln.dialects.prim.idioms import take
from graphkiln.dialects.prim.rules.registry import MapValue, RuleBuilder, derivative, places_rows, vectorizes
from graphkiln.dialects.prim.rules.rows import Operands, Rows, of_rows
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim, Symbol


@derivative(RFFT)
def _rfft(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    length = op.operands[0].shape[1]
    assert isinstance(length, int)
    terms = fitted(b, Signal(take(b, dy, 1, 0), take(b, dy, 1, 1)), -1, length)
    return transform(b, terms, length, 1, length).real


@vectorizes(RFFT)
def _vectorized_rfft(b: RuleBuilder, rows: Dim, x: MapValue) -> Value:
    _, own, length = x.value.shape
    terms = b.emit(RFFT, b.reshape(x.value, (rows * own, length)))
    return b.reshape(terms, (rows, own, *terms.shape[1:]))


@places_rows(RFFT)
def _rows_of_rfft(op: Operation, operands: Operands, count: Symbol) -> Rows:
    """The length is static, so they are in the first axis."""
    return of_rows(operands[0])
